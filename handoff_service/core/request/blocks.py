"""What notes and summaries cost in a request, and shortening one that is too large."""

from collections.abc import Mapping
from dataclasses import replace

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.request.layout import PREVIEW, ExtraBlock, head_and_tail
from handoff_service.core.thread.items import Item
from handoff_service.core.work.record import WorkRecord
from handoff_service.core.work.text import RECORD_ID, record_label, record_text

BLOCK_FRAME = (16, 100)
"""The o200k tokens and the bytes that a labelled block adds to its text."""


def block_cost(block: ExtraBlock, counter: TokenCounter) -> Cost:
    return counter.cost(f"{block.label}\n{block.text}").plus(counter.estimate(*BLOCK_FRAME))


def summary_within(summary: ExtraBlock, room: Cost, counter: TokenCounter) -> ExtraBlock | None:
    """The start and end of a summary that is too large."""
    part = replace(summary, label=f"{summary.label} ({PREVIEW})", text="\n[…]\n")
    start, end = head_and_tail(summary.text, room.minus(block_cost(part, counter)), counter)
    return replace(part, text=f"{start}{part.text}{end}") if start else None


def record_block(record: WorkRecord, items: Mapping[int, Item], read_tool: str) -> ExtraBlock | None:
    """The record of the work as a view shows it. One that is cut says so, and how to fetch all of it."""
    if not record.lines:
        return None
    label = record_label(record)
    if len(record.lines) < record.total:
        label += f". It is cut to {len(record.lines)} of {record.total} entries"
        label += f'; {read_tool} with item_id="{RECORD_ID}" returns all' if read_tool else ""
    return ExtraBlock(label, record_text(record, items), record.first, record.last)
