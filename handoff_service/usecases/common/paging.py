"""Page sizes and tokens. A token is tied to its query and grants nothing."""

import base64
from hashlib import blake2b

from handoff_service.core.errors import invalid

_CHECK_BYTES = 4


def page_size(asked: int, default: int, most: int) -> int:
    return min(asked or default, most)


def page_token(cursor: int, *query: str) -> str:
    return base64.urlsafe_b64encode(_check(query) + cursor.to_bytes(5)).decode()


def cursor_in(token: str, *query: str) -> int:
    """Zero for the first page."""
    if not token:
        return 0
    try:
        data = base64.urlsafe_b64decode(token)
    except ValueError:
        data = b""
    if data[:_CHECK_BYTES] != _check(query) or len(data) != _CHECK_BYTES + 5:
        raise invalid("page_token is not from this query: repeat the query unchanged, or start without a token")
    return int.from_bytes(data[_CHECK_BYTES:])


def _check(query: tuple[str, ...]) -> bytes:
    return blake2b(repr(query).encode(), digest_size=_CHECK_BYTES).digest()
