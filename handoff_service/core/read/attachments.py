"""Which of an item's attachments go back to a model that reads the item."""

from collections.abc import Sequence

from handoff_service.core.budget.attachments import MediaPricing, attachment_tokens
from handoff_service.core.budget.media_limits import MediaLoad, MediaSupport
from handoff_service.core.request.attachments import refusal
from handoff_service.core.thread.items import Attachment

_WINDOW_SHARE = 1 / 4
_USUAL_PRICING = MediaPricing(cell_pixels=28, max_cells=4_784, page_tokens=7_784)
"""For a model whose own is not known, as over MCP. It is at the high end of the known ones."""


def returnable(
    attachments: Sequence[Attachment], media: MediaSupport, pricing: MediaPricing | None, window: int
) -> list[int]:
    """The indexes of those that a result can hold, within the target's limits and a quarter of its window."""
    indexes, load, tokens = [], MediaLoad(), 0
    for index, it in enumerate(attachments):
        cost = attachment_tokens(it, pricing or _USUAL_PRICING)
        fits = tokens + cost <= window * _WINDOW_SHARE and not refusal(it, media.limits, load)
        if it.has_content and not it.is_text and media.reads(it) and fits:
            indexes.append(index)
            load, tokens = load.plus(media.limits.load(it)), tokens + cost
    return indexes
