"""Counting a request that quotes texts whose o200k tokens are known, without tokenising those again."""

import re
from collections import deque
from collections.abc import Iterable

from handoff_service.core.thread.meta import Count

_SEAM = re.compile(r"[A-Za-z0-9](?=[ \n])")
"""o200k always starts a new piece after this, so the counts of the two sides add up to that of the whole."""
_EDGE_CHARS = 64
_SHORTEST, _LONGEST = 4 * _EDGE_CHARS, 32_768


class QuotedTexts:
    """Counts as `count` does. It is quicker for texts that quote the `known` ones, each with its tokens, in order."""

    def __init__(self, count: Count, known: Iterable[tuple[str, int]]) -> None:
        self._count = count
        self._middles: deque[tuple[str, int]] = deque()
        for text, tokens in known:
            if not _SHORTEST <= len(text) <= _LONGEST:
                continue
            first = _SEAM.search(text)
            last = _SEAM.search(text, len(text) - _EDGE_CHARS) or _SEAM.search(text, len(text) // 2)
            if first and last and first.end() < last.end():  # the edges may merge with what is put around them
                edges = text[: first.end()] + text[last.end() :]
                self._middles.append((text[first.start() : last.end() + 1], tokens - count(edges)))

    def count(self, text: str) -> int:
        rest, tokens, start = [], 0, 0
        while self._middles and (found := text.find(self._middles[0][0], start)) >= 0:
            middle, known = self._middles.popleft()  # it has one character more at each end, which makes the seam
            rest.append(text[start : found + 1])
            tokens, start = tokens + known, found + len(middle) - 1
        return tokens + self._count("".join([*rest, text[start:]]))
