"""References to items, and text in slices."""

import re
from typing import NamedTuple

from handoff_service.core.errors import invalid

DEFAULT_SLICE = 4_000
MAX_SLICE = 50_000
READ_TOOL = "thread_read"
SEARCH_TOOL = "thread_search"

_REFERENCE = re.compile(r"#?([0-9]{1,9})")


class Slice(NamedTuple):
    """A part of a text, and the offset of the next part if there is one."""

    text: str
    next_offset: int | None


def position_in(reference: str) -> int | None:
    """The position that `#42` or `42` names."""
    match = _REFERENCE.fullmatch(reference.strip())
    return int(match[1]) if match else None


def slice_of(text: str, offset: int, length: int) -> Slice:
    """Offsets count code points, so a slice never ends inside a character."""
    if not 0 <= offset <= len(text):
        raise invalid(f"text_offset {offset} is outside the item: use 0 to {len(text)}", total_chars=len(text))
    end = offset + length
    return Slice(text[offset:end], end if end < len(text) else None)
