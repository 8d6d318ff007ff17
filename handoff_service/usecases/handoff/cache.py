"""The items and token counts of a thread's last handoff, since the next one selects much the same."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from handoff_service.core.handoff.plan import HandoffInput
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.store import Tx
from handoff_service.usecases.common.cache import item_weight
from handoff_service.usecases.common.counts import RememberedCounts
from handoff_service.usecases.common.service import Service

_POSITION = attrgetter("position")


class HandoffCache:
    """Serves one try at a handoff, and passes on only what that used. Items are dated by their revision in `metas`."""

    def __init__(self, service: Service, thread_key: int, model: str, metas: Sequence[StoredItemMeta]) -> None:
        self._service, self._thread_key, self._metas = service, thread_key, metas
        self._key = (thread_key, model, HandoffCache)
        self._earlier_items, earlier_counts = service.contexts.get(self._key) or ({}, {})
        self._items: dict[tuple[int, int], Item] = {}
        self._counts = RememberedCounts(earlier_counts)

    def counting(self, inputs: HandoffInput) -> HandoffInput:
        """`inputs` with a token counter that looks texts up here first."""
        counter = self._counts.counter(inputs.counter.profile, inputs.counter.accounting)
        return replace(inputs, target=replace(inputs.target, counter=counter))

    async def load(self, tx: Tx, positions: Sequence[int]) -> dict[int, Item]:
        """As `tx.items.load`."""
        keys = {position: key for position in positions if (key := self._dated(position))}
        items = {position: self._earlier_items[key] for position, key in keys.items() if key in self._earlier_items}
        items |= await tx.items.load(self._thread_key, [position for position in positions if position not in items])
        self._items = {key: items[position] for position, key in keys.items() if position in items}
        return dict(sorted(items.items()))

    def keep(self) -> None:
        weight = sum(map(item_weight, self._items.values())) + self._counts.weight
        self._service.contexts.put(self._key, (self._items, self._counts.used), weight)

    def _dated(self, position: int) -> tuple[int, int] | None:
        at = bisect_left(self._metas, position, key=_POSITION)
        is_shown = at < len(self._metas) and self._metas[at].position == position
        return (position, self._metas[at].revision) if is_shown else None
