"""A bounded cache of the work on recently fitted histories. It saves time, and never changes a result."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import eq, is_
from threading import Lock

from cachetools import LRUCache

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.context.schedule import ItemTokens, item_tokens
from handoff_service.core.limits import MIB
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.meta import LiveItemMeta
from handoff_service.formats.parsing.draft import placed
from handoff_service.models.tokens import count_tokens

_CAPACITY = 64 * MIB
_ITEM_BYTES = 1_500


@dataclass(frozen=True, slots=True)
class MeasuredHistory:
    """A history's items as they were read, and all that was worked out from them for one target.

    `items` are the same with their positions. `cuts` are by the position at which each was made, and `counts` are the
    token counts of the last request.
    """

    as_read: Sequence[Item] = ()
    items: Sequence[Item] = ()
    metas: Sequence[LiveItemMeta] = ()
    sizes: Sequence[ItemTokens] = ()
    cuts: dict[int, CompactionPoint] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def continued(self, as_read: Sequence[Item]) -> "MeasuredHistory":
        """For another history, keeping what holds for the items that both start with."""
        same = sum(takewhile(bool, map(is_, self.as_read, as_read)))
        same += sum(takewhile(bool, map(eq, self.as_read[same:], as_read[same:])))
        new = [placed(it, n) for n, it in enumerate(as_read[same:], same + 1)]
        return MeasuredHistory(
            as_read,
            [*self.items[:same], *new],
            [*self.metas[:same], *(LiveItemMeta(item, item.position, count_tokens) for item in new)],
            self.sizes[:same],
            {mark: cut for mark, cut in self.cuts.items() if mark <= same},
            self.counts,
        )

    def counted(self, counter: TokenCounter) -> "MeasuredHistory":
        return replace(self, sizes=[*self.sizes, *(item_tokens(it, counter) for it in self.items[len(self.sizes) :])])

    @property
    def weight(self) -> int:
        """About how many bytes this takes in memory."""
        attached = sum(attachment.size for meta in self.metas for attachment in meta.attachments)
        return _ITEM_BYTES * len(self.metas) + 3 * sum(meta.chars for meta in self.metas) + attached


_histories: LRUCache[Hashable, MeasuredHistory] = LRUCache(_CAPACITY, lambda history: history.weight)
_lock = Lock()


def history_key(items: Sequence[Item], *settings: Hashable) -> Hashable:
    """Conversations that open alike share a key, which only costs them time."""
    return *settings, next((item.text for item in items if item.kind is Kind.USER_MESSAGE), "")


def recall(key: Hashable, items: Sequence[Item]) -> MeasuredHistory:
    with _lock:
        earlier = _histories.get(key) or MeasuredHistory()
    return earlier.continued(items)


def remember(key: Hashable, history: MeasuredHistory) -> None:
    with _lock, suppress(ValueError):  # which a history that is larger than the whole cache raises
        _histories[key] = history
