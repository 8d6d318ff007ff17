"""Searching a stored thread: fetches the candidates that the index proposes, for the core to rank."""

from collections.abc import Sequence
from itertools import groupby

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB
from handoff_service.core.read.ranking import (
    FULL_CANDIDATES,
    PARTIAL_CANDIDATES,
    SCANNED_ITEMS,
    Hits,
    HitSource,
    Ranking,
    ThreadSearch,
)
from handoff_service.core.read.readable import readable
from handoff_service.core.read.snippets import Closeness
from handoff_service.core.thread.items import Item, Kind
from handoff_service.redaction.thread import Filter
from handoff_service.store import Tx, bulk
from handoff_service.store.database import Access, Place, Project
from handoff_service.store.tables.items import within_bytes
from handoff_service.store.tables.summaries import summaries_in
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.redaction import load_filter, redacting
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.knowledge.notes import searchable_notes
from handoff_service.usecases.summaries.stored import summary_blocks

_LOADED_BYTES = 16 * MIB
_PROJECT_CANDIDATES = 100
_SUMMARISED_THREADS = 200
"""Summaries are in no index, so a project's search reads those of its newest threads alone."""

_SCANNED_BYTES = 4 * MIB


async def thread_search(service: Service, caller: Caller, request: ThreadSearch) -> Hits:
    return await ranked_hits(service, caller, request, for_model=False)


async def ranked_hits(service: Service, caller: Caller, request: ThreadSearch, *, for_model: bool) -> Hits:
    service.settings.limits.check("query_chars", len(request.query), "the query's length")
    if request.whole_project and caller.thread_id:
        raise HandoffError(
            Reason.PERMISSION_DENIED, "a read token searches its own thread only: leave out whole_project"
        )
    ranking = Ranking(request, for_model=for_model)
    async with service.store.long_read(Access.SEARCH) as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        if not ranking.matcher.words:
            return Hits(request.thread_id)
        caller = redacting(service, caller, request.redact)
        hide = await load_filter(service, tx, caller, row)
        if not request.kinds and not request.role:
            notes = await searchable_notes(tx, caller, row)
            texts = [Item(Kind.SUMMARY, hide.text(text), item_id=name) for name, text in notes.items()]
            await _add_unindexed(ranking, row.thread.thread_id, HitSource.KNOWLEDGE, texts)
        await _search_thread(tx, ranking, row, hide)
        if request.whole_project and row.thread.project and not ranking.is_full:
            project = Project(caller.tenant, row.thread.project, but=row.key)
            await _search_project(tx, ranking, project, _ProjectFilter(service, tx, caller, hide))
        if ranking.wants_scan:
            await _scan(tx, ranking, row, hide)
    return await bulk.run(ranking.hits)


class _ProjectFilter:
    """Redacts the items of a project's other threads, by the secrets of their own thread and of the searcher's."""

    def __init__(self, service: Service, tx: Tx, caller: Caller, home: Filter) -> None:
        self._service, self._tx, self._caller, self._home = service, tx, caller, home
        self.redacts = caller.redact
        self._filters: dict[str, Filter] = {}

    async def item(self, thread_id: str, item: Item) -> Item:
        if not self.redacts:
            return item
        if thread_id not in self._filters:
            row = await self._tx.threads.get(self._caller.tenant, thread_id)
            self._filters[thread_id] = await load_filter(self._service, self._tx, self._caller, row)
        return await bulk.run(lambda: self._home.item(self._filters[thread_id].item(item)))


async def _search_thread(tx: Tx, ranking: Ranking, row: ThreadRow, hide: Filter) -> None:
    """The index has the terms of secrets too. So an item that holds one is matched by its redacted terms instead."""
    index, kinds = tx.connection.text_index, [kind.value for kind in ranking.kinds]
    terms, loose_terms = sorted(ranking.matcher.terms), sorted(ranking.matcher.loose_terms)
    newest_first = ranking.request.newest_first
    most = row.thread.last_position if newest_first else FULL_CANDIDATES
    held = {at: it.terms for at, it in sorted(hide.holders.items(), reverse=True) if it.meta.kind in ranking.kinds}
    full = await index.match(row.key, terms, require_all=True, kinds=kinds, limit=most + len(held))
    full = [at for at in full if at not in held][:most]
    full = [*(at for at in held if terms and held[at].issuperset(terms)), *full]
    full = sorted(full, reverse=True)[:FULL_CANDIDATES] if newest_first else full
    await _add_items(tx, ranking, row, full, Closeness.ALL_TERMS, hide)
    if ranking.wants_partial:
        most = PARTIAL_CANDIDATES + len(held)
        partial = await index.match(row.key, loose_terms, require_all=False, kinds=kinds, limit=most)
        partial = [at for at in partial if at not in held][:PARTIAL_CANDIDATES]
        shared = {at: count for at in held if (count := len(held[at].intersection(loose_terms)))}
        partial = [*sorted(shared, key=shared.__getitem__, reverse=True)[: ranking.limit], *partial]
        await _add_items(tx, ranking, row, [p for p in partial if p not in full], Closeness.SOME_TERMS, hide)
    if Kind.SUMMARY in ranking.kinds:
        blocks = hide.blocks(await summary_blocks(tx, row))
        texts = [Item(Kind.SUMMARY, block.text, item_id=name, position=block.first) for name, block in blocks.items()]
        await _add_unindexed(ranking, row.thread.thread_id, HitSource.SUMMARY, texts)


