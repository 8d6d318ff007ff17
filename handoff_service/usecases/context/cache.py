"""The items and token counts of a thread's last context, since the next one repeats nearly all of it."""

from collections.abc import Iterable, Mapping

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import Count, StoredItemMeta
from handoff_service.models.tokens import count_tokens, exact_counter
from handoff_service.store.threads import ThreadRow, thread_not_found
from handoff_service.usecases.common.service import Service

_ITEM_BYTES = 600
_TEXT_BYTES = 150


class ContextCache:
    """Caches the items and token counts of a thread's last context, for the next call.

    One serves one call, and passes on only what that call used. Items are dated by their revision.
    """

    def __init__(self, service: Service, row: ThreadRow, model: str) -> None:
        self._service, self._row, self._key = service, row, (row.key, model)
        self._earlier_items, self._earlier_counts = service.contexts.get(self._key) or ({}, {})
        self._items: dict[tuple[int, int], Item] = {}
        self._counts: dict[str, int] = {}

    def counter(self, profile: ModelProfile) -> TokenCounter:
        if profile.tokenizer:
            return TokenCounter(profile, count_tokens, self._remembering(exact_counter(profile.tokenizer)))
        return TokenCounter(profile, self._remembering(count_tokens))

    async def load(self, metas: Iterable[StoredItemMeta]) -> Mapping[int, Item]:
        keys = [(meta.position, meta.revision) for meta in metas]
        self._items |= {key: self._earlier_items[key] for key in keys if key in self._earlier_items}
        if missing := dict(key for key in keys if key not in self._items):
            async with self._service.store.read(snapshot=False) as tx:
                loaded = await tx.items.load(self._row.key, list(missing))
            if len(loaded) < len(missing):
                raise thread_not_found(self._row.thread.thread_id)
            self._items |= {(position, missing[position]): item for position, item in loaded.items()}
        return {key[0]: self._items[key] for key in keys}

    def keep(self) -> None:
        weight = sum(map(_weight, self._items.values())) + sum(_TEXT_BYTES + len(text) for text in self._counts)
        self._service.contexts.put(self._key, (self._items, self._counts), weight)

    def _remembering(self, count: Count) -> Count:
        def counted(text: str) -> int:
            tokens = self._earlier_counts.get(text)
            self._counts[text] = count(text) if tokens is None else tokens
            return self._counts[text]

        return counted


def _weight(item: Item) -> int:
    parts = (item.text, item.output, item.command, item.change, *(it.data or it.url for it in item.attachments))
    more = len(item.call.arguments if item.call else "") + len(item.state.data_json if item.state else "")
    return _ITEM_BYTES + sum(map(len, parts)) + more
