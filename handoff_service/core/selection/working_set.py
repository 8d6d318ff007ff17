"""The names that the work is about, and the cheapest items that show them.

A name is an identifier, a file name or a hash. The next turn mostly writes the names that recent turns wrote.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from handoff_service.core.selection.anchors import last_of
from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.matching import FILLER
from handoff_service.core.selection.picks import Form, SelectionReason
from handoff_service.core.thread.features import NAME_WORDS, terms_by_word
from handoff_service.core.thread.items import TOOL_KINDS, Kind
from handoff_service.core.thread.meta import ItemMeta

_HALF_AGE = 5
_FADING = 0.3
_MATCH_BOOST = 6.0
_CHANGED, _READ = 0.6, 0.03
"""The weight of a name in a change and in a call or a tool's output. One that is said in a message weighs 1."""
_SATURATION = 0.5
_ASKED, _ANSWERED = 5.0, 1.5
"""Each word of a name multiplies its weight by these if the request, or the last answer, holds it."""
_STALE_WORTH = 0.4
_OVERFILL = 1.6
_CHARS_PER_TOKEN = 3.6
_HEADER_TOKENS = 25
"""More than a header takes, since many scraps are harder to read than a few whole items."""
_CRUMBS = 0.005


class _Offer(NamedTuple):
    """A candidate item, at index `at`, and the identifiers and file names that sending it would show.

    `cost` is a share of the room, and `rate` turns the weight of `names` into worth per cost.
    """

    at: int
    names: str
    cost: float
    rate: float


def take_working_set(
    builder: SelectionBuilder,
    candidates: Sequence[int],
    request: str,
    matches: Mapping[int, float],
    stale: Container[int],
) -> None:
    """Cover as much weight of names as the room allows.

    Taking the best buy again and again favours scraps whose names a larger item then shows anyway. So this chooses
    more than fits, drops what adds least to the rest, and only then takes them.
    """
    metas = builder.metas
    unseen = _focused(_name_weights(metas, candidates, matches), metas, candidates, request)
    shown = [pick.meta.features.names for pick in builder.picks.values() if pick.form is Form.WHOLE]
    _cross_off(unseen, "".join(shown))
    offers = _offers(builder, candidates, stale)
    queue = sorted((-worth, offer) for offer in offers if (worth := _worth(offer, unseen)))

    chosen, left, uncovered = [], builder.free * _OVERFILL, unseen.copy()
    for offer in _best_buys(queue.copy(), uncovered):
        if offer.cost <= left:
            chosen.append(offer)
            _cross_off(uncovered, offer.names)
            left -= offer.cost
        if left < _CRUMBS:
            break
    for offer in _pruned(chosen, unseen, builder.free):
        _buy(builder, offer, unseen)
    for offer in _best_buys(queue, unseen):
        if builder.free < _CRUMBS:
            break
        if offer.cost <= builder.free:
            _buy(builder, offer, unseen)


def _name_weights(
    metas: Sequence[ItemMeta], candidates: Sequence[int], matches: Mapping[int, float]
) -> dict[str, float]:
    """Each item gives its names a weight that fades with age, and grows as the item matches the request."""
    best = max(matches.values(), default=0.0) or 1.0
    weights: dict[str, float] = defaultdict(float)
    for index in candidates:
        meta, match = metas[index], matches.get(index, 0.0) / best
        freshness = (_HALF_AGE / (_HALF_AGE + len(metas) - 1 - index)) ** _FADING
        heat = freshness * (1 + _MATCH_BOOST * match)
        if meta.kind in TOOL_KINDS:
            heat *= _CHANGED if meta.kind is Kind.FILE_CHANGE else _READ
        for name in meta.features.names:
            weights[name] += heat
    return weights


def _focused(
    weights: Mapping[str, float], metas: Sequence[ItemMeta], candidates: Sequence[int], request: str
) -> dict[str, float]:
    """People ask about "the retry limit", and mean `maxRetryLimit`. A bare "yes" means the last answer's subject."""
    answer = last_of(metas, Kind.ASSISTANT_MESSAGE)
    boosts = dict.fromkeys(set("" if answer is None else metas[answer].features.terms) - FILLER, _ANSWERED)
    for term in set("".join(terms_by_word(request))) - FILLER:
        boosts[term] = boosts.get(term, 1.0) * _ASKED
    all_features = [metas[index].features for index in candidates]
    words = "".join([features.name_words for features in all_features])
    places = dict(zip("".join([features.names for features in all_features]), count(1, NAME_WORDS + 1)))
    focused = {name: weight**_SATURATION for name, weight in weights.items()}
    for name, at in places.items():
        for word in words[at : at + NAME_WORDS]:
            if word in boosts:
                focused[name] *= boosts[word]
    return focused


def _offers(builder: SelectionBuilder, candidates: Sequence[int], stale: Container[int]) -> Iterator[_Offer]:
    """A user's message is never offered, since it is only taken with its reply.

    Costs are told from lengths, which spares tokenising the items that are not taken.
    """
    free, per_token = builder.free, builder.share_of_tokens(1)
    for index in candidates:
        meta = builder.metas[index]
        names, cost = meta.features.names, (meta.chars / _CHARS_PER_TOKEN + _HEADER_TOKENS) * per_token
        if names and cost <= free and meta.kind is not Kind.USER_MESSAGE and not builder.has_whole(index):
            yield _Offer(index, names, cost, (_STALE_WORTH if index in stale else 1.0) / cost)


def _best_buys(queue: list[tuple[float, _Offer]], unseen: Mapping[str, float]) -> Iterator[_Offer]:
    """Takes offers off the heap, best first, while the caller crosses names off. Worth only ever falls."""
    while queue:
        offer = heappop(queue)[1]
        worth = _worth(offer, unseen)
        if queue and 0 < worth < -queue[0][0]:
            heappush(queue, (-worth, offer))
        elif worth:
            yield offer


def _pruned(chosen: Sequence[_Offer], weights: Mapping[str, float], room: float) -> list[_Offer]:
    """Drops the offer whose own names, which no other shows, are worth least, until the rest fit."""
    shown = Counter("".join(offer.names for offer in chosen))
    own = {name: weights[name] if times == 1 else 0.0 for name, times in shown.items()}
    queue = sorted((_worth(offer, own), offer) for offer in chosen)
    excess = sum(offer.cost for offer in chosen) - room
    while queue and excess > 0:
        offer = heappop(queue)[1]
        if queue and (worth := _worth(offer, own)) > queue[0][0]:
            heappush(queue, (worth, offer))
            continue
        excess -= offer.cost
        shown.subtract(offer.names)
        own.update((name, weights[name]) for name in offer.names if shown[name] == 1)
    return [offer for _, offer in sorted(queue, reverse=True)]


def _worth(offer: _Offer, weights: Mapping[str, float]) -> float:
    return offer.rate * sum(map(weights.__getitem__, offer.names))


def _buy(builder: SelectionBuilder, offer: _Offer, unseen: dict[str, float]) -> None:
    why = (
        SelectionReason.FILE_TOUCHED
        if builder.metas[offer.at].kind is Kind.FILE_CHANGE
        else SelectionReason.WORKING_SET
    )
    if builder.take(offer.at, why):
        _cross_off(unseen, offer.names)


def _cross_off(unseen: dict[str, float], names: str) -> None:
    unseen.update(dict.fromkeys(names, 0.0))
