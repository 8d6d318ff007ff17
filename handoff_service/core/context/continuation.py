"""What follows when compaction falls due inside a tool loop."""

from collections.abc import Sequence
from enum import StrEnum

from handoff_service.core.selection.anchors import open_batch
from handoff_service.core.thread.items import PRIVATE_KINDS, Kind, Status
from handoff_service.core.thread.meta import ItemMeta

FOLLOW_UP_PROMPT = "The history was compacted. Resume my last request, without repeating finished work."
"""Short enough to be kept whole as `ItemFeatures.subject`."""


class Continuation(StrEnum):
    """What a caller does when compaction falls due inside a tool loop."""

    INLINE = "inline"
    FOLLOW_UP = "follow_up"
    OFF = "off"


def is_follow_up(text: str) -> bool:
    """Such a message asks nothing new, so the request before it is still the current one."""
    return text == FOLLOW_UP_PROMPT


def answered_turn(metas: Sequence[ItemMeta]) -> int | None:
    """If the thread ends on a batch of calls that all have results: the position of the turn's user message."""
    shown = [meta for meta in metas if meta.kind not in PRIVATE_KINDS]
    if not open_batch(shown):
        return None
    reply_id = shown[-1].reply_id
    for meta in reversed(shown):
        if meta.kind is Kind.USER_MESSAGE:
            return meta.position
        if meta.status is Status.IN_PROGRESS and meta.reply_id == reply_id:
            return None
    return 0
