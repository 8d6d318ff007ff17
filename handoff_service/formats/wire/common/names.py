"""Call ids and tool names that a target accepts.

Each depends only on what came before it, so a conversation that grows keeps the bytes of its earlier messages.
"""

import hashlib
import re
from collections.abc import Container, Iterable, Iterator
from itertools import count

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]+")
_STEM_LENGTH = 53  # with a leading underscore, a separator and the digest: 64


def _digests(text: str) -> Iterator[str]:
    """Endless different tags for `text`. Nine alphanumerics are a legal id everywhere."""
    for attempt in count():
        yield hashlib.sha256(f"{attempt}:{text}".encode(errors="surrogatepass")).hexdigest()[:9]


class CallIds:
    """Gives tool calls ids that the target accepts. It keeps one that is legal and new, and replaces any other."""

    def __init__(self, legal: re.Pattern[str]) -> None:
        self._legal = legal
        self._used: set[str] = set()
        self._spares: dict[str, Iterator[str]] = {}

    def take(self, original: str) -> str:
        chosen = original
        while chosen in self._used or not self._legal.fullmatch(chosen):
            chosen = next(self._spares.setdefault(original, _digests(original)))
        self._used.add(chosen)
        return chosen

    def give_back(self, ids: Iterable[str]) -> None:
        """Let these be taken again."""
        self._used.difference_update(ids)


def tool_name(original: str, legal: re.Pattern[str], declared: Container[str]) -> str:
    """`original` if it is legal, else a readable stand-in that is none of the `declared` names.

    A legal name always stays, so a call that the target made to a stand-in still names its tool in the next request.
    """
    if legal.fullmatch(original):
        return original
    stem = _ILLEGAL.sub("_", original)[:_STEM_LENGTH] or "tool"
    if not legal.fullmatch(stem):
        stem = f"_{stem}"
    return next(name for digest in _digests(original) if (name := f"{stem}_{digest}") not in declared)
