"""The items and token counts of a thread's last context, since the next one repeats nearly all of it."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.store.threads import ThreadRow, thread_not_found
from handoff_service.usecases.common.counts import RememberedCounts
from handoff_service.usecases.common.service import Service

_ITEM_BYTES = 600


class ContextCache:
    """Caches the items and token counts of a thread's last context, for the next call.

    One serves one call, and passes on only what that call used. Items are dated by their revision.
    """

    def __init__(self, service: Service, row: ThreadRow, model: str) -> None:
        self._service, self._row, self._key = service, row, (row.key, model)
        self._earlier_items, earlier_counts = service.contexts.get(self._key) or ({}, {})
        self._items: dict[tuple[int, int], Item] = {}
        self.counts = RememberedCounts(earlier_counts)

    async def load(self, metas: Iterable[StoredItemMeta]) -> Mapping[int, Item]:
        keys = [(meta.position, meta.revision) for meta in metas]
        self._items |= {key: self._earlier_items[key] for key in keys if key in self._earlier_items}
        if missing := dict(key for key in keys if key not in self._items):
            async with self._service.store.read(snapshot=False) as tx:
                loaded = await tx.items.load(self._row.key, list(missing))
                loaded = await tx.blobs.fill(self._row.key, loaded.values(), attrgetter("is_text"))
            if len(loaded) < len(missing):
                raise thread_not_found(self._row.thread.thread_id)
            self._items |= {(position, missing[position]): item for position, item in loaded.items()}
        return {key[0]: self._items[key] for key in keys}

    async def contents(self, hashes: Iterable[str]) -> Mapping[str, bytes]:
        """The bytes of attachments. Items come with those of text files only, and the others are never cached."""
        async with self._service.store.read(snapshot=False) as tx:
            return await tx.blobs.read(self._row.key, hashes)

    def keep(self) -> None:
        weight = sum(map(_weight, self._items.values())) + self.counts.weight
        self._service.contexts.put(self._key, (self._items, self.counts.used), weight)


def _weight(item: Item) -> int:
    parts = (item.text, item.output, item.command, item.change, *(it.data or it.url for it in item.attachments))
    more = len(item.call.arguments if item.call else "") + len(item.state.data_json if item.state else "")
    return _ITEM_BYTES + sum(map(len, parts)) + more
