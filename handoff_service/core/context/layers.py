"""Choosing a cut: the lowest layer whose tail and summaries fit well under the trigger.

A cut goes to half the trigger or less. If what is never cut takes about that much already, it goes halfway from there
to the trigger. A reply whose calls alone are too large is previewed, and so, with a warning, is a user message that is
too large and has been answered already. A summary that arrives between two cuts waits for the next.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from handoff_service.core.budget.counter import Cost
from handoff_service.core.context.bounds import OutputCaps
from handoff_service.core.context.continuation import is_follow_up
from handoff_service.core.context.head import CompactedHead, head_frame, whole_in_head
from handoff_service.core.context.inputs import ContextInput
from handoff_service.core.context.outputs import POINTERS
from handoff_service.core.context.point import LAST_LAYER, CompactionPoint
from handoff_service.core.context.render import price, render_context, replies
from handoff_service.core.request.blocks import block_cost, summary_within
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.selection import Policy, select
from handoff_service.core.selection.picks import Form, Pick, Selection, SelectionReason
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.meta import ItemMeta


class _Layer(NamedTuple):
    """How hard one layer cuts: the tail's fewest replies, how many keep their output, and the share of room used."""

    replies: int
    with_output: int | None
    fill: float


_LAYERS = {1: _Layer(4, None, 0.75), 2: _Layer(4, 2, 0.75), 3: _Layer(2, 1, 0.6), 4: _Layer(1, 1, 0.4)}

_TAIL_SHARE = 0.6
"""Of what the summaries leave. The rest is for older items, chosen as a handoff chooses them."""

_FEWER_SUMMARIES_SHARE = 0.7
_LEAST_ROOM_SHARE = 1 / 16
_BYTES_PER_TOKEN = 8


@dataclass(frozen=True, slots=True)
class CompactionPlan:
    """A cut that still lacks its head, and the size that the two must come within."""

    cut: CompactionPoint
    head: CompactedHead
    goal: int


def weighed_positions(inputs: ContextInput) -> list[int]:
    """The items whose text `plan_cut` needs."""
    return [meta.position for group in (*_reach(inputs), _requests(inputs)) for meta in group]


