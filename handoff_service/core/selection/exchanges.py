"""Exchanges: each message of the user, with the reply that closed the turn. The two are taken together."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.matching import signs_of
from handoff_service.core.selection.picks import SelectionReason
from handoff_service.core.thread.features import Trait
from handoff_service.core.thread.items import Kind

SHORT_OPENING = 26
"""In tokens, as are the next four: about two sentences."""
LONG_OPENING = 50
_QUESTION = 36
_OPTION = 22
_NOT_WORTH_CUTTING = 20
_FRAME_TOKENS = 34
"""Two headers, a gap's line and two messages' wrapping."""
_MOST_MISSES = 20

_BARE_ANSWER_BYTES = 30
_SHORT_ANSWER_BYTES = 80
_CHOICE_CHARS = 160
_CHOICE = re.compile(r"(?<![\w.:/=-])[1-9](?![\w/%-]|[.:]\d)|(?<=[oO]ption )[A-Fa-f]\b", re.ASCII)
_MOST_CHOICES = 3
_ANSWER_WORDS = signs_of("yes yeah yep no nope ok okay sure both option agreed")


class Exchange(NamedTuple):
    """The indices of a user's message, of the last thing said in reply, and of the message that it says "yes" to."""

    asked: int
    reply: int | None
    question: int | None


def exchanges_of(builder: SelectionBuilder) -> list[Exchange]:
    """Oldest first."""
    kinds, metas, said = builder.kinds, builder.metas, Kind.ASSISTANT_MESSAGE
    exchanges = []
    start, asked, question = -1, None, None
    for end in [*builder.asked, len(kinds)]:
        last = end - 1
        while last > start and kinds[last] is not said:
            last -= 1
        reply = last if last > start else None
        if asked is not None:
            exchanges.append(Exchange(asked, reply, question))
        start = asked = end
        question = reply if end < len(kinds) and metas[end].chars <= _CHOICE_CHARS else None
    return exchanges


def question_of(builder: SelectionBuilder, exchange: Exchange) -> int | None:
    """The message without whose end the user's own makes no sense, as with "yes", "do that" or "do 2"."""
    if exchange.question is None:
        return None
    meta = builder.metas[exchange.asked]
    says_yes = meta.chars <= _SHORT_ANSWER_BYTES and meta.features.terms[:1] in _ANSWER_WORDS
    is_answer = says_yes or meta.size.text_bytes <= _BARE_ANSWER_BYTES or _choices(builder, exchange)
    return exchange.question if is_answer else None


def _choices(builder: SelectionBuilder, exchange: Exchange) -> str:
    """The numbers or letters by which the user's message names entries of a list in the message before it."""
    if exchange.question is None or not builder.metas[exchange.question].features.traits & Trait.OPTIONS:
        return ""
    named = _CHOICE.findall(builder.metas[exchange.asked].features.subject)
    return "".join(dict.fromkeys(named))[:_MOST_CHOICES].upper()


def least_share(builder: SelectionBuilder, exchange: Exchange) -> float:
    """About what the exchange still costs, with no more than the opening of its reply."""
    if builder.shows(exchange.asked):
        tokens = 0
    else:
        tokens = builder.metas[exchange.asked].size.tokens + _FRAME_TOKENS
        tokens += (
            0 if question_of(builder, exchange) is None else _QUESTION + _OPTION * len(_choices(builder, exchange))
        )
    if exchange.reply is not None and not builder.shows(exchange.reply):
        tokens += min(builder.metas[exchange.reply].size.tokens, SHORT_OPENING)
    return builder.share_of_tokens(tokens)


def take_exchanges(builder: SelectionBuilder, exchanges: Iterable[Exchange], share: float) -> None:
    """Take each user's message whole, with the opening of its reply, while that stays within `share`."""
    floor, misses = max(builder.free - share, 0), 0
    for exchange in exchanges:
        if builder.free - least_share(builder, exchange) < floor:
            misses += 1
            if misses == _MOST_MISSES:
                return
        elif builder.take(exchange.asked, SelectionReason.USER_MESSAGE):
            complete(builder, exchange)


def take_whole(builder: SelectionBuilder, exchanges: Sequence[Exchange], why: SelectionReason, share: float) -> None:
    """Take each reply whole, with the message that it answers, while that stays within `share`."""
    floor, misses = max(builder.free - share, 0), 0
    for exchange in exchanges:
        asked, reply, _ = exchange
        wanted = [index for index in (asked, reply) if index is not None and not builder.has_whole(index)]
        if builder.free - sum(map(builder.rough_share, wanted)) < floor:
            misses += 1
            if misses == _MOST_MISSES:
                return
        elif builder.take(asked, SelectionReason.USER_MESSAGE):
            if reply is not None and not builder.repeats(reply):
                builder.take(reply, why)
            complete(builder, exchange)


def complete(
    builder: SelectionBuilder,
    exchange: Exchange,
    opening: int = SHORT_OPENING,
    why: SelectionReason = SelectionReason.CLOSING_REPLY,
) -> None:
    """Add to a user's message how its turn ended, and the question that it answers."""
    if exchange.reply is not None:
        show_part(builder, exchange.reply, why, opening)
    if (question := question_of(builder, exchange)) is not None:
        options = _choices(builder, exchange)
        show_part(builder, question, why, SHORT_OPENING, _QUESTION + _OPTION * len(options), options)


def show_part(
    builder: SelectionBuilder, index: int, why: SelectionReason, head: int, tail: int = 0, options: str = ""
) -> bool:
    """Show the opening of a message, or all of it if that is hardly longer."""
    held = builder.picks.get(index)
    ending = max(tail, _QUESTION + _OPTION * len(held.options) if held and held.tail else 0)
    if builder.metas[index].size.tokens <= head + ending + _NOT_WORTH_CUTTING:
        return builder.take(index, why)
    return builder.take_opening(index, why, head, tail, options)
