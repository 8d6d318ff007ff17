"""For a conversation with few tools: the stretches that bear on the request."""

from collections.abc import Container, Sequence
from math import sqrt

from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.exchanges import Exchange, complete
from handoff_service.core.selection.matching import Matches, in_conversation
from handoff_service.core.selection.picks import SelectionReason
from handoff_service.core.selection.sessions import opener_of
from handoff_service.core.thread.items import Kind

_FRESH_ITEMS = 8
_FRESH_SCORE = 0.5
_REMARK_TOKENS = 15
_ESSAY_TOKENS = 200
_DATED_PASSAGES = 5
_DATE_SHARE = 0.05
_MOST_MISSES = 50


def take_passages(
    builder: SelectionBuilder,
    request: str,
    matches: Matches,
    exchanges: Sequence[Exchange],
    unwanted: Container[int],
    share: float,
) -> None:
    """Take the best matches and their neighbours. The newest stretch counts as one, in case the request is vague.

    A user's message brings its reply, except between named people, where that is no answer but the other's turn.
    """
    metas, why = builder.metas, SelectionReason.MATCHES_REQUEST
    scores = {at: score for at, score in in_conversation(metas, request, matches).items() if at not in unwanted}
    for age, index in enumerate(range(len(metas))[::-1][: 5 * _FRESH_ITEMS]):
        if metas[index].kind in (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE):
            scores[index] = scores.get(index, 0.0) + _FRESH_SCORE * _FRESH_ITEMS / (_FRESH_ITEMS + age)

    def worth(index: int) -> float:
        """A remark of a few words says little for its header, and an essay costs several messages."""
        tokens = metas[index].size.tokens
        return scores[index] * sqrt(tokens / (tokens + _REMARK_TOKENS) / (tokens + _ESSAY_TOKENS))

    ranked = sorted(scores, key=worth, reverse=True)
    floor, misses = max(builder.free - share, 0), 0
    openers = (opener_of(metas, index) for index in ranked[:_DATED_PASSAGES])
    builder.take_each((index for index in openers if index is not None), why, _DATE_SHARE * share)
    by_message = {exchange.asked: exchange for exchange in exchanges}
    for index in ranked:
        if builder.has_whole(index):
            continue
        if builder.is_within(index, builder.free - floor) and not builder.repeats(index) and builder.take(index, why):
            if index in by_message and not (matches.sides or metas[index].features.speaker):
                complete(builder, by_message[index], why=why)
        elif (misses := misses + 1) == _MOST_MISSES:
            return
