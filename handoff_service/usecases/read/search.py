"""Searching a thread: the index proposes items, and their text decides the order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB
from handoff_service.core.read.snippets import Closeness, Matcher
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Role, role_of
from handoff_service.core.thread.projection import attachment_name, item_text
from handoff_service.store import Tx
from handoff_service.store.database import batches
from handoff_service.store.items import within_bytes
from handoff_service.store.threads import ThreadRow
from handoff_service.usecases.common.paging import page_size
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.knowledge.notes import searchable_notes
from handoff_service.usecases.summaries.stored import summary_blocks

_CANDIDATES = 200
_LOADED_BYTES = 16 * MIB
_PROJECT_THREADS = 200
_SCANNED_ITEMS = 2_000
_SCANNED_BYTES = 4 * MIB


class HitSource(StrEnum):
    ITEM = "item"
    SUMMARY = "summary"
    KNOWLEDGE = "knowledge"


@dataclass(frozen=True, slots=True)
class ThreadSearch:
    thread_id: str
    query: str = ""
    kinds: tuple[Kind, ...] = ()
    role: Role | None = None
    limit: int = 0
    whole_project: bool = False


@dataclass(frozen=True, slots=True)
class Hit:
    thread_id: str
    item_id: str
    snippet: str
    text_offset: int
    source: HitSource
    position: int = 0
    kind: Kind | None = None
    role: Role | None = None


@dataclass(frozen=True, slots=True)
class Hits:
    thread_id: str
    items: tuple[Hit, ...] = ()


class _Match(NamedTuple):
    """`hit` gets its snippet from `text` once it is among the best, unless it has one."""

    closeness: Closeness
    hit: Hit
    text: str


async def thread_search(service: Service, caller: Caller, request: ThreadSearch) -> Hits:
    service.settings.limits.check("query_chars", len(request.query), "the query's length")
    if request.whole_project and caller.thread_id:
        raise HandoffError(
            Reason.PERMISSION_DENIED, "a read token searches its own thread only: leave out whole_project"
        )
    search = _Search(request)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        if not search.matcher.word_count:
            return Hits(request.thread_id)
        if not request.kinds and not request.role:
            notes = await searchable_notes(tx, caller, row)
            await search.in_texts(row, HitSource.KNOWLEDGE, [(id, 0, text) for id, text in notes.items()])
        await search.in_thread(tx, row)
        if request.whole_project and row.thread.project:
            for other in await tx.threads.page(caller.tenant, row.thread.project, None, _PROJECT_THREADS):
                if other.key != row.key:
                    await search.in_thread(tx, other)
        if search.matcher.word_count == 1 and not any(match.closeness <= Closeness.PHRASE for match in search.best):
            await search.beyond_the_index(tx, row)
    return Hits(request.thread_id, await anyio.to_thread.run_sync(search.hits))


class _Search:
    """Gathers the `best` matches. Of equally close ones, the first found wins."""

    def __init__(self, request: ThreadSearch) -> None:
        self.matcher = Matcher(request.query)
        self.best: list[_Match] = []
        self._limit = page_size(request.limit, 10, 50)
        self._kinds = [
            kind
            for kind in request.kinds or Kind
            if kind not in PRIVATE_KINDS and request.role in (None, role_of(kind))
        ]

    def hits(self) -> tuple[Hit, ...]:
        return tuple(match.hit if match.hit.snippet else self._with_snippet(match) for match in self.best)

    async def in_thread(self, tx: Tx, row: ThreadRow) -> None:
        index, kinds = tx.connection.text_index, [kind.value for kind in self._kinds]
        terms, loose_terms = self.matcher.terms, self.matcher.loose_terms
        with_all = await index.match(row.key, terms, require_all=True, kinds=kinds, limit=_CANDIDATES)
        await self._in_items(tx, row, with_all, Closeness.ALL_TERMS)
        if len(with_all) < self._limit and len(loose_terms) > 1:
            with_some = await index.match(row.key, loose_terms, require_all=False, kinds=kinds, limit=self._limit)
            await self._in_items(tx, row, [p for p in with_some if p not in with_all], Closeness.SOME_TERMS)
        if Kind.SUMMARY in self._kinds:
            summaries = [(id, block.first, block.text) for id, block in (await summary_blocks(tx, row)).items()]
            await self.in_texts(row, HitSource.SUMMARY, summaries)

    async def in_texts(self, row: ThreadRow, source: HitSource, texts: Sequence[tuple[str, int, str]]) -> None:
        """Summaries and notes are few and short, so they are read rather than indexed."""

        def matches() -> Iterator[_Match]:
            for name, position, text in texts:
                if (by_terms := self.matcher.by_terms(text)) is not None:
                    whole = text if source is HitSource.KNOWLEDGE else ""  # `thread_read` cannot fetch the rest
                    yield self._match(Hit(row.thread.thread_id, name, whole, 0, source, position), text, by_terms)

        if texts:
            await self._keep(matches())

    async def beyond_the_index(self, tx: Tx, row: ThreadRow) -> None:
        """Read the newest items for what no term stands for: part of a word, a symbol, a command's other arguments."""
        if not self._kinds:
            return
        heads = await tx.items.page(row.key, 0, _SCANNED_ITEMS, self._kinds, from_tail=True)
        heads = within_bytes(
            [h for h in heads[::-1] if not h.pruned and h.body_bytes <= _SCANNED_BYTES], _SCANNED_BYTES
        )
        items = await tx.items.load(row.key, [head.position for head in heads])
        matches = (self._item_match(row, item, Closeness.SOME_TERMS) for item in reversed(items.values()))
        await self._keep(islice((match for match in matches if match.closeness <= Closeness.PHRASE), self._limit))

    async def _in_items(self, tx: Tx, row: ThreadRow, positions: Sequence[int], by_terms: Closeness) -> None:
        """Candidates are read in the index's order, until enough of them hold the query as it was typed."""
        room = _LOADED_BYTES
        for batch in batches(positions, max(self._limit, 10)):
            if room <= 0 or sum(match.closeness is Closeness.AS_TYPED for match in self.best) >= self._limit:
                break
            heads = await tx.items.rows_at(row.key, batch)
            heads = within_bytes(sorted(heads, key=lambda head: batch.index(head.position)), room)
            room -= sum(head.body_bytes for head in heads)
            items = await tx.items.load(row.key, [head.position for head in heads])
            ordered = [items[head.position] for head in heads]
            await self._keep(self._item_match(row, item, by_terms) for item in ordered)

    async def _keep(self, matches: Iterable[_Match]) -> None:
        """`matches` are worked out here, off the event loop. An item that a fork shares with its parent counts once."""
        found = await anyio.to_thread.run_sync(lambda: list(matches))
        distinct: dict[tuple[str, str], _Match] = {}
        for match in sorted([*self.best, *found], key=lambda match: match.closeness):
            distinct.setdefault((match.hit.item_id, match.text), match)
        self.best = list(distinct.values())[: self._limit]

    def _item_match(self, row: ThreadRow, item: Item, by_terms: Closeness) -> _Match:
        place = (item.position, item.kind, role_of(item.kind))
        hit = Hit(row.thread.thread_id, item.item_id, "", 0, HitSource.ITEM, *place)
        match = self._match(hit, item_text(item), by_terms)
        if match.closeness > Closeness.PHRASE and self.matcher.literal(details := _details(item)):
            return _Match(Closeness.PHRASE, replace(hit, snippet=self.matcher.snippet(details).text), match.text)
        return match

    def _match(self, hit: Hit, text: str, by_terms: Closeness) -> _Match:
        found = self.matcher.literal(text)
        return _Match(found[0] if found else by_terms, hit, text)

    def _with_snippet(self, match: _Match) -> Hit:
        snippet = self.matcher.snippet(match.text)
        return replace(match.hit, snippet=snippet.text, text_offset=snippet.offset)


def _details(item: Item) -> str:
    """What an item holds beside its text. A match here has a snippet, and no place to read on from."""
    arguments = [item.call.arguments] if item.call and item.kind is Kind.COMMAND else []
    return "\n".join([*map(attachment_name, item.attachments), *arguments])