def plan_cut(inputs: ContextInput, items: Mapping[int, Item], least_layer: int) -> CompactionPlan:
    bounds = inputs.bounds
    least_room = max(0, int(min(bounds.limit, bounds.ceiling or bounds.limit) * _LEAST_ROOM_SHARE))
    bare = render_context(
        inputs, CompactionPoint(tail_position=inputs.last_position + 1), {}, {}
    ).estimate + head_frame(inputs)
    pins: dict[int, Pick] = {}
    for meta in _requests(inputs):
        cost = whole_in_head(inputs, items[meta.position])
        if bare + cost + (least_room if pins or inputs.turn else 0) <= bounds.limit:
            pins[meta.position] = Pick(meta, Form.WHOLE, SelectionReason.USER_MESSAGE, Cost(cost, 0))
            bare += cost
    attached = next((meta.position for meta in _current_request(inputs) if meta.position in pins), 0)
    cost = _attachment_tokens(inputs, items[attached]) if attached else 0
    if cost and bare + cost + least_room <= bounds.trigger:
        pins[attached] = pins[attached]._replace(cost=pins[attached].cost.plus(Cost(cost, 0)))
        bare += cost
    else:
        attached = 0
    room = bounds.half_trigger - bare
    if room < least_room:  # what is never cut takes half already, so go halfway from there
        room = max((bounds.trigger - bare) // 2, min(least_room, bounds.limit - bare), 0)

    reach = _reach(inputs)

    @cache
    def price_of(age: int, caps: OutputCaps) -> int:
        paid = sum(pins[meta.position].cost.tokens for meta in reach[age] if meta.position in pins)
        return max(0, price(inputs, [items[meta.position] for meta in reach[age]], caps) - paid)

    planner = _Planner(inputs, reach, price_of, inputs.summaries, room)
    cut, kept, left = next(filter(None, map(planner.attempt, range(max(least_layer, 1), LAST_LAYER + 1))))
    older = _older(inputs, items, cut, list(kept.values()), pins, left)
    head = CompactedHead([pick for at, pick in pins.items() if at < cut.tail_position], older, kept, attached)
    return CompactionPlan(cut, head, bare + room)


def _attachment_tokens(inputs: ContextInput, item: Item) -> int:
    media = inputs.target.media
    sendable = (it for it in item.attachments if it.has_content and media.reads(it) and media.limits.takes(it))
    return inputs.counter.attachments(sendable) if media.replay else 0


@dataclass(frozen=True, slots=True)
class _Planner:
    """Tries the layers in turn. `reach` holds the replies that a tail might have, newest first; `price` indexes it."""

    inputs: ContextInput
    reach: Sequence[Sequence[ItemMeta]]
    price: Callable[[int, OutputCaps], int]
    summaries: Mapping[str, ExtraBlock]
    room: int

    def attempt(self, number: int) -> tuple[CompactionPoint, dict[str, ExtraBlock], int] | None:
        """The cut, its summaries and the room left for older items, if this layer fits. The last always does."""
        layer, caps = _LAYERS[number], self.inputs.bounds.caps(number)
        room = int(self.room * layer.fill)
        most = self._current_turn() if number == LAST_LAYER else len(self.reach)
        count, reply_tokens = min(layer.replies, most), 0
        spent = sum(self._price(age, layer, caps) for age in range(count))
        if spent > room and number < LAST_LAYER:
            return None
        if spent > self.room:
            count, reply_tokens, spent = self._squeezed(caps)
            most = count
        kept = self._summaries(number, self.room if number == LAST_LAYER else room, spent, self._start(count))
        if kept is None:
            return None
        room -= sum(block_cost(block, self.inputs.counter).tokens for block in kept.values())

        # The tail may take all of the room if nothing before it would then lack a summary.
        summarised = max((block.last for block in kept.values()), default=0)
        totals = accumulate((self._price(age, layer, caps) for age in range(count, most)), initial=spent)
        for length, total in enumerate(totals, count):
            if total > room:
                break
            joins_up = self._before(length) <= summarised
            if total <= room * _TAIL_SHARE or joins_up:
                count, spent = length, total
            if joins_up and total > room * _TAIL_SHARE:
                break
        start = self._start(count)
        pointers_before = self._start(layer.with_output) if layer.with_output and count > layer.with_output else 0
        cut = CompactionPoint(number, self.inputs.last_position, start, pointers_before, reply_tokens)
        return cut, {key: it for key, it in kept.items() if it.first < start or it.pruned}, room - spent

    def _price(self, age: int, layer: _Layer, caps: OutputCaps) -> int:
        return self.price(age, caps if layer.with_output is None or age < layer.with_output else POINTERS)

    def _squeezed(self, caps: OutputCaps) -> tuple[int, int, int]:
        """The newest reply with less output. If even its calls are too large, it is left to the head's previews."""
        tokens = self.room - self.price(0, POINTERS)
        while tokens > 0 and self.price(0, caps._replace(reply=tokens)) > self.room:
            tokens = tokens * 3 // 4
        return (1, tokens, self.price(0, caps._replace(reply=tokens))) if tokens > 0 else (0, 0, 0)

    def _summaries(self, number: int, room: int, spent: int, start: int) -> dict[str, ExtraBlock] | None:
        """All of those before the tail, or from layer 3 the newest that fit."""
        counter = self.inputs.counter
        wanted = [(key, it) for key, it in self.summaries.items() if it.first < start or it.pruned][::-1]
        left = room - spent if number < 3 else int((room - spent) * _FEWER_SUMMARIES_SHARE)
        totals = accumulate(block_cost(block, counter).tokens for _, block in wanted)
        kept = dict(pair for pair, total in zip(wanted, totals, strict=True) if total <= left)
        if len(kept) == len(wanted) or (kept and number >= 3):
            return kept
        if number < LAST_LAYER:
            return None
        part = summary_within(wanted[0][1], Cost(left, left * _BYTES_PER_TOKEN), counter)
        return {wanted[0][0]: part} if part else {}

    def _current_turn(self) -> int:
        """How many replies go back to the user's last message, with that."""
        asked = (age for age, reply in enumerate(self.reach, 1) if reply[0].kind is Kind.USER_MESSAGE)
        return 0 if self.inputs.turn else next(asked, len(self.reach))

    def _start(self, count: int) -> int:
        """Where a tail of `count` replies starts."""
        if count:
            return self.reach[count - 1][0].position
        return self.inputs.turn.position if self.inputs.turn else self.inputs.last_position + 1

    def _before(self, count: int) -> int:
        """The position of the last item that a tail of `count` replies leaves out, or zero."""
        if count < len(self.reach):
            return self.reach[count][-1].position
        start = self._start(count)
        return next((meta.position for meta in _newest_first(self.inputs) if meta.position < start), 0)


def _newest_first(inputs: ContextInput) -> Iterator[ItemMeta]:
    return (meta for meta in reversed(inputs.metas) if meta.kind not in PRIVATE_KINDS)


def _reach(inputs: ContextInput) -> list[list[ItemMeta]]:
    """The newest replies, newest first: as many as would fill the request, if no result were a pointer."""
    left, cap = inputs.bounds.trigger, inputs.bounds.caps(1).result
    taken: list[ItemMeta] = []
    count = 0
    for meta in _newest_first(inputs):
        if not (taken and meta.reply_id and meta.reply_id == taken[-1].reply_id):
            if left < 0 and count >= _LAYERS[1].replies:
                break
            count += 1
        taken.append(meta)
        left -= min(meta.size.tokens, cap) + 10
    return replies(reversed(taken))[::-1]


def _requests(inputs: ContextInput) -> list[ItemMeta]:
    """The messages that every layer holds if it can: the one being worked on, and then the first."""
    asked = (meta for meta in inputs.metas if meta.kind is Kind.USER_MESSAGE)
    first = () if inputs.checkpoint.steps else islice(asked, 1)
    return list({meta.position: meta for meta in (*_current_request(inputs), *first)}.values())


def _current_request(inputs: ContextInput) -> list[ItemMeta]:
    """The message being worked on, if it is in the history and not the new turn."""
    if inputs.turn and not is_follow_up(inputs.turn.text):
        return []
    asked = (meta for meta in reversed(inputs.metas) if meta.kind is Kind.USER_MESSAGE)
    return list(islice((meta for meta in asked if not is_follow_up(meta.features.subject)), 1))


def _older(
    inputs: ContextInput,
    items: Mapping[int, Item],
    cut: CompactionPoint,
    summaries: Sequence[ExtraBlock],
    pins: Mapping[int, Pick],
    left: int,
) -> Selection:
    """Selection stands in where there is no summary."""
    metas = [meta for meta in _newest_first(inputs) if meta.position < cut.tail_position][::-1]
    for block in summaries:
        metas = [meta for meta in metas if not block.first <= meta.position <= block.last]
    if not metas or left <= 0:
        return Selection()
    left += sum(pins[meta.position].cost.tokens for meta in metas if meta.position in pins)
    current = inputs.turn or next((items[meta.position] for meta in _requests(inputs)), None)
    mid_loop = cut.tail_position > inputs.last_position and not inputs.turn
    request = "" if mid_loop or current is None else current.text
    room = Cost(left, left * _BYTES_PER_TOKEN)
    chosen = select(metas, room, inputs.counter, policy=Policy.RELEVANT, request=request, native_tools=False)
    return replace(chosen, picks=[pick for pick in chosen.picks if pick.meta.position not in pins])
