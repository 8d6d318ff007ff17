"""Choosing what a view sends of a history that may not fit. The same input always gives the same choice.

`select` takes the anchors, and then lets a policy spend the rest of the room through a `SelectionBuilder`.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Self

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.selection.anchors import take_anchors
from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.picks import Selection, SelectionReason
from handoff_service.core.selection.recent import take_recent
from handoff_service.core.selection.relevant import take_relevant
from handoff_service.core.thread.meta import ItemMeta

Take = Callable[[SelectionBuilder, str], None]
"""Fills the builder, given the new user text."""


class Policy(StrEnum):
    """A way of choosing items. Each has a name, its function, and whether the gaps of one turn share a line."""

    RELEVANT = "relevant", take_relevant, True
    RECENT = "recent", take_recent, False

    take: Take
    joins_gaps: bool

    def __new__(cls, name: str, *rules: object) -> Self:
        policy = str.__new__(cls, name)
        policy._value_ = name
        vars(policy).update(zip(("take", "joins_gaps"), rules, strict=True))
        return policy


def select(
    metas: Sequence[ItemMeta],
    room: Cost,
    counter: TokenCounter,
    *,
    policy: Policy,
    request: str,
    native_tools: bool,
    summarised: Sequence[tuple[int, int]] = (),
) -> Selection:
    """What to send within `room`.

    `request` is the new user text, empty in a tool loop. `summarised` holds the first and last position of each
    summary that is sent beside the selection.
    """
    builder = SelectionBuilder(metas, room, counter, native_tools, policy.joins_gaps)
    for first, last in summarised:
        builder.mark_summarised(first, last)
    take_anchors(builder, mid_loop=not request)
    if not builder.take_all(SelectionReason.RECENT):
        policy.take(builder, request)
        builder.widen_previews()
    return builder.selection()
