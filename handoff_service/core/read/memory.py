"""The read tools over a list of items, for callers that have no store."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import Limits
from handoff_service.core.read.answers import ReadCall, ToolAnswer, closed_thread
from handoff_service.core.read.pages import ThreadRead, ThreadText, item_slice, no_such_item, private_item, record_item
from handoff_service.core.read.ranking import (
    FULL_CANDIDATES,
    PARTIAL_CANDIDATES,
    SCANNED_ITEMS,
    Hits,
    Ranking,
    ThreadSearch,
)
from handoff_service.core.read.readable import readable
from handoff_service.core.read.slices import position_in
from handoff_service.core.read.snippets import Closeness
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, ToolCall
from handoff_service.core.thread.meta import LiveItemMeta
from handoff_service.core.thread.terms import term_hashes
from handoff_service.core.work.record import work_record
from handoff_service.core.work.text import RECORD_ID


class MemoryReader:
    """Answers `thread_read` and `thread_search` as the server does, from items that are numbered from 1 in order.

    It costs nothing to make: the items are indexed at the first search. `counter` and `window` size the answers.
    """

    def __init__(self, items: Sequence[Item], thread_id: str, counter: TokenCounter, window: int = 0) -> None:
        self._given = items
        self._thread_id = thread_id
        self._counter = counter
        self._window = window
        self._sizes: dict[int, int] = {}

    def answer(self, tool_name: str, arguments: str | Mapping[str, object] | None) -> ToolAnswer:
        """`arguments` is the model's JSON text, or the object in it. A wrong call gets advice, not an exception."""
        given = dict(arguments) if isinstance(arguments, Mapping) else arguments or {}
        text = arguments if isinstance(arguments, str) else json.dumps(given, default=str)
        call = ReadCall(ToolCall(tool_name, text), self._counter, self._window)
        try:
            if call.thread_named(self._thread_id) != self._thread_id:
                raise closed_thread(self._thread_id)
            request = call.request(self._thread_id)
            return call.answer(self.search(request) if isinstance(request, ThreadSearch) else self.read(request))
        except HandoffError as error:
            return call.refusal(error)

    def item(self, name: str) -> Item:
        """The item that a reference or an id names, or the record of the work."""
        position = position_in(name) or next((item.position for item in self._items if item.item_id == name), 0)
        if not position and name == RECORD_ID:
            return self._record
        if not 1 <= position <= len(self._items):
            raise no_such_item(name, len(self._items))
        if self._items[position - 1].kind in PRIVATE_KINDS:
            raise private_item(name)
        return self._items[position - 1]

    def read(self, request: ThreadRead) -> ThreadText:
        if request.item_id:
            item = self.item(request.item_id)
            return ThreadText(self._thread_id, (item_slice(item, readable(item), request),))
        kinds, size = request.view.kinds, request.page_size
        later = [item for item in self._items[request.after_position :] if item.kind in kinds]
        page = later[-size:] if request.from_tail else later[:size]
        more = not request.from_tail and len(later) > size
        slices = tuple(item_slice(item, readable(item), request) for item in page)
        return ThreadText(self._thread_id, slices, next_after_position=page[-1].position if more else None)

    def search(self, request: ThreadSearch) -> Hits:
        Limits().check("query_chars", len(request.query), "the query's length")
        ranking = Ranking(request, for_model=True)
        terms, loose_terms = ranking.matcher.terms, ranking.matcher.loose_terms
        newest = [item for item in reversed(self._items) if item.kind in ranking.kinds]
        full = [item for item in newest if terms and terms <= self._terms[item.position]]
        if not request.newest_first:
            full.sort(key=self._size)
        ranking.add(self._thread_id, full[:FULL_CANDIDATES], Closeness.ALL_TERMS)
        if ranking.wants_partial:
            ranking.add(self._thread_id, self._by_bm25(newest, loose_terms)[:PARTIAL_CANDIDATES], Closeness.SOME_TERMS)
        if ranking.wants_scan:
            ranking.add(self._thread_id, newest[:SCANNED_ITEMS], None)
        return ranking.hits()

    @cached_property
    def _items(self) -> list[Item]:
        return [item if item.position == n else replace(item, position=n) for n, item in enumerate(self._given, 1)]

    @cached_property
    def _terms(self) -> dict[int, frozenset[int]]:
        """By position."""
        contents = ((item.position, readable(item)) for item in self._items if item.kind not in PRIVATE_KINDS)
        return {n: frozenset(term_hashes("\n".join([shown.text, *shown.attachments]))) for n, shown in contents}

    @cached_property
    def _record(self) -> Item:
        shown = {item.position: item for item in self._items if item.kind not in PRIVATE_KINDS}
        return record_item(work_record([LiveItemMeta(item, n, len) for n, item in shown.items()]), shown)

    def _by_bm25(self, items: Sequence[Item], wanted: Set[int]) -> list[Item]:
        """Those of `items` that hold any wanted term, in the order that SQLite's index gives."""
        held = {position: sorted(wanted & terms) for position, terms in self._terms.items()}
        holders, total = Counter(term for terms in held.values() for term in terms), len(self._items)
        weights = {term: max(math.log((total - n + 0.5) / (n + 0.5)), 1e-6) for term, n in holders.items()}
        found = [item for item in items if held[item.position]]
        usual_size = sum(map(self._size, found)) / (len(found) or 1) + 1

        def score(item: Item) -> float:
            return sum(weights[term] for term in held[item.position]) / (1.3 + 0.9 * self._size(item) / usual_size)

        return sorted(found, key=score, reverse=True)

    def _size(self, item: Item) -> int:
        if item.position not in self._sizes:
            self._sizes[item.position] = self._counter.text(readable(item).text)
        return self._sizes[item.position]
