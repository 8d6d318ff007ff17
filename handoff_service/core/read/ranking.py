"""The order of a search's hits. An index proposes candidates, and their text decides here."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from handoff_service.core.read.readable import readable
from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.core.read.snippets import MAX_SNIPPET, PROSE_SNIPPET, TOOL_SNIPPET, Closeness, Matcher, Snippet
from handoff_service.core.thread.items import PRIVATE_KINDS, TOOL_KINDS, Item, Kind, Role, role_of
from handoff_service.core.thread.terms import pieces_of

FULL_CANDIDATES = 500
"""How many of a thread's items that have every term are read, at most."""
PARTIAL_CANDIDATES = 60
"""How many items with only some of the terms are read, and how many matches of one rank are weighed, at most."""
SCANNED_ITEMS = 2_000
"""How many of the newest items are read through for what no term stands for, such as a symbol."""

_NEAR_COPY = 0.8
_NAMED_COPIES = 5
_NUMBER = re.compile(r"\b(?=[a-f]{0,8}\d)[0-9a-f]++\b|\d+")
_OUTSIDE_THE_SNIPPET = 0.3
_PROSE_BONUS = 1.3
_USER_BONUS = 2


class HitSource(StrEnum):
    """What a hit was found in."""

    ITEM = "item"
    SUMMARY = "summary"
    KNOWLEDGE = "knowledge"


@dataclass(frozen=True, slots=True)
class ThreadSearch:
    """A request to search a thread. `read.proto` explains each field."""

    thread_id: str
    query: str = ""
    kinds: tuple[Kind, ...] = ()
    role: Role | None = None
    limit: int = 0
    whole_project: bool = False
    exact: bool = False
    newest_first: bool = False
    distinct: bool = False
    snippet_chars: int = 0
    redact: bool = False


@dataclass(frozen=True, slots=True)
class Hit:
    """A text that matches a query, with a snippet and the place to read on from."""

    thread_id: str
    item_id: str
    snippet: str
    text_offset: int
    source: HitSource
    position: int = 0
    kind: Kind | None = None
    role: Role | None = None
    matched: tuple[str, ...] = ()
    similar: tuple[int, ...] = ()
    total_chars: int = 0


@dataclass(frozen=True, slots=True)
class Hits:
    """The result of a search."""

    thread_id: str
    items: tuple[Hit, ...] = ()


@dataclass(slots=True)
class _Match:
    """A hit while it is being ranked, with the near copies that were found after it.

    `held` and `shown` are the query's terms in its text and in its snippet. `wording` is the snippet's words, with
    all numbers and hashes alike.
    """

    hit: Hit
    closeness: Closeness
    held: frozenset[int]
    shown: frozenset[int]
    wording: frozenset[bytes]
    copies: list["_Match"] = field(default_factory=list)

    def resembles(self, other: "_Match") -> bool:
        if (self.closeness, self.hit.kind, self.shown) != (other.closeness, other.hit.kind, other.shown):
            return False
        shared = len(self.wording & other.wording)
        return shared >= _NEAR_COPY * (len(self.wording) + len(other.wording) - shared)


