"""The result of selection: which items are sent, in what form, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from handoff_service.core.budget.counter import Cost
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.work.record import WorkRecord


class Form(StrEnum):
    """How much of an item is shown. Every form but `WHOLE` is labelled, and the item counts as omitted."""

    WHOLE = "whole"
    PREVIEW = "preview"
    """The start and end of an item that is needed but too large."""
    OPENING = "opening"
    """The first sentences of a message, and its last ones if the next message answers them."""
    ANSWER = "answer"
    """Of a tool call, only the user's answer or refusal, with what that responds to."""


class SelectionReason(StrEnum):
    """Why an item was chosen. The proto's `Why` has the same names."""

    LAST_USER_MESSAGE = "last_user_message"
    LAST_ASSISTANT_MESSAGE = "last_assistant_message"
    FIRST_USER_MESSAGE = "first_user_message"
    OPEN_BATCH = "open_batch"
    RECENT = "recent"
    USER_MESSAGE = "user_message"
    LIVE_PLAN = "live_plan"
    SUMMARY = "summary"
    UNRESOLVED_ERROR = "unresolved_error"
    FILE_TOUCHED = "file_touched"
    MATCHES_REQUEST = "matches_request"
    WORKING_SET = "working_set"
    CLOSING_REPLY = "closing_reply"
    FINDING = "finding"
    INSTRUCTIONS = "instructions"


class Pick(NamedTuple):
    """A chosen item. `cost` is what is set aside for it, and an opening shows about `head` and `tail` characters.

    The `tail` includes any `options`: the numbers or letters of the list's entries that the user went on to choose.
    """

    meta: ItemMeta
    form: Form
    why: SelectionReason
    cost: Cost
    head: int = 0
    tail: int = 0
    options: str = ""


@dataclass(frozen=True, slots=True)
class Selection:
    """The `picks`, most important first, and the part of the record of the work that goes with them.

    With `joins_gaps`, one line stands for all that is omitted inside a turn.
    """

    picks: Sequence[Pick] = ()
    record: WorkRecord = field(default_factory=WorkRecord)
    joins_gaps: bool = False

    @property
    def positions(self) -> list[int]:
        """The items whose text is needed to lay the selection out."""
        return sorted({*self.record.positions, *(pick.meta.position for pick in self.picks)})

    @property
    def whole(self) -> set[int]:
        """The positions of the items that are sent whole."""
        return {pick.meta.position for pick in self.picks if pick.form is Form.WHOLE}

    def __bool__(self) -> bool:
        return bool(self.picks or self.record.lines)

    def shed(self, excess: Cost) -> "Selection":
        """A smaller selection, by about `excess`. The record gives way once only the anchors are left."""
        picks, lines = list(self.picks), self.record.lines
        if lines and (not picks or picks[-1].why in _ANCHORS):
            return replace(self, record=replace(self.record, lines=lines[: len(lines) * 3 // 4]))
        while picks and max(excess) > 0 and not (lines and picks[-1].why in _ANCHORS):
            excess = excess.minus(picks.pop().cost)
        return replace(self, picks=picks)


_ANCHORS = frozenset(
    {
        SelectionReason.LAST_USER_MESSAGE,
        SelectionReason.LAST_ASSISTANT_MESSAGE,
        SelectionReason.FIRST_USER_MESSAGE,
        SelectionReason.OPEN_BATCH,
    }
)
