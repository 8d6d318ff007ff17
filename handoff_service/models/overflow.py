"""What a provider's error calls for: a smaller request, another provider, or neither."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from handoff_service.models import wordings
from handoff_service.models.exceptions import stated_wait, text_and_status

# A very long error is one that echoes the request, and what the provider has to say is at one end of it.
_END_CHARS = 8_192
_REFUSED_BY_QUOTA = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.PAYMENT_REQUIRED)
_NOT_NOW = (*_REFUSED_BY_QUOTA, HTTPStatus.REQUEST_TIMEOUT, 498)  # Groq sends 498 when it has no capacity.

_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|[nrt])")
_ADDRESS = re.compile(r"https?://[^\s\"']+")
_MESSAGE_KEY = re.compile(r"\bmessage[\\\"']{0,8} ?[:=]", re.IGNORECASE)  # Names the error, not the request's messages.
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_THOUSANDS = re.compile(r"(?<=\d)[,_\u202f](?=\d{3}(?!\d))")
_KILO = re.compile(r"(?<=\d)k(?= tokens)")
_FILLER = re.compile(r"[\s_`'\"\\*’]+")


@dataclass(frozen=True, slots=True)
class ErrorVerdict:
    """What an error means for the request that met it.

    `overflow`: it does not fit the model's window. Only then are `limit` and `used` set, in tokens, if the error gives
    them: `used` is the stated total, which may include reserved output, or else the stated input.
    `rate_limit`: a rate limit or quota refused it. `truncated_tool_call`: a call's arguments were not whole JSON.
    `switch`: the provider cannot serve it now, and another might: a rate limit, overload, an outage or no credit.
    Only then is `retry_after_seconds` set, if the provider states a wait.
    """

    overflow: bool = False
    limit: int | None = None
    used: int | None = None
    rate_limit: bool = False
    truncated_tool_call: bool = False
    switch: bool = False
    retry_after_seconds: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "switch", self.switch or self.rate_limit)


def classify_error(
    message: str | bytes | Mapping[str, object] | BaseException, status: int | None = None
) -> ErrorVerdict:
    """Judge an error from its text, its response body or the exception that an SDK raised, wrapped or not.

    `status` is HTTP's, where the error does not carry it.
    """
    raw, own_status = text_and_status(message)
    status = own_status if status is None else status
    if len(raw) > 2 * _END_CHARS:
        raw = f"{raw[:_END_CHARS]}. {raw[-_END_CHARS:]}"
    text = _plain(raw)
    throttled = status in _REFUSED_BY_QUOTA or bool(wordings.RATE_LIMIT.search(text))
    limit = _first(wordings.LIMITS, text)
    used = _first(wordings.COUNTS, text) or _first(wordings.AMOUNTS, text, other_than=limit)
    # Certain wording outranks the status, because proxies pass an overflow on as 429, 500 or 503.
    if wordings.CERTAIN_OVERFLOW.search(text) or (not throttled and _reads_as_overflow(text, limit, used)):
        return ErrorVerdict(overflow=True, limit=limit, used=used)
    broken = bool(wordings.BROKEN_ARGUMENTS.search(text))  # Some servers answer this with a 500.
    switch = throttled or (not broken and _reads_as_unavailable(text, status))
    wait = stated_wait(raw) if switch else None
    return ErrorVerdict(rate_limit=throttled, truncated_tool_call=broken, switch=switch, retry_after_seconds=wait)


def _reads_as_unavailable(text: str, status: int | None) -> bool:
    status = status or _first(wordings.STATUSES, text) or 0
    if status in _NOT_NOW or 500 <= status < 600 or wordings.NO_CREDIT.search(text):
        return True
    # A request that is refused as wrong may quote anything, or speak of a file that could not be fetched.
    return not 400 <= status < 500 and bool(wordings.OUTAGE.search(text))


def _reads_as_overflow(text: str, limit: int | None, used: int | None) -> bool:
    if wordings.OTHER_LIMIT.search(text):
        return False
    numbers_say_so = limit and used and used > limit and wordings.ABOUT_TOKENS.search(text)
    return bool(numbers_say_so or wordings.LIKELY_OVERFLOW.search(text))


def _first(patterns: tuple[re.Pattern[str], ...], text: str, other_than: int | None = None) -> int | None:
    numbers = (int(found[1]) for pattern in patterns for found in pattern.finditer(text))
    return next((number for number in numbers if number != other_than), None)


def _plain(text: str) -> str:
    """Lower-case words and bare numbers, so that prose, JSON, `error_codes` and `ClassNames` all read alike."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    text = text.replace("&gt;", ">").replace("&lt;", "<")
    text = _ADDRESS.sub(lambda address: " add credits " if address[0].endswith("/credits") else " ", text)
    text = _MESSAGE_KEY.sub(". ", text)
    return _KILO.sub("000", _FILLER.sub(" ", _THOUSANDS.sub("", _WORD_START.sub(" ", text))).lower())
