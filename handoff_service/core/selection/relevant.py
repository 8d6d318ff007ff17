"""The `relevant` policy: what the target needs in order to carry on, one need after another.

Shares are of the whole room. What a step leaves unspent goes to the steps after it.
"""

from collections.abc import Container, Sequence
from heapq import nlargest
from itertools import accumulate, filterfalse, islice
from math import sqrt

from handoff_service.core.selection.anchors import preview
from handoff_service.core.selection.builder import SelectionBuilder, SelectionReason
from handoff_service.core.selection.matching import in_conversation, match
from handoff_service.core.selection.outcomes import superseded, unresolved_errors
from handoff_service.core.selection.sessions import opener_of
from handoff_service.core.selection.working_set import take_working_set
from handoff_service.core.thread.items import TOOL_KINDS, Kind
from handoff_service.core.thread.meta import ItemMeta

_LATEST_ITEMS = 6
_LATEST_ITEM_SHARE = 1 / 15
_LATEST_SHARE = 0.15
_STANDING_SHARE = 0.25
_RULE_SHARE = 0.05
_USER_SHARE = 0.22
_ALL_USERS_SHARE = 0.5
_ERRORS = 2
_ERROR_SHARE = 0.05
_BEST_MATCHES = 3
_STRONG_MATCH = 0.7
_MATCH_SHARE = 0.05
_QUESTION_SHARE = 0.03
_SHORT_REPLY_BYTES = 30
_LAST_SHARE = 1 / 15

_FRESH_ITEMS = 8
_FRESH_SCORE = 0.5
_REMARK_TOKENS = 15
_ESSAY_TOKENS = 200
_DATED_PASSAGES = 5
_DATE_SHARE = 0.05

_FEWEST_CANDIDATES = 400
_TOKENS_PER_CANDIDATE = 24
_REQUEST_END_CHARS = 2_000


