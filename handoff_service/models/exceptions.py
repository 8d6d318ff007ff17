"""The text, HTTP status and stated wait of an SDK's exception, read without importing any SDK."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import islice

_MOST_CAUSES = 8
_WAIT_HEADERS = ("retry-after-ms", "retry-after")

_UNIT_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_AMOUNT = r"(\d{1,9}(?:\.\d{1,12})?)"
_DURATION = re.compile(
    rf"{_AMOUNT} ?(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)(?![a-z])", re.IGNORECASE
)
_IN_WORDS = re.compile(
    r"(?:(?:try again|retry|resets?) (?:in|after)|\bwait(?: for)?|retry[_ ]?delay|quota_?reset_?delay)"
    rf"[\\\"' :=~]{{1,8}}(?:about )?((?:{_DURATION.pattern}(?:,? (?:and )?)?){{1,4}})",
    re.IGNORECASE,
)
_AS_A_FIELD = re.compile(
    rf"retry[-_]?after[-_]?(ms|seconds)?[\\\"' :=]{{1,8}}(?:{_AMOUNT}|(\w{{3}}, \d\d \w{{3}} \d{{4}} [\d:]{{8}} GMT))",
    re.IGNORECASE,
)


def text_and_status(error: object) -> tuple[str, int | None]:
    """All that an error and those inside it say, with any Retry-After header, and the outermost HTTP status."""
    if not isinstance(error, BaseException):
        return _decoded(error), _status_of(error)
    chain = list(islice(_wrapped(error), _MOST_CAUSES))
    parts = [f"{type(one).__name__}: {one}. {_decoded(_body_of(one))}" for one in chain]
    waits = [line for one in chain for line in _wait_headers(one)]
    return ". ".join([*waits, *parts]), next(filter(None, map(_status_of, chain)), None)


def stated_wait(text: str) -> float | None:
    """The seconds that an error asks the caller to wait: in a header or field, or else in words such as "in 1m30s"."""
    if field := _AS_A_FIELD.search(text):
        unit, amount, date = field.groups()
        if amount:
            return float(amount) / (1000 if (unit or "").lower() == "ms" else 1)
        try:
            return max((parsedate_to_datetime(date) - datetime.now(UTC)).total_seconds(), 0)
        except ValueError:
            return None
    if words := _IN_WORDS.search(text):
        return round(sum(float(amount) * _seconds_in(unit.lower()) for amount, unit in _DURATION.findall(words[1])), 6)
    return None


def _seconds_in(unit: str) -> float:
    return _UNIT_SECONDS.get(unit[:3]) or _UNIT_SECONDS[unit[0]]


def _wrapped(error: BaseException) -> Iterator[BaseException]:
    """`error` and each one that it wraps. Of a group of tries, such as a framework's fallbacks, the last one counts."""
    # Raising inside an `except` block wraps too, unless the new error is a later request's own failure.
    plain = not (error.__suppress_context__ or isinstance(error, OSError) or _status_of(error))
    implied = error.__context__ if plain else None
    inner: object = error
    while isinstance(inner, BaseException):
        yield inner
        last = inner.exceptions[-1] if isinstance(inner, BaseExceptionGroup) else None
        inner, implied = last or inner.__cause__ or getattr(inner, "original_exception", None) or implied, None


def _status_of(error: object) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [getattr(one, name, None) for one in (error, response) for name in ("status_code", "status", "code")]
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)


def _wait_headers(error: BaseException) -> list[str]:
    response = getattr(error, "response", None)
    sources = [getattr(error, "litellm_response_headers", None), getattr(error, "headers", None)]
    if isinstance(response, Mapping):
        sources.append(response.get("ResponseMetadata", {}).get("HTTPHeaders"))
    sources.append(getattr(response, "headers", None))
    headers = {
        str(name).lower(): value for one in sources if one and hasattr(one, "items") for name, value in one.items()
    }
    return [f"{name}: {headers[name]}" for name in _WAIT_HEADERS if name in headers]


def _body_of(error: BaseException) -> object:
    """The response body, which the text of an HTTP library's exception leaves out."""
    try:
        body = getattr(error, "body", None) or getattr(getattr(error, "response", None), "text", "")
    except RuntimeError:  # httpx raises for a streamed response that was never read.
        return ""
    return "" if callable(body) else body


def _decoded(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
