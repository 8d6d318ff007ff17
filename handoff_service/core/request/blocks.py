"""What notes and summaries cost in a request, and shortening one that is too large."""

from dataclasses import replace

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.request.layout import PREVIEW, ExtraBlock, head_and_tail

BLOCK_FRAME = (16, 100)
"""The o200k tokens and the bytes that a labelled block adds to its text."""


def block_cost(block: ExtraBlock, counter: TokenCounter) -> Cost:
    return counter.cost(f"{block.label}\n{block.text}").plus(counter.estimate(*BLOCK_FRAME))


def summary_within(summary: ExtraBlock, room: Cost, counter: TokenCounter) -> ExtraBlock | None:
    """The start and end of a summary that is too large."""
    part = replace(summary, label=f"{summary.label} ({PREVIEW})", text="\n[…]\n")
    start, end = head_and_tail(summary.text, room.minus(block_cost(part, counter)), counter)
    return replace(part, text=f"{start}{part.text}{end}") if start else None
