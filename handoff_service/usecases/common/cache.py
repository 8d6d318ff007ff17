"""Bounded caches. Each value is dated by a version read from the store, so none is ever stale."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.store import Tx
from handoff_service.store.threads import ThreadRow

V = TypeVar("V")

_META_BYTES = 420
_POSITION = attrgetter("position")


class Lru(Generic[V]):
    """Holds values up to a total weight. The newest stays even if it alone is heavier, since it is in use."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self.weight = 0

    def get(self, key: Hashable) -> V | None:
        if key not in self._values:
            return None
        self._values.move_to_end(key)
        return self._values[key][0]

    def put(self, key: Hashable, value: V, weight: int) -> None:
        self.drop(key)
        self._values[key] = (value, weight)
        self.weight += weight
        while self.weight > self._capacity and len(self._values) > 1:
            self.drop(next(iter(self._values)))

    def drop(self, key: Hashable) -> None:
        self.weight -= self._values.pop(key, (None, 0))[1]


class _Snapshot(NamedTuple):
    version: int
    metas: list[StoredItemMeta]
    weight: int


class MetaCache:
    def __init__(self, capacity: int) -> None:
        self._snapshots: Lru[_Snapshot] = Lru(capacity)

    async def metas(self, tx: Tx, row: ThreadRow) -> list[StoredItemMeta]:
        """The entries that views may show, in order, reading only what changed. The list must not be modified.

        `tx` must be a read snapshot, and `row` read in it.
        """
        cached = self._snapshots.get(row.key)
        if cached and cached.version == row.version:
            return cached.metas
        base = cached if cached and cached.version < row.version else _Snapshot(0, [], 0)
        metas, weight = list(base.metas), base.weight
        async for changes in tx.items.changes(row.key, base.version):
            if not changes:
                continue
            start = bisect_left(metas, min(changes), key=_POSITION)
            stop = bisect_left(metas, max(changes) + 1, key=_POSITION)
            merged = {meta.position: meta for meta in metas[start:stop]} | changes
            fresh = sorted(filter(None, merged.values()), key=_POSITION)
            weight += _weight(fresh) - _weight(metas[start:stop])
            metas[start:stop] = fresh
        latest = self._snapshots.get(row.key)
        if latest is None or latest.version < row.version:
            self._snapshots.put(row.key, _Snapshot(row.version, metas, weight), weight + _META_BYTES)
        return metas

    def drop(self, row: ThreadRow) -> None:
        self._snapshots.drop(row.key)


def _weight(metas: list[StoredItemMeta]) -> int:
    return sum(_META_BYTES + meta.features.weight for meta in metas)
