"""What a handoff's record keeps of its target, its budget and each item's fate. It is small, and holds no text."""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum

from handoff_service.core.budget.formula import Budget
from handoff_service.core.errors import invalid
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import SelectionReason
from handoff_service.core.serialise import field_types, load
from handoff_service.core.text import compact_json

WHYS = tuple(SelectionReason)
"""Stored marks count in this order, so a new reason goes at its end."""


class Mark(IntEnum):
    """The byte that is stored for one position. The last two have the item's index in `WHYS` added to them."""

    NOT_CONSIDERED = 0
    NEVER_GIVEN = 1
    LEFT_OUT = 2
    POINTED = 3
    PREVIEWED = 64
    WHOLE = 128


@dataclass(frozen=True, slots=True)
class Account:
    """A handoff as it was prepared.

    `terms` are the budget's values, as a JSON list in the order of its fields. `marks` is a `Mark` for each position
    from 0, deflated. `summarised` holds the first and last position of each summary that was sent. `secrets` is like
    `marks`, with the number of secrets that were hidden in each item, and is empty if none was.
    """

    create_time: datetime
    model: str
    format: str
    terms: str
    marks: bytes
    policy: Policy = Policy.RELEVANT
    native_tools: bool = False
    redacted: bool = False
    secrets: bytes = b""
    summarised: tuple[tuple[int, int], ...] = ()

    @property
    def budget(self) -> Budget:
        try:
            return load(Budget, dict(zip(field_types(Budget), json.loads(self.terms), strict=False)))
        except (TypeError, ValueError):
            raise invalid("a handoff's record is damaged: its budget cannot be read") from None

    def marks_to(self, last_position: int) -> bytes:
        return _inflated(self.marks, last_position)

    def secret_counts(self, last_position: int) -> dict[int, int]:
        return {at: count for at, count in enumerate(_inflated(self.secrets, last_position)) if count}

    def sent_whole(self, last_position: int) -> Iterator[int]:
        is_whole = self.marks_to(last_position).translate(bytes(mark >= Mark.WHOLE for mark in range(256)))
        position = -1
        while (position := is_whole.find(1, position + 1)) >= 0:
            yield position


def packed_terms(budget: Budget) -> str:
    return compact_json([getattr(budget, name) for name in field_types(Budget)])


def packed_marks(marks: bytearray) -> bytes:
    return zlib.compress(marks, wbits=-zlib.MAX_WBITS)


def packed_counts(counts: Mapping[int, int]) -> bytes:
    marks = bytearray(max(counts, default=0) + 1)
    for position, count in counts.items():
        marks[position] = min(count, 255)
    return packed_marks(marks) if counts else b""


def _inflated(packed: bytes, last_position: int) -> bytes:
    try:
        marks = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, max(last_position, 0) + 1)
    except zlib.error:
        raise invalid("a handoff's record is damaged: its items cannot be read") from None
    return marks.ljust(last_position + 1, b"\0")
