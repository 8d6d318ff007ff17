"""A chat that runs over many days often gives the date once, at the start of each session."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from handoff_service.core.thread.meta import ItemMeta

_LONGEST_SESSION = 200
_SESSION_ECHO = 0.5


def opener_of(metas: Sequence[ItemMeta], index: int) -> int | None:
    """The dated message that says what "yesterday" means at `index`."""
    return next((at for at in range(index, max(index - _LONGEST_SESSION, -1), -1) if metas[at].features.is_dated), None)


def over_sessions(metas: Sequence[ItemMeta], scores: Mapping[int, float]) -> dict[int, float]:
    """For a request that names a date: a share of each opener's score, for every later message of its session."""
    shares: dict[int, float] = {}
    for index, score in scores.items():
        if metas[index].features.is_dated:
            later = range(index + 1, min(index + _LONGEST_SESSION, len(metas)))
            shares |= dict.fromkeys(takewhile(lambda at: not metas[at].features.is_dated, later), score * _SESSION_ECHO)
    return shares
