"""Bounded caches. Each value is dated by a version read from the store, so none is ever stale."""

from bisect import bisect_left
from collections.abc import Hashable
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar, cast

from cachetools import LRUCache

from handoff_service.core.thread.features import OUTDATED
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import StoredItemMeta, renewed
from handoff_service.models.tokens import count_tokens
from handoff_service.store import Tx, bulk
from handoff_service.store.tables.items import pages_within
from handoff_service.store.tables.threads import ThreadRow

V = TypeVar("V")
_Key = tuple[Hashable, ...]

_META_BYTES = 420
_ITEM_BYTES = 600
_PAGE_BYTES = 8 << 20
_POSITION = attrgetter("position")


class ThreadCache(Generic[V]):
    """A least-recently-used cache, bounded by its values' weights. Each key starts with a thread's own key.

    The newest value stays even if it alone is heavier than the capacity, since it is in use.
    """

    def __init__(self, capacity: int) -> None:
        self._values: LRUCache[_Key, tuple[V, int]] = LRUCache(capacity, lambda pair: min(pair[1], capacity))

    def get(self, key: _Key) -> V | None:
        return self._values[key][0] if key in self._values else None

    def put(self, key: _Key, value: V, weight: int) -> None:
        self._values[key] = (value, weight)

    def threads(self) -> set[int]:
        return {cast(int, key[0]) for key in self._values}

    def forget(self, thread_key: int) -> None:
        for key in [key for key in self._values if key[0] == thread_key]:
            del self._values[key]


class _Snapshot(NamedTuple):
    """A thread's item metadata at one version."""

    version: int
    metas: list[StoredItemMeta]
    weight: int


class MetaCache:
    """Keeps the item metadata of recently used threads, so that planning a view reads no more than what changed."""

    def __init__(self, capacity: int) -> None:
        self._snapshots: ThreadCache[_Snapshot] = ThreadCache(capacity)

    async def metas(self, tx: Tx, row: ThreadRow) -> list[StoredItemMeta]:
        """The metadata of the items that views may show, in order. The list must not be modified.

        `tx` must be a read snapshot, and `row` read in it.
        """
        cached = self._snapshots.get((row.key,))
        if cached and cached.version == row.version:
            return cached.metas
        base = cached if cached and cached.version < row.version else _Snapshot(0, [], 0)
        metas, weight = list(base.metas), base.weight
        async for changes in tx.items.changes(row.key, base.version):
            if not changes:
                continue
            if outdated := {at: meta for at, meta in changes.items() if meta and meta.features is OUTDATED}:
                changes |= await _renew(tx, row.key, outdated)
            start = bisect_left(metas, min(changes), key=_POSITION)
            stop = bisect_left(metas, max(changes) + 1, key=_POSITION)
            merged = {meta.position: meta for meta in metas[start:stop]} | changes
            fresh = sorted(filter(None, merged.values()), key=_POSITION)
            weight += _weight(fresh) - _weight(metas[start:stop])
            metas[start:stop] = fresh
        latest = self._snapshots.get((row.key,))
        if latest is None or latest.version < row.version:
            self._snapshots.put((row.key,), _Snapshot(row.version, metas, weight), weight + _META_BYTES)
        return metas

    def threads(self) -> set[int]:
        return self._snapshots.threads()

    def forget(self, thread_key: int) -> None:
        self._snapshots.forget(thread_key)


async def _renew(tx: Tx, thread_key: int, outdated: dict[int, StoredItemMeta]) -> dict[int, StoredItemMeta]:
    """Work out today's features for items that an earlier release stored, a few megabytes at a time."""
    rows = await tx.items.rows_at(thread_key, list(outdated))
    metas: dict[int, StoredItemMeta] = {}
    for page in pages_within(rows, _PAGE_BYTES):
        items = await tx.items.load(thread_key, [row.position for row in page])
        fresh = (renewed(outdated[position], item, count_tokens) for position, item in items.items())
        metas |= {meta.position: meta for meta in await bulk.run(list, bulk.paced(fresh))}
    return metas


def _weight(metas: list[StoredItemMeta]) -> int:
    return sum(_META_BYTES + meta.features.weight for meta in metas)


def item_weight(item: Item) -> int:
    """About how many bytes a loaded item takes in memory."""
    parts = (item.text, item.output, item.command, item.change, *(it.data or it.url for it in item.attachments))
    more = len(item.call.arguments if item.call else "") + len(item.state.data_json if item.state else "")
    return _ITEM_BYTES + sum(map(len, parts)) + more
