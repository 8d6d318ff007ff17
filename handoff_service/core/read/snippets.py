"""How well a text answers a query, and the part of it to show."""

import re
from collections import Counter
from enum import IntEnum
from typing import NamedTuple

from handoff_service.core.thread.terms import query_hashes, term_hashes

_BEFORE = 60
_LENGTH = 240
_INSIDE_A_WORD = re.compile(r"(?<=\w)\w", re.ASCII)
# Coarse and then fine, so that a huge text is not weighed line by line. Each ends on a space where there is one.
_STRETCHES = [re.compile(rf"\S.{{0,{size}}}(?=\s|\Z)|\S.{{0,{size}}}", re.DOTALL) for size in (16_000, 200)]


class Closeness(IntEnum):
    """Best first. A `PHRASE` differs from the query in case or spacing, or lies inside a longer word."""

    AS_TYPED = 0
    PHRASE = 1
    ALL_TERMS = 2
    SOME_TERMS = 3


class Snippet(NamedTuple):
    offset: int
    text: str


class Matcher:
    """A text that holds the query has all of `terms`. `loose_terms` also find those that hold a part of it."""

    def __init__(self, query: str) -> None:
        self.terms = list(query_hashes(query))
        self.loose_terms = sorted({*self.terms, *term_hashes(query)})
        words = query.strip().strip("\"'`*").split() or query.split()
        self.word_count = len(words)
        self._as_typed = re.compile(re.escape(" ".join(words)))
        self._phrase = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)

    def literal(self, text: str) -> tuple[Closeness, int] | None:
        """How closely `text` holds the query's very characters, and where."""
        for match in self._as_typed.finditer(text):
            if not (_INSIDE_A_WORD.match(text, match.start()) or _INSIDE_A_WORD.match(text, match.end())):
                return Closeness.AS_TYPED, match.start()
        phrase = self._phrase.search(text)
        return (Closeness.PHRASE, phrase.start()) if phrase else None

    def by_terms(self, text: str) -> Closeness | None:
        """For a text that is in no index. It needs half of the terms."""
        shared = len(set(self.terms).intersection(term_hashes(text)))
        if not shared or 2 * shared < len(self.terms):
            return None
        return Closeness.ALL_TERMS if shared == len(self.terms) else Closeness.SOME_TERMS

    def snippet(self, text: str) -> Snippet:
        if found := self.literal(text):
            start = max(found[1] - _BEFORE, 0)
            start = text.rfind("\n", start, found[1]) + 1 or start
        else:
            start, end = 0, len(text)
            for pattern in _STRETCHES:
                start, end = self._richest(list(pattern.finditer(text, start, end)))
        return Snippet(start, text[start : start + _LENGTH])

    def _richest(self, stretches: list[re.Match[str]]) -> tuple[int, int]:
        """The first with the most of the query, where a term counts for less the more stretches have it."""
        if len(stretches) < 2:
            return stretches[0].span() if stretches else (0, 0)
        wanted = set(self.loose_terms)
        held = {stretch.span(): sorted(wanted.intersection(term_hashes(stretch[0]))) for stretch in stretches}
        spread = Counter(term for terms in held.values() for term in terms)
        return max(held, key=lambda span: sum(1 / spread[term] for term in held[span]))
