"""How much each item bears on the request: the rare terms that they share, and those of the items around it."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import accumulate
from math import log, sqrt
from typing import NamedTuple

from handoff_service.core.selection.sessions import over_sessions
from handoff_service.core.thread.features import has_date, terms_by_word
from handoff_service.core.thread.items import Kind
from handoff_service.core.thread.meta import ItemMeta

_MOST_TERMS = 64
_HITS_FOLLOWED = 4_000
"""For all terms together. A term that uses up its part is a common one, and only its newest hits count."""
_BLOCK = 512

_RARITY_POWER = 1.5
_TYPICAL_TERMS = 60
_LENGTH_WEIGHT = 0.3
_ECHO = {0: 1.0, 1: 0.5, -1: 0.3, 2: 0.35, -2: 0.25, 3: 0.12, -3: 0.1, 4: 0.12, -4: 0.1, 5: 0.06, -5: 0.06, 6: 0.06}
"""The share of a hit that goes to the items around it. An answer seldom repeats the words of its question."""
_NAMED_SPEAKER = 2.2
_FEWEST_MENTIONS = 8
_LOPSIDED = 0.9
_NO_NAME = re.compile(r"\b[a-z0-9]\w*", re.ASCII)
_OTHER_SIDE = {Kind.USER_MESSAGE: Kind.ASSISTANT_MESSAGE, Kind.ASSISTANT_MESSAGE: Kind.USER_MESSAGE}


def signs_of(words: str) -> frozenset[str]:
    """The terms that any of `words` gives."""
    return frozenset("".join(terms_by_word(words)))


FILLER = signs_of(
    "a an the and or but if so of to in on at by for with from as about into than then this that these those "
    "it its i me my we us our you your he him his she her they them their is are was were be been am do does "
    "did done have has had can could will would should may might not no yes ok okay yeah please just also "
    "what which who when where why how there here any some all s t d m ll re ve let now go ahead continue "
    "的 了 是 我 你 他 她 们 吗 呢 吧 在 有 和 这 那 什 么 什么 怎么 我们 "
    "の は が を に で と も か た て し い な す ま っ ん だ です ます ました でした すか たか って"
)


class Matches(NamedTuple):
    """How much each item bears on the user's request, as a score by the item's index.

    One term that no other item holds scores about 1. `sides` are the kinds of message whose writer the request seems to
    name.
    """

    scores: dict[int, float]
    sides: set[Kind]


def match(metas: Sequence[ItemMeta], request: str, most: int) -> Matches:
    """The `most` best items. An item that is left out has little to do with the request."""
    wanted = _weighted_terms(request)
    proper = "".join(terms_by_word(_NO_NAME.sub("", request)))
    hits: dict[int, float] = defaultdict(float)
    sides = set()
    for term, holders, spread in _holders(metas, list(wanted), max(_HITS_FOLLOWED, 4 * most)):
        if term in proper and (side := _side_addressed(metas, holders)):
            sides.add(side)
        weight = wanted[term] * (log(spread) / -log(len(metas) + 1)) ** _RARITY_POWER
        for index in holders:
            hits[index] += weight
    scores = {}
    for index in nlargest(most, hits, key=hits.__getitem__):
        length = len(metas[index].features.terms) / _TYPICAL_TERMS
        scores[index] = hits[index] / (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * sqrt(length))
    return Matches(scores, sides)


def in_conversation(metas: Sequence[ItemMeta], request: str, matches: Matches) -> dict[int, float]:
    """The scores spread to neighbours and dated sessions, and raised for the speaker whom the request names."""
    echoes: dict[int, float] = defaultdict(float)
    for index, score in matches.scores.items():
        for step, share in _ECHO.items():
            echoes[index + step] += score * share
    if has_date(request):
        for index, score in over_sessions(metas, matches.scores).items():
            echoes[index] += score
    scores = {}
    for index, score in echoes.items():
        if 0 <= index < len(metas):
            speaker = metas[index].features.speaker
            is_named = speaker in request if speaker else metas[index].kind in matches.sides
            scores[index] = score * _NAMED_SPEAKER if is_named else score
    return scores


def _side_addressed(metas: Sequence[ItemMeta], holders: Sequence[int]) -> Kind | None:
    """A proper name that one side keeps saying, and the other does not, is taken for the name of that other side."""
    if len(holders) < _FEWEST_MENTIONS:
        return None
    kind, times = Counter(metas[index].kind for index in holders).most_common(1)[0]
    return _OTHER_SIDE.get(kind) if times >= _LOPSIDED * len(holders) else None


def _weighted_terms(request: str) -> dict[str, float]:
    """A long name has many terms, and must not outvote the other words."""
    weights: dict[str, float] = {}
    for signs in sorted(terms_by_word(request), key=len, reverse=True):
        for sign in signs:
            if sign not in FILLER:
                weights[sign] = 1 / sqrt(min(len(signs), 4))
    return dict(list(weights.items())[:_MOST_TERMS])


def _holders(metas: Sequence[ItemMeta], terms: list[str], hits: int) -> Iterator[tuple[str, list[int], float]]:
    """Each term, the newest items that hold it, and the share of items that do."""
    most = hits // max(len(terms), 1)
    found: dict[str, list[int]] = {term: [] for term in terms}
    for end in range(len(metas), 0, -_BLOCK):
        if not (terms := [term for term in terms if len(found[term]) < most]):
            break
        block = [meta.features.terms for meta in reversed(metas[max(end - _BLOCK, 0) : end])]
        find, ends = "".join(block).find, list(accumulate(map(len, block)))
        for term in terms:
            holders, at = found[term], find(term)
            while at >= 0 and len(holders) < most:
                back = bisect_right(ends, at)
                holders.append(end - 1 - back)
                at = find(term, ends[back])
    for term, holders in found.items():
        if holders:
            searched = len(metas) - holders[-1] if len(holders) == most else len(metas)
            yield term, holders, len(holders) / (searched + 1)
