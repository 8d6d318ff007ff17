"""Which ranges of a thread are summarised, and which are next."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.thread.items import Status
from handoff_service.core.thread.meta import E, ItemMeta
from handoff_service.core.thread.projection import span

_POSITION = attrgetter("position")


@dataclass(frozen=True, slots=True)
class Summary:
    """A model's account of a range of a thread's items.

    Generation 1 is made from items, and each higher one from summaries. Tokens are o200k's. None of its items was
    written after `item_time`. `pruned` says that retention removed some of them.
    """

    summary_id: str
    first_position: int
    last_position: int
    text: str
    generation: int = 1
    model: str = ""
    item_count: int = 0
    item_tokens: int = 0
    tokens: int = 0
    pruned: bool = False
    create_time: datetime | None = None
    item_time: datetime | None = None

    @property
    def span(self) -> str:
        return span(self.first_position, self.last_position)

    @property
    def block(self) -> ExtraBlock:
        return ExtraBlock(f"summary of {self.span}", self.text, self.first_position, self.last_position, self.pruned)

    @property
    def is_sole_record(self) -> bool:
        """Whether it could not be made again, from items or from other summaries."""
        return self.pruned and self.generation == 1

    def covers_any(self, positions: Sequence[int]) -> bool:
        """`positions` are in order."""
        return bisect_left(positions, self.first_position) < bisect_right(positions, self.last_position)


def outermost(summaries: Iterable[Summary]) -> list[Summary]:
    """In order, those that no other one takes in."""
    found: list[Summary] = []
    for summary in sorted(summaries, key=lambda it: (it.first_position, -it.last_position, -it.generation)):
        if not found or summary.first_position > found[-1].last_position:
            found.append(summary)
    return found


def gaps(summaries: Sequence[Summary], last_position: int) -> list[tuple[int, int]]:
    """The first and last position of each stretch, up to `last_position`, that no summary covers."""
    firsts = [1, *(summary.last_position + 1 for summary in summaries)]
    lasts = [*(min(summary.first_position - 1, last_position) for summary in summaries), last_position]
    return [(first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last]


def uncovered(history: Sequence[E], summaries: Sequence[Summary], last_position: int) -> list[Sequence[E]]:
    """The item metadata of each gap that has any."""
    return [metas for gap in gaps(summaries, last_position) if (metas := _between(history, *gap))]


def tokens_of(stretches: Iterable[Sequence[ItemMeta]]) -> int:
    return sum(meta.size.tokens for stretch in stretches for meta in stretch)


def older_part_end(history: Sequence[ItemMeta], keep_tokens: int) -> int:
    """The last position before a tail of at most `keep_tokens`, grown to hold open items and whole replies."""
    start = len(history)
    while start and history[start - 1].status is Status.IN_PROGRESS:
        start -= 1
    keep_tokens -= tokens_of([history[start:]])
    while start and (keep_tokens := keep_tokens - history[start - 1].size.tokens) >= 0:
        start -= 1
    while 0 < start < len(history) and "" != history[start].reply_id == history[start - 1].reply_id:
        start -= 1
    return history[start - 1].position if start else 0


def to_consolidate(summaries: Sequence[Summary], history: Sequence[ItemMeta], at_least: int) -> list[Summary]:
    """The oldest run of `at_least` summaries of one generation that have no item between them, or none."""
    for _, peers in groupby(summaries, attrgetter("generation")):
        run: list[Summary] = []
        for summary in peers:
            if run and _between(history, run[-1].last_position + 1, summary.first_position - 1):
                if len(run) >= at_least:
                    break
                run = []
            run.append(summary)
        if len(run) >= at_least:
            return run
    return []


def _between(history: Sequence[E], first: int, last: int) -> Sequence[E]:
    return history[bisect_left(history, first, key=_POSITION) : bisect_right(history, last, key=_POSITION)]
