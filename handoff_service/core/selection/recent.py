"""The `recent` policy: the newest items that fit."""

from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.picks import SelectionReason


def take_recent(builder: SelectionBuilder, _request: str) -> None:
    """Go from newest to oldest, passing over what does not fit."""
    metas, most = builder.metas, builder.most_chars
    for index in reversed(range(len(metas))):
        if metas[index].chars <= most and builder.take(index, SelectionReason.RECENT):
            most = builder.most_chars