def take_relevant(builder: SelectionBuilder, request: str) -> None:
    """Only the newest items, the user's messages and the best matches are weighed, however long the thread is."""
    metas = builder.metas
    reach = max(_FEWEST_CANDIDATES, builder.room.tokens // _TOKENS_PER_CANDIDATE)
    window = range(len(metas))[::-1][:reach]
    kinds = [meta.kind for meta in reversed(metas)]
    user = Kind.USER_MESSAGE
    asked = [len(metas) - age for age, kind in enumerate(kinds, 1) if kind is user]
    talk = _talk_share([metas[index] for index in window])
    if len(request) > 2 * _REQUEST_END_CHARS:
        request = f"{request[:_REQUEST_END_CHARS]} {request[-_REQUEST_END_CHARS:]}"
    elif asked and not request:
        request = metas[asked[0]].features.subject
    matches = match(metas, request, reach // 2 if talk else reach // 5)
    direct = matches.scores
    candidates = sorted({*window, *direct}, reverse=True)
    stale = superseded(metas, candidates)

    latest = (index for index in window if builder.is_within(index, _LATEST_ITEM_SHARE))
    builder.take_each(islice(latest, _LATEST_ITEMS), SelectionReason.RECENT, _LATEST_SHARE)
    for kind, why in ((Kind.PLAN, SelectionReason.LIVE_PLAN), (Kind.SUMMARY, SelectionReason.SUMMARY)):
        if kind in kinds:
            _take_or_preview(builder, len(metas) - 1 - kinds.index(kind), why)
    _take_user_messages(builder, asked, talk)
    builder.take_each(islice(unresolved_errors(metas, window), _ERRORS), SelectionReason.UNRESOLVED_ERROR, _ERROR_SHARE)
    strong = (index for index, score in direct.items() if score >= _STRONG_MATCH and index not in stale)
    builder.take_each(
        nlargest(_BEST_MATCHES, strong, key=direct.__getitem__), SelectionReason.MATCHES_REQUEST, _MATCH_SHARE
    )
    _point_to_questions(builder, asked)
    if talk:
        nearby = in_conversation(metas, request, matches)
        _take_passages(builder, {index: score for index, score in nearby.items() if index not in stale}, talk)
    take_working_set(builder, candidates, request, direct, stale)
    _fill_up(builder, window, stale)


def _talk_share(metas: Sequence[ItemMeta]) -> float:
    """From 1 for plain conversation down to 0, where half of the text or more is tool activity."""
    tools = sum(meta.chars for meta in metas if meta.kind in TOOL_KINDS)
    return max(1 - 2 * tools / max(sum(meta.chars for meta in metas), 1), 0.0)


def _take_or_preview(builder: SelectionBuilder, index: int, why: SelectionReason) -> None:
    if not (builder.is_within(index, _STANDING_SHARE) and builder.take(index, why)):
        preview(builder, index, why)


def _take_user_messages(builder: SelectionBuilder, asked: Sequence[int], talk: float) -> None:
    """Those that set rules, then the others, shortest first.

    In a conversation they may be half of all that was said. If they cannot all be kept there, matching decides.
    """
    metas = builder.metas
    builder.take_each(
        (index for index in asked if metas[index].features.sets_rule), SelectionReason.USER_MESSAGE, _RULE_SHARE
    )
    totals = accumulate(map(builder.share_alone, filterfalse(builder.shows, asked)))
    all_fit = talk and all(total <= _ALL_USERS_SHARE for total in totals)
    share = _ALL_USERS_SHARE if all_fit else _USER_SHARE * (1 - talk)
    builder.take_each(sorted(asked, key=lambda index: metas[index].chars), SelectionReason.USER_MESSAGE, share)


def _point_to_questions(builder: SelectionBuilder, asked: Sequence[int]) -> None:
    """A kept "yes" means nothing without the end of the message that it answers."""
    metas, floor = builder.metas, builder.free - _QUESTION_SHARE
    for index in filter(builder.shows, asked):
        if builder.free < floor:
            return
        is_short = metas[index].size.text_bytes <= _SHORT_REPLY_BYTES
        if is_short and index and metas[index - 1].kind is Kind.ASSISTANT_MESSAGE:
            builder.point(index - 1, SelectionReason.USER_MESSAGE)


def _take_passages(builder: SelectionBuilder, scores: dict[int, float], share: float) -> None:
    """The stretches of conversation that bear on the request. The newest counts as one, in case it has no subject."""
    metas = builder.metas
    for age, index in enumerate(range(len(metas))[::-1][: 5 * _FRESH_ITEMS]):
        if metas[index].kind in (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE):
            scores[index] = scores.get(index, 0.0) + _FRESH_SCORE * _FRESH_ITEMS / (_FRESH_ITEMS + age)

    def worth(index: int) -> float:
        """A remark of a few words says little for its header, and an essay costs several messages."""
        tokens = metas[index].size.tokens
        return scores[index] * sqrt(tokens / (tokens + _REMARK_TOKENS) / (tokens + _ESSAY_TOKENS))

    ranked = sorted(scores, key=worth, reverse=True)
    openers = (opener_of(metas, index) for index in ranked[:_DATED_PASSAGES])
    builder.take_each(
        (index for index in openers if index is not None), SelectionReason.MATCHES_REQUEST, _DATE_SHARE * share
    )
    builder.take_each(ranked, SelectionReason.MATCHES_REQUEST, share)


def _fill_up(builder: SelectionBuilder, window: range, stale: Container[int]) -> None:
    """Newest first. The last of the room only extends what is shown, since what would fit there alone is a scrap."""
    for index in range(len(builder.metas))[::-1]:
        if builder.free < _LAST_SHARE:
            break
        if index not in stale and builder.metas[index].chars <= builder.left.bytes:
            builder.take(index, SelectionReason.RECENT)
    beside = (
        index for index in window if index not in stale and (builder.shows(index + 1) or builder.shows(index - 1))
    )
    builder.take_each(beside, SelectionReason.RECENT, _LAST_SHARE)
