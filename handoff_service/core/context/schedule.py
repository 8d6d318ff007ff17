"""Where a context is cut when nothing is stored: at places that follow from the history alone.

The history is marked off in steps of equal size, and is cut as it would have been at the last mark. Marks do not move
as it grows, so each request begins with the last one's bytes until the next mark is passed.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.context.bounds import ContextLimits
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Status

_MESSAGE_TOKENS = 10
_CALL_TOKENS = 45
_STEP_SHARE = 0.45
"""Of the room under the trigger. A cut frees at least half of that, and sizes here are rough."""

_FINER_TRIES = 3


class ItemTokens(NamedTuple):
    """Roughly what an item takes in a request: a tool's output, which a cut may shorten, and all the rest."""

    rest: int
    output: int


def item_tokens(item: Item, counter: TokenCounter) -> ItemTokens:
    if item.kind in PRIVATE_KINDS or item.kind is Kind.SYSTEM_MESSAGE:
        return ItemTokens(0, 0)
    text, frame = (item.call.arguments, _CALL_TOKENS) if item.call else (item.text, _MESSAGE_TOKENS)
    return ItemTokens(counter.text(text) + frame + counter.attachments(item.attachments), counter.text(item.output))


def marks(items: Sequence[Item], sizes: Sequence[ItemTokens], limits: ContextLimits) -> Iterator[int]:
    """Positions to cut at, best first: the last mark, and then later ones by finer steps, in case that is too early."""
    cap, budget = limits.caps(1).result, limits.budget
    totals = list(accumulate(rest + min(output, cap) for rest, output in sizes))
    step = int((limits.trigger - budget.system_tokens - budget.tool_tokens) * _STEP_SHARE)
    tried = 0
    for size in (max(step >> halvings, 1) for halvings in range(_FINER_TRIES + 1)):
        # A mark inside an unfinished reply does not hold yet, and the one before it still does.
        for passed in (totals[-1] // size, totals[-1] // size - 1):
            if mark := _next_request_point(items, bisect_left(totals, passed * size) + 1):
                break
        if mark > tried:
            tried = mark
            yield mark


def _next_request_point(items: Sequence[Item], start: int) -> int:
    """The first position from `start` after which a model is asked to reply, or zero."""
    for position in range(start, len(items) + 1):
        item = items[position - 1]
        ends_reply = position == len(items) or not item.reply_id or items[position].reply_id != item.reply_id
        if item.kind is Kind.USER_MESSAGE or (item.call and item.status is not Status.IN_PROGRESS and ends_reply):
            return position
    return 0
