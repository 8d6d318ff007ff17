"""Tool results cut down to their caps. The stored item stays whole, and what is shown says where to read it."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.context.bounds import OutputCaps
from handoff_service.core.request.attachments import keeping
from handoff_service.core.request.layout import head_and_tail
from handoff_service.core.request.note import Coverage
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.projection import reference

POINTERS = OutputCaps(1, 1)
"""Leaves no room for a head or a tail."""

_NOT_WORTH_CUTTING = 2
"""A result is left whole unless it is this many times the size of its pointer."""

_MOST_BYTES_PER_TOKEN = 32


def within_caps(reply: Sequence[Item], caps: OutputCaps, coverage: Coverage, counter: TokenCounter) -> list[Item]:
    """The items of one reply. One whose output fits is returned as the same object."""
    if not any(caps):
        return list(reply)
    reply = [_affordable(item, caps, counter) if item.attachments and item.call else item for item in reply]
    longest = max(*caps, 100) * _MOST_BYTES_PER_TOKEN  # anything longer is over its cap, and is not counted
    sizes = {
        item.position: counter.text(item.output) if len(item.output) <= longest else len(item.output)
        for item in reply
        if item.output
    }
    pages = {item.position for item in reply if caps.reply and item.call and item.call.name == coverage.read_tool}
    over = {position: share for position, share in _shares(sizes, caps, pages).items() if share < sizes[position]}
    return [
        _cut_down(item, sizes[item.position], over[item.position], coverage, counter) if item.position in over else item
        for item in reply
    ]


def _affordable(result: Item, caps: OutputCaps, counter: TokenCounter) -> Item:
    """A result keeps its attachments unless they alone are over the cap on its reply."""
    tokens = counter.attachments(it for it in result.attachments if it.has_content)
    return keeping(result) if caps.reply and tokens > caps.reply else result


def _shares(sizes: Mapping[int, int], caps: OutputCaps, pages: Set[int]) -> dict[int, int]:
    """Small results stay whole, and the large ones share what is left equally.

    `pages` of the read tool were sized for the window already, so only the cap on their reply holds.
    """
    shares, left = {}, caps.reply or sum(sizes.values()) * len(sizes)
    for done, (position, size) in enumerate(sorted(sizes.items(), key=lambda pair: pair[1])):
        most = size if position in pages else caps.result or size
        shares[position] = min(size, most, left // (len(sizes) - done))
        left -= shares[position]
    return shares


def _cut_down(item: Item, size: int, tokens: int, coverage: Coverage, counter: TokenCounter) -> Item:
    pointer = counter.text(_pointer(item, len(item.output), coverage))
    if size <= pointer * _NOT_WORTH_CUTTING:
        return item
    room = tokens - pointer - 4  # for the line breaks around it
    head, tail = head_and_tail(item.output, Cost(room, room * _MOST_BYTES_PER_TOKEN), counter)
    line = _pointer(item, len(item.output) - len(head) - len(tail), coverage)
    original = replace(item.original, escapes=0) if item.original and item.original.escapes else item.original
    return replace(item, output="\n".join(filter(None, [head, line, tail])), original=original)


def _pointer(item: Item, left_out: int, coverage: Coverage) -> str:
    where = f"item {reference(item.position)}"
    if coverage.read_tool:
        where = f'{coverage.read_tool}(thread_id="{coverage.thread_id}", item_id="{reference(item.position)}")'
    return f"[{left_out:,} characters left out: see {where}]"
