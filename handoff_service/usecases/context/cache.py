"""The items and token counts of a thread's last context, since the next one repeats nearly all of it."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

import anyio

from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.redaction.redactor import may_be_text
from handoff_service.redaction.thread import Filter
from handoff_service.store.tables.threads import ThreadRow, thread_not_found
from handoff_service.usecases.common.cache import item_weight
from handoff_service.usecases.common.counts import RememberedCounts
from handoff_service.usecases.common.service import Service


class ContextCache:
    """Caches the items and token counts of a thread's last context, for the next call.

    One serves one call, and passes on only what that call used. Items are dated by their revision.
    """

    def __init__(self, service: Service, row: ThreadRow, model: str, hide: Filter) -> None:
        self._service, self._row, self._hide, self._redacts = service, row, hide, bool(hide.known)
        self._key = (row.key, model, self._redacts)
        self._earlier_items, earlier_counts = service.contexts.get(self._key) or ({}, {})
        self._items: dict[tuple[int, int], Item] = {}
        self.counts = RememberedCounts(earlier_counts)

    async def load(self, metas: Iterable[StoredItemMeta]) -> Mapping[int, Item]:
        keys = [(meta.position, meta.revision) for meta in metas]
        self._items |= {key: self._earlier_items[key] for key in keys if key in self._earlier_items}
        if missing := dict(key for key in keys if key not in self._items):
            wanted = may_be_text if self._redacts else attrgetter("is_text")
            async with self._service.store.read(snapshot=False) as tx:
                loaded = await tx.items.load(self._row.key, list(missing))
                loaded = await tx.blobs.fill(self._row.key, loaded.values(), wanted)
            if len(loaded) < len(missing):
                raise thread_not_found(self._row.thread.thread_id)
            self._items |= {(position, missing[position]): item for position, item in loaded.items()}
        items = {key[0]: self._items[key] for key in keys}
        return await anyio.to_thread.run_sync(self._hide.items, items) if self._redacts else items

    async def contents(self, hashes: Iterable[str]) -> Mapping[str, bytes]:
        """The bytes of attachments. Items come with those of text files only, and the others are never cached."""
        async with self._service.store.read(snapshot=False) as tx:
            return await tx.blobs.read(self._row.key, hashes)

    def keep(self) -> None:
        weight = sum(map(item_weight, self._items.values())) + self.counts.weight
        self._service.contexts.put(self._key, (self._items, self.counts.used), weight)
