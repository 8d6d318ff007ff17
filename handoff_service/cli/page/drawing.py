"""The geometry of the page's bars and of its strip."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from handoff_service.v1.handoff_pb2 import Budget

_THINNEST = 0.004


class Segment(NamedTuple):
    """One term of the budget. `start` and `width` are its place in the bar, in per cent."""

    style: str
    name: str
    tokens: int
    start: float
    width: float


def window_bar(budget: Budget) -> list[Segment]:
    """A term that is not zero is always wide enough to see."""
    unused = max(0, budget.tokens - budget.used_tokens)
    free = max(0, budget.window - budget.native - budget.current - budget.reserve - budget.tokens)
    terms = [
        ("native", "Native thread", budget.native),
        ("system", "System prompt", budget.system_tokens),
        ("tools", "Tool definitions", budget.tool_tokens),
        ("history", "History sent", budget.used_tokens),
        ("unused", "Budget unused", unused),
        ("turn", "New message", budget.user_text_tokens),
        ("files", "Attachments", budget.attachment_tokens),
        ("free", "Free", free),
        ("reserve", "Reserve", budget.reserve),
    ]
    sizes = [tokens and max(tokens, budget.window * _THINNEST) for _, _, tokens in terms]
    widths = [100 * size / (sum(sizes) or 1) for size in sizes]
    places = zip(terms, accumulate(widths, initial=0.0), widths, strict=False)
    return [Segment(*term, round(start, 3), round(width, 3)) for term, start, width in places]


def strip_paths(treatments: Sequence[str], heights: Iterable[tuple[str, int]]) -> dict[str, str]:
    """For each treatment an SVG path, in which an item is one unit wide and stands on the line y = 0."""
    runs: dict[str, list[tuple[int, int]]] = {}
    start = 0
    for treatment, run in groupby(treatments):
        width = len(list(run))
        runs.setdefault(treatment, []).append((start, width))
        start += width
    return {name: "".join(f"M{x} 0v-{tall}h{wide}V0z" for x, wide in runs.get(name, ())) for name, tall in heights}
