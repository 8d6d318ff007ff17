"""Choosing the items that a view sends. Each is sent whole or not at all, and the choice is deterministic."""

from collections.abc import Sequence
from enum import StrEnum

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.selection.anchors import take_anchors
from handoff_service.core.selection.builder import Pick, SelectionBuilder, SelectionReason
from handoff_service.core.selection.relevant import take_relevant
from handoff_service.core.thread.meta import ItemMeta


class Policy(StrEnum):
    RELEVANT = "relevant"
    RECENT = "recent"


def select(
    metas: Sequence[ItemMeta], room: Cost, counter: TokenCounter, *, policy: Policy, request: str, native_tools: bool
) -> list[Pick]:
    """What to send within `room`, most important first. `request` is the new user text, empty in a tool loop."""
    builder = SelectionBuilder(metas, room, counter, native_tools)
    take_anchors(builder, mid_loop=not request)
    if not builder.take_all(SelectionReason.RECENT):
        if policy is Policy.RELEVANT:
            take_relevant(builder, request)
        else:
            _take_newest(builder)
        builder.widen_previews()
    return builder.picks


def _take_newest(builder: SelectionBuilder) -> None:
    """Newest to oldest, passing over what does not fit."""
    metas, most = builder.metas, builder.most_chars
    for index in reversed(range(len(metas))):
        if metas[index].chars <= most and builder.take(index, SelectionReason.RECENT):
            most = builder.most_chars
