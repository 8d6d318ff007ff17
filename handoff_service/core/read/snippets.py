"""How well a text answers a query, and the part of it to show."""

import re
from collections import Counter
from collections.abc import Set
from enum import IntEnum
from typing import NamedTuple

from handoff_service.core.thread.terms import query_hashes, term_hashes

TOOL_SNIPPET = 500
PROSE_SNIPPET = 1_000
"""Longer, since a reply often says what it is about in one paragraph, and how it went in the next."""
MAX_SNIPPET = 4_000

_INSIDE_A_WORD = re.compile(r"(?<=\w)\w", re.ASCII)
_STRETCH_CHARS = 120
# Coarse and then fine, so that a huge text is not weighed line by line. Each ends on a space where there is one.
_COARSE, _FINE = (
    re.compile(rf"\S.{{0,{size}}}(?=\s|\Z)|\S.{{0,{size}}}", re.DOTALL) for size in (16_000, _STRETCH_CHARS)
)
_BREAKS = ("\n", "\\n", ". ", "。", " ")
"""Where a snippet may start or end, best first. The second is a line's end inside a tool's JSON arguments."""


class Closeness(IntEnum):
    """How a text holds a query, best first. A `PHRASE` differs in case or spacing, or lies inside a longer word."""

    AS_TYPED = 0
    PHRASE = 1
    ALL_TERMS = 2
    SOME_TERMS = 3


class Snippet(NamedTuple):
    """A verbatim part of a text, and where it starts."""

    offset: int
    text: str


class Matcher:
    """Finds one query in texts.

    A text that holds the query has all of `terms`. `loose_terms` also find those that hold a part of it.
    """

    def __init__(self, query: str) -> None:
        self.terms = frozenset(query_hashes(query))
        self.loose_terms = self.terms.union(term_hashes(query))
        self.words = query.strip().strip("\"'`*").split() or query.split()
        self._as_typed = re.compile(re.escape(" ".join(self.words)))
        self._phrase = re.compile(r"\s+".join(map(re.escape, self.words)), re.IGNORECASE)

    def literal(self, text: str) -> tuple[Closeness, int] | None:
        """How closely `text` holds the query's very characters, and where."""
        for match in self._as_typed.finditer(text):
            if not (_INSIDE_A_WORD.match(text, match.start()) or _INSIDE_A_WORD.match(text, match.end())):
                return Closeness.AS_TYPED, match.start()
        phrase = self._phrase.search(text)
        return (Closeness.PHRASE, phrase.start()) if phrase else None

    def terms_in(self, text: str) -> frozenset[int]:
        return self.loose_terms.intersection(term_hashes(text))

    def words_among(self, terms: Set[int]) -> tuple[str, ...]:
        """The query's words that a text with `terms` holds, or else those of which it holds a part."""
        words = dict.fromkeys(self.words)
        whole = [word for word in words if (needed := set(query_hashes(word))) and needed <= terms]
        return tuple(whole or [word for word in words if not terms.isdisjoint(term_hashes(word))])

    def snippet(self, text: str, length: int = TOOL_SNIPPET) -> Snippet:
        """The match with the start of its line and, since the fact tends to follow it, most of the room after it."""
        if len(text) <= length + length // 4:
            return Snippet(0, text)
        if found := self.literal(text):
            first, before = found[1], min(length // 4, max(length - len(" ".join(self.words)), 0))
        else:
            first, end = self._richest(list(_COARSE.finditer(text)), 1)
            together = max(length * 2 // 3 // _STRETCH_CHARS, 1)
            first, _ = self._richest(list(_FINE.finditer(text, first, end)), together)
            before = length // 8
        start = 0 if first <= before and "\n" not in text[:first] else _after_break(text, max(first - before, 0), first)
        end = start + length
        if end + length // 4 >= len(text):
            return Snippet(start, text[start:])
        stop = next((at for mark in _BREAKS if (at := text.find(mark, end, end + length // 4)) >= 0), end)
        return Snippet(start, text[start:stop])

    def _richest(self, stretches: list[re.Match[str]], together: int) -> tuple[int, int]:
        """The span of the stretch that opens the run of `together` with the most of the query.

        A term counts for less the more stretches have it.
        """
        if len(stretches) < 2:
            return stretches[0].span() if stretches else (0, 0)
        held = [self.terms_in(stretch[0]) for stretch in stretches]
        spread = Counter(term for terms in held for term in terms)

        def worth(first: int) -> float:
            return sum(spread[term] ** -0.5 for term in sorted(held[first].union(*held[first : first + together])))

        return stretches[max((n for n, terms in enumerate(held) if terms), key=worth, default=0)].span()


def _after_break(text: str, earliest: int, latest: int) -> int:
    """Where the line or sentence at `latest` starts, or failing that the first word from `earliest` on."""
    for mark in _BREAKS[:-1]:
        if (at := text.rfind(mark, earliest, latest)) >= 0:
            return at + len(mark)
    return text.find(" ", earliest, latest) + 1 or earliest
