"""The items that come first under every policy."""

from collections.abc import Iterable, Sequence

from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.picks import SelectionReason
from handoff_service.core.thread.items import TOOL_KINDS, Kind
from handoff_service.core.thread.meta import ItemMeta

_PREVIEW_SHARE = 1 / 8
_SMALLEST_PREVIEW_TOKENS = 60


def take_anchors(builder: SelectionBuilder, *, mid_loop: bool) -> None:
    """Take each anchor that fits, then preview those that did not."""
    missed = [(index, why) for index, why in _anchors(builder.metas, mid_loop) if not builder.take(index, why)]
    for index, why in missed:
        preview(builder, index, why)


def preview(builder: SelectionBuilder, index: int, why: SelectionReason) -> bool:
    cost = min(builder.room.share(_PREVIEW_SHARE), builder.left.share(1 / 2))
    return cost.tokens >= _SMALLEST_PREVIEW_TOKENS and builder.preview(index, why, cost)


def last_of(metas: Sequence[ItemMeta], kind: Kind) -> int | None:
    return next((n for n in reversed(range(len(metas))) if metas[n].kind is kind), None)


def open_batch(metas: Sequence[ItemMeta]) -> range:
    """The calls of the last reply, when the thread ends on them."""
    start = len(metas)
    while start and (metas[start - 1].kind in TOOL_KINDS or metas[start - 1].has_call):
        if start < len(metas) and not (metas[-1].reply_id and metas[start - 1].reply_id == metas[-1].reply_id):
            break
        start -= 1
    return range(start, len(metas))


def _anchors(metas: Sequence[ItemMeta], mid_loop: bool) -> Iterable[tuple[int, SelectionReason]]:
    first_user = next((n for n, meta in enumerate(metas) if meta.kind is Kind.USER_MESSAGE), None)
    found = [
        (last_of(metas, Kind.USER_MESSAGE), SelectionReason.LAST_USER_MESSAGE),
        (last_of(metas, Kind.ASSISTANT_MESSAGE), SelectionReason.LAST_ASSISTANT_MESSAGE),
        (first_user, SelectionReason.FIRST_USER_MESSAGE),
        *((index, SelectionReason.OPEN_BATCH) for index in (open_batch(metas) if mid_loop else ())),
    ]
    return [(index, why) for index, why in found if index is not None]
