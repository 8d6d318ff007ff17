"""What a provider's exception says, wrapped or not, read without importing any SDK."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

_MOST_CAUSES = 8
_END_CHARS = 8_000
_GAVE_UP_WAITING = (408, 499)
_TURNED_AWAY = (503, 529)
_WAIT_HEADERS = ("retry-after-ms", "retry-after")


def described(error: BaseException | str, status: int | None = None) -> dict[str, Any]:
    """The `message` and `status` fields of a request about `error`. The server reads only a long message's ends."""
    message = error.decode(errors="replace") if isinstance(error, bytes) else str(error)
    if isinstance(error, BaseException):
        chain = list(islice(_wrapped(error), _MOST_CAUSES))
        parts = [str(part) for one in chain for part in (_class_name(one), str(one), _body(one)) if part]
        message = ". ".join([*(line for one in chain for line in _waits(one)), *parts])
        status = status or next(filter(None, map(_status, chain)), None)
    if len(message) > 2 * _END_CHARS:
        message = f"{message[:_END_CHARS]}. {message[-_END_CHARS:]}"
    return {"message": message, "status": status}


def is_refusal(error: BaseException | None, depth: int = _MOST_CAUSES) -> bool:
    """Whether the provider surely did not take the request, on any try. After a 500, 502 or 504 it may have."""
    if error is None or not depth:
        return False
    if isinstance(error, BaseExceptionGroup):
        return all(is_refusal(one, depth - 1) for one in error.exceptions)
    if status := _status(error):
        return status in _TURNED_AWAY or (400 <= status < 500 and status not in _GAVE_UP_WAITING)
    return is_refusal(error.__cause__, depth - 1)


def _wrapped(error: BaseException) -> Iterator[BaseException]:
    """`error` and each one inside it, by the same rule as the service's `classify_error`."""
    is_own_failure = error.__suppress_context__ or isinstance(error, OSError) or _status(error)
    implied = None if is_own_failure else error.__context__
    inner: object = error
    while isinstance(inner, BaseException):
        yield inner
        last_try = inner.exceptions[-1] if isinstance(inner, BaseExceptionGroup) else None
        inner, implied = last_try or inner.__cause__ or getattr(inner, "original_exception", None) or implied, None


def _class_name(error: BaseException) -> str:
    """Nothing for a class such as RuntimeError, which says no more than its text."""
    return "" if type(error).__module__ == "builtins" and not isinstance(error, OSError) else type(error).__name__


def _botocore_metadata(error: BaseException) -> Mapping[str, Any]:
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, Mapping) else {}


def _status(error: BaseException) -> int | None:
    carriers = (error, getattr(error, "response", None))
    found = [getattr(one, name, None) for one in carriers for name in ("status_code", "status", "code")]
    found.append(_botocore_metadata(error).get("HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int) and 100 <= status < 600), None)


def _waits(error: BaseException) -> Iterator[str]:
    sources = [getattr(one, "headers", None) for one in (error, getattr(error, "response", None))]
    sources += [getattr(error, "litellm_response_headers", None), _botocore_metadata(error).get("HTTPHeaders")]
    headers = {
        str(key).lower(): value for one in sources if one and hasattr(one, "items") for key, value in one.items()
    }
    return (f"{name}: {headers[name]}" for name in _WAIT_HEADERS if name in headers)


def _body(error: BaseException) -> object:
    try:
        body = getattr(error, "body", None) or getattr(getattr(error, "response", None), "text", "")
    except RuntimeError:  # httpx raises for a streamed response that was never read.
        return ""
    return "" if callable(body) else body
