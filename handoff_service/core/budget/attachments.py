"""What an attachment costs."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from handoff_service.core.thread.items import Attachment

WORST_IMAGE_TOKENS = 8_192
WORST_FILE_TOKENS = 4_096
_LARGEST_SIDE = 16_384


@dataclass(frozen=True, slots=True)
class MediaPricing:
    """A provider's formula for images and PDFs. A zero means that the provider has no such term or limit.

    An image is shrunk to fit `max_long_side` and `max_short_side`, then covered with square cells (tiles or patches)
    of `cell_pixels`. It costs `base_tokens`, plus `cell_tokens` for each cell up to `max_cells`. A PDF costs
    `page_tokens` a page, which covers the page's picture and its text.
    """

    base_tokens: int = 0
    cell_pixels: int = 0
    cell_tokens: float = 1
    max_cells: int = 0
    max_long_side: int = 0
    max_short_side: int = 0
    page_tokens: int = 0


def attachment_tokens(attachment: Attachment, pricing: MediaPricing | None) -> int:
    """By the provider's formula when there is one and the size or pages are known, else the worst case."""
    if attachment.is_image:
        if pricing and attachment.width > 0 and attachment.height > 0:
            return pricing.base_tokens + ceil(
                _cells(attachment.width, attachment.height, pricing) * pricing.cell_tokens
            )
        if pricing and attachment.size:  # its bytes do not say, so it costs the most that the provider charges
            short = pricing.max_short_side or _LARGEST_SIDE
            largest = Attachment(
                media_type=attachment.media_type, width=pricing.max_long_side or _LARGEST_SIDE, height=short
            )
            return min(attachment_tokens(largest, pricing), WORST_IMAGE_TOKENS)
        return WORST_IMAGE_TOKENS
    if pricing and pricing.page_tokens and attachment.pages > 0:
        return attachment.pages * pricing.page_tokens
    return WORST_FILE_TOKENS


def _cells(width: int, height: int, pricing: MediaPricing) -> int:
    if not pricing.cell_pixels:
        return 0
    short, long = sorted((width, height))
    # Fractions, because a rounding error could add a whole row of cells.
    shrink = max(Fraction(long, pricing.max_long_side or long), Fraction(short, pricing.max_short_side or short))
    cell = pricing.cell_pixels * max(shrink, Fraction(1))
    cells = ceil(width / cell) * ceil(height / cell)
    return min(cells, pricing.max_cells or cells)