async def _search_project(tx: Tx, ranking: Ranking, project: Project, hide: _ProjectFilter) -> None:
    """One query of the index covers all the other threads, however many they are."""
    match, kinds = tx.connection.text_index.match_project, [kind.value for kind in ranking.kinds]
    terms, loose_terms = sorted(ranking.matcher.terms), sorted(ranking.matcher.loose_terms)
    full = await match(project, terms, require_all=True, kinds=kinds, limit=_PROJECT_CANDIDATES)
    full = sorted(full, reverse=True) if ranking.request.newest_first else full
    await _add_places(tx, ranking, full, Closeness.ALL_TERMS, hide)
    if ranking.wants_partial:
        most = 2 * ranking.limit + _PROJECT_CANDIDATES * hide.redacts  # so that a redacted item crowds none out
        partial = await match(project, loose_terms, require_all=False, kinds=kinds, limit=most)
        await _add_places(tx, ranking, [place for place in partial if place not in full], Closeness.SOME_TERMS, hide)
    if Kind.SUMMARY in ranking.kinds:
        summaries = await summaries_in(tx.connection, project, _SUMMARISED_THREADS)
        for thread_id, its in groupby(summaries, lambda pair: pair[0]):
            texts = [Item(Kind.SUMMARY, it.text, item_id=it.summary_id, position=it.first_position) for _, it in its]
            await _add_unindexed(
                ranking, thread_id, HitSource.SUMMARY, [await hide.item(thread_id, it) for it in texts]
            )


async def _add_places(
    tx: Tx, ranking: Ranking, places: Sequence[Place], at_least: Closeness, hide: _ProjectFilter
) -> None:
    matcher = ranking.matcher

    def add(loaded: list[tuple[Place, Item, Item]]) -> None:
        for place, item, shown in bulk.paced(loaded):
            # The index may have matched what is hidden. So a redacted item needs every term in what is left of it.
            if shown is item or matcher.terms <= matcher.terms_in(readable(shown).text):
                ranking.add(place.thread_id, [shown], at_least)

    for batch in (places[: 2 * ranking.limit], places[2 * ranking.limit :]):
        if batch and not ranking.is_full:
            loaded = await tx.items.load_across(batch, _LOADED_BYTES)
            await bulk.run(add, [(place, item, await hide.item(place.thread_id, item)) for place, item in loaded])


async def _add_items(
    tx: Tx, ranking: Ranking, row: ThreadRow, positions: Sequence[int], at_least: Closeness, hide: Filter
) -> None:
    """Candidates are loaded in order, in growing batches, until the ranking is full."""
    room, size = _LOADED_BYTES, 2 * ranking.limit
    while positions and room > 0 and not ranking.is_full:
        batch, positions, size = positions[:size], positions[size:], 2 * size
        item_rows = await tx.items.rows_at(row.key, batch)
        item_rows = within_bytes(sorted(item_rows, key=lambda item_row: batch.index(item_row.position)), room)
        room -= sum(item_row.body_bytes for item_row in item_rows)
        items = await tx.items.load(row.key, [item_row.position for item_row in item_rows])
        ordered = [items[item_row.position] for item_row in item_rows]
        await bulk.run(ranking.add, row.thread.thread_id, map(hide.item, bulk.paced(ordered)), at_least)


async def _add_unindexed(ranking: Ranking, thread_id: str, source: HitSource, texts: Sequence[Item]) -> None:
    if texts:
        await bulk.run(ranking.add_unindexed, thread_id, source, texts)


async def _scan(tx: Tx, ranking: Ranking, row: ThreadRow, hide: Filter) -> None:
    """Read the newest items for what no term stands for: part of a word, a symbol, a command's other arguments."""
    item_rows = await tx.items.page(row.key, 0, SCANNED_ITEMS, ranking.kinds, from_tail=True)
    item_rows = within_bytes(
        [h for h in item_rows[::-1] if not h.pruned and h.body_bytes <= _SCANNED_BYTES], _SCANNED_BYTES
    )
    items = await tx.items.load(row.key, [item_row.position for item_row in item_rows])
    await bulk.run(ranking.add, row.thread.thread_id, map(hide.item, bulk.paced(reversed(items.values()))), None)