class Ranking:
    """Collects the matches of one search and puts them in order. Of equally good ones, the first added wins.

    With `for_model`, calls of the read tools are left out: they repeat the query, and quote what is there anyway.
    """

    def __init__(self, request: ThreadSearch, *, for_model: bool = False) -> None:
        self.request = request
        self.matcher = Matcher(request.query)
        self.limit = min(request.limit or 10, 50)
        self.kinds = [
            kind
            for kind in request.kinds or Kind
            if kind not in PRIVATE_KINDS and request.role in (None, role_of(kind))
        ]
        self._for_model = for_model
        self._matches: list[_Match] = []
        self._by_closeness: Counter[Closeness] = Counter()
        self._seen: set[tuple[str | int, int]] = set()

    @property
    def is_full(self) -> bool:
        """Whether more candidates would not change the hits."""
        return self._count(Closeness.ALL_TERMS if self.request.newest_first else Closeness.AS_TYPED) >= self.limit

    @property
    def wants_partial(self) -> bool:
        """Whether items that have only some of the terms are worth adding."""
        if self.request.exact or len(self.matcher.loose_terms) < 2:
            return False
        enough = 1 if self.request.newest_first else self.limit
        return self._count(Closeness.ALL_TERMS) < enough and len(self._matches) < PARTIAL_CANDIDATES

    @property
    def wants_scan(self) -> bool:
        """Whether the query may be something that an index cannot find: part of a word, a symbol, an argument."""
        one_phrase = self.request.exact or len(self.matcher.words) == 1
        return one_phrase and bool(self.kinds) and not self._count(Closeness.PHRASE)

    def add(self, thread_id: str, items: Iterable[Item], at_least: Closeness | None) -> None:
        """Add items until the ranking is full. `at_least` is what the index knows of them: None if it knows nothing."""
        for item in items:
            if self.is_full:
                return
            if not (self._for_model and item.call and item.call.name.endswith((READ_TOOL, SEARCH_TOOL))):
                place = (item.position, item.kind, role_of(item.kind))
                self._add(Hit(thread_id, item.item_id, "", 0, HitSource.ITEM, *place), item, at_least)

    def add_unindexed(self, thread_id: str, source: HitSource, items: Iterable[Item]) -> None:
        """Add summaries or notes, which are few and in no index. One needs half of the query's terms."""
        terms = self.matcher.terms
        for item in items:
            shared = len(terms & self.matcher.terms_in(readable(item).text))
            if shared and 2 * shared >= len(terms):
                closeness = Closeness.ALL_TERMS if shared == len(terms) else Closeness.SOME_TERMS
                self._add(Hit(thread_id, item.item_id, "", 0, source, item.position), item, closeness)

    def hits(self) -> Hits:
        """Hits that differ come first, then the newest copy of each if it reads otherwise, then the other copies."""
        leaders = self._best_first()
        if self.request.newest_first and self._count(Closeness.ALL_TERMS):
            leaders = [match for match in leaders if match.closeness <= Closeness.ALL_TERMS]
        pairs = [[leader, *_later_wording(leader)] for leader in leaders]
        chosen = [*leaders, *(match for pair in pairs for match in pair[1:])]
        if not self.request.distinct:
            chosen += [copy for pair in pairs for copy in pair[0].copies if copy is not pair[-1]]
        if self.request.newest_first:
            threads = list(dict.fromkeys(match.hit.thread_id for match in self._matches))
            chosen = chosen if self._count(Closeness.ALL_TERMS) else chosen[: self.limit]
            chosen.sort(key=lambda match: (threads.index(match.hit.thread_id), -match.hit.position))
        page = chosen[: self.limit]
        return Hits(self.request.thread_id, tuple(self._finished(match, page) for match in page))

    def _count(self, at_least: Closeness) -> int:
        """How many different matches are that close or closer."""
        return sum(count for closeness, count in self._by_closeness.items() if closeness <= at_least)

    def _add(self, hit: Hit, item: Item, closeness: Closeness | None) -> None:
        text, attachments, arguments = readable(item)
        identity = (item.item_id or item.position, hash(text))  # A fork shares items with its parent.
        if identity in self._seen:
            return
        searched = text
        if found := self.matcher.literal(text):
            closeness = found[0]
        elif self.matcher.literal(details := "\n".join([*attachments, arguments]).strip()):
            closeness, searched = Closeness.PHRASE, details
        elif closeness is None or self.request.exact:
            return
        if self._count(closeness) >= PARTIAL_CANDIDATES:
            return
        length = min(self.request.snippet_chars, MAX_SNIPPET) or (
            TOOL_SNIPPET if hit.kind in TOOL_KINDS else PROSE_SNIPPET
        )
        # `thread_read` cannot fetch the rest of a note.
        snippet = Snippet(0, text) if hit.source is HitSource.KNOWLEDGE else self.matcher.snippet(searched, length)
        offset = snippet.offset if searched is text else 0
        held = shown = self.matcher.terms
        if closeness > Closeness.PHRASE:
            held, shown = self.matcher.terms_in("\n".join([text, *attachments])), self.matcher.terms_in(snippet.text)
        wording = frozenset(pieces_of(_NUMBER.sub("0", snippet.text)))
        hit = replace(hit, snippet=snippet.text, text_offset=offset, total_chars=len(text))
        self._seen.add(identity)
        self._keep(_Match(hit, closeness, held, shown, wording))

    def _keep(self, match: _Match) -> None:
        leader = next(filter(match.resembles, self._matches), None) if match.hit.kind else None
        if leader:
            leader.copies.append(match)
        else:
            self._matches.append(match)
            self._by_closeness[match.closeness] += 1

    def _best_first(self) -> list[_Match]:
        """By closeness, then by how much of the query a snippet shows. Terms that few matches hold count for most."""
        holders = Counter(term for match in self._matches for term in match.held)
        weights = {term: math.log(1 + len(self._matches) / count) for term, count in holders.items()}

        def worth(match: _Match) -> float:
            if match.closeness <= Closeness.PHRASE:
                return 0
            total = sum(weights[t] * (1 if t in match.shown else _OUTSIDE_THE_SNIPPET) for t in sorted(match.held))
            if match.hit.kind in TOOL_KINDS:
                return total
            return total * (_USER_BONUS if match.hit.kind is Kind.USER_MESSAGE else _PROSE_BONUS)

        return sorted(self._matches, key=lambda match: (match.closeness, -worth(match)))

    def _finished(self, match: _Match, page: list[_Match]) -> Hit:
        literal = match.closeness <= Closeness.PHRASE
        matched = tuple(dict.fromkeys(self.matcher.words)) if literal else self.matcher.words_among(match.held)
        on_page = set(map(id, page))
        unseen = [c.hit for c in match.copies if id(c) not in on_page and c.hit.thread_id == match.hit.thread_id]
        similar = sorted((hit.position for hit in unseen), reverse=True)[:_NAMED_COPIES]
        return replace(match.hit, matched=matched, similar=tuple(similar))


def _later_wording(leader: _Match) -> list[_Match]:
    """The newest near copy, if it is later and differs: it may hold a corrected number or the last outcome."""
    same_thread = (copy for copy in leader.copies if copy.hit.thread_id == leader.hit.thread_id)
    newest = max(same_thread, key=lambda copy: copy.hit.position, default=leader)
    return [newest] if newest.hit.position > leader.hit.position and newest.hit.snippet != leader.hit.snippet else []
