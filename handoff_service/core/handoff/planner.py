"""A handoff in two pure steps: plan from entries, then compose from the few items that the plan names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.budget.formula import Bound, Budget, FixedParts, too_small
from handoff_service.core.errors import invalid
from handoff_service.core.request.conversation import Conversation, Message, Renderer, Step, ToolUses
from handoff_service.core.request.layout import END_OF_HISTORY, MARKERS, PREVIEW, ExtraBlock, Layout, head_and_tail
from handoff_service.core.request.note import CARRY_ON, MOST_LISTED, Coverage, bare_note, coverage_note
from handoff_service.core.selection import Policy, select
from handoff_service.core.selection.builder import Form, Pick, SelectionReason
from handoff_service.core.thread.items import Item, Kind, Role
from handoff_service.core.thread.meta import ItemMeta, Range, ranges_of
from handoff_service.core.thread.projection import reference, span

_LIST_SHARE = 1 / 8
_SUMMARY_SHARE = 1 / 4
_ASIDE_FRAME = (16, 100)
_STAND_IN = Message(Role.USER, "next")
"""Takes the new turn's place when the history is priced, so that its wrapping is counted and its text is not."""


@dataclass(frozen=True, slots=True)
class HandoffInput:
    """Everything that decides a handoff. `metas` are the items that the target has not seen, in order."""

    metas: Sequence[ItemMeta]
    current: FixedParts
    budget: Budget
    coverage: Coverage
    counter: TokenCounter
    render: Renderer
    policy: Policy = Policy.RELEVANT
    native_tools: bool = False
    notes: ExtraBlock | None = None
    summaries: Sequence[ExtraBlock] = ()
    private_items: int = 0

    @property
    def has_new_turn(self) -> bool:
        return bool(self.current.user_text or self.current.attachments)


@dataclass(frozen=True, slots=True)
class HandoffPlan:
    """Picks and asides, each most important first."""

    picks: Sequence[Pick] = ()
    blocks: Sequence[ExtraBlock] = ()

    @property
    def positions(self) -> list[int]:
        """The items whose text `compose` needs."""
        return sorted(pick.meta.position for pick in self.picks if pick.form is not Form.POINTER)


@dataclass(frozen=True, slots=True)
class RenderedHandoff:
    """`picks` are in thread order, and `history` is the request without the new turn."""

    payload: dict[str, Any]
    not_carried: tuple[str, ...]
    warnings: tuple[str, ...]
    history: tuple[Step, ...]
    picks: Sequence[Pick]
    omitted: Sequence[Range]
    budget: Budget


def plan(inputs: HandoffInput) -> HandoffPlan:
    room = inputs.budget.room
    if inputs.metas:
        bare = Layout({}, (), inputs.counter, native_tools=False)
        frame = [_note(inputs, MARKERS[0], set()), Message(Role.ASSISTANT, bare.line(END_OF_HISTORY))]
        room = room.minus(_price(inputs, frame))
    blocks = []
    if inputs.notes and (cost := block_cost(inputs.notes, inputs.counter)).within(room):
        blocks.append(inputs.notes)
        room = room.minus(cost)
    for summary in _summaries(inputs, room):
        blocks.append(summary)
        room = room.minus(block_cost(summary, inputs.counter))
    request = inputs.current.user_text
    picks = select(
        inputs.metas, room, inputs.counter, policy=inputs.policy, request=request, native_tools=inputs.native_tools
    )
    return HandoffPlan(picks, blocks)


def compose(inputs: HandoffInput, chosen: HandoffPlan, items: Mapping[int, Item]) -> RenderedHandoff:
    """Render the plan and count the result. While that is over a cap, the least important picks go."""
    current, budget = inputs.current, inputs.budget
    if not inputs.metas and not inputs.has_new_turn and not inputs.coverage.delta:
        raise invalid("there is nothing to send: the thread has no messages, so give user_text")
    if budget.native + budget.current + budget.max_output_tokens > budget.window:
        raise too_small(budget, 1)
    pointed = (pick.meta.features.subject for pick in chosen.picks if pick.form is Form.POINTER)
    others = [current.user_text, *(block.text for block in chosen.blocks), *pointed]
    others += (attachment.plain_text for attachment in current.attachments)
    layout = Layout(items, others, inputs.counter, inputs.native_tools)
    picks, blocks = list(chosen.picks), list(chosen.blocks)
    while True:
        history = _history(inputs, layout, picks, blocks)
        cost = _price(inputs, history) if history else Cost(0, 0)
        if cost.within(budget.room):
            break
        if picks:
            _shed(picks, cost.minus(budget.room))
        elif blocks:
            blocks.pop()
        else:
            raise too_small(budget, cost.tokens)

    whole = {pick.meta.position for pick in picks if pick.form is Form.WHOLE}
    omitted = ranges_of(inputs.metas, lambda position: position not in whole)
    bytes_bound = omitted and cost.bytes * budget.tokens > cost.tokens * budget.byte_cap
    budget = replace(
        budget, used_tokens=cost.tokens, used_bytes=cost.bytes, bound=Bound.BYTE_CAP if bytes_bound else budget.bound
    )
    steps = _ended(inputs, history, Message(Role.USER, current.user_text, current.attachments))
    request = inputs.render(Conversation(steps, current.system, current.tools))
    left_behind = {
        "reasoning or provider state": inputs.private_items,
        "later system messages as instructions: they are history": sum(
            meta.kind is Kind.SYSTEM_MESSAGE for meta in inputs.metas
        ),
        "attachments of earlier items, named only": sum(len(items[position].attachments) for position in whole),
    }
    not_carried = (*request.not_carried, *(f"{what} ({count})" for what, count in left_behind.items() if count))
    picks.sort(key=lambda pick: pick.meta.position)
    warnings = _warnings(inputs, picks, blocks)
    return RenderedHandoff(request.payload, not_carried, warnings, tuple(history), picks, omitted, budget)


def _summaries(inputs: HandoffInput, room: Cost) -> Iterator[ExtraBlock]:
    """Those of pruned items first, since nothing else tells of them, and then the newest. Where every item fits, only
    the former, in all the room that the items leave.
    """
    if not inputs.summaries:
        return
    tokens, size = (sum(meta.size[n] + extra for meta in inputs.metas) for n, extra in enumerate(_ASIDE_FRAME))
    unneeded = room.minus(inputs.counter.estimate(tokens, size))
    spare = Cost(*map(max, room.share(_SUMMARY_SHARE), unneeded))
    for summary in sorted(inputs.summaries, key=lambda block: (not block.pruned, -block.last)):
        if not summary.pruned and min(unneeded) >= 0:
            return
        sent: ExtraBlock | None = summary
        if not block_cost(summary, inputs.counter).within(spare):
            sent = summary_within(summary, spare, inputs.counter) if summary.pruned else None
        if sent:
            spare = spare.minus(block_cost(sent, inputs.counter))
            yield sent


def summary_within(summary: ExtraBlock, room: Cost, counter: TokenCounter) -> ExtraBlock | None:
    """The start and end of a summary that is too large."""
    part = replace(summary, label=f"{summary.label} ({PREVIEW})", text="\n[…]\n")
    start, end = head_and_tail(summary.text, room.minus(block_cost(part, counter)), counter)
    return replace(part, text=f"{start}{part.text}{end}") if start else None


def _warnings(inputs: HandoffInput, picks: Sequence[Pick], blocks: Sequence[ExtraBlock]) -> tuple[str, ...]:
    """Of the two losses that a target can least do without."""
    cut = [
        f"the user's last message, {reference(pick.meta.position)},"
        for pick in picks
        if pick.form is Form.PREVIEW and pick.why is SelectionReason.LAST_USER_MESSAGE
    ]
    cut += [
        f"the summary of pruned items {span(block.first, block.last)}"
        for block in inputs.summaries
        if block.pruned and block not in blocks
    ]
    return tuple(f"{what} does not fit whole in a budget of {inputs.budget.tokens:,} tokens" for what in cut)


def _history(inputs: HandoffInput, layout: Layout, picks: Sequence[Pick], blocks: Sequence[ExtraBlock]) -> list[Step]:
    whole = {pick.meta.position for pick in picks if pick.form is Form.WHOLE}
    steps: list[Step] = [_note(inputs, layout.marker, whole)] if inputs.metas else []
    if blocks and not steps:
        steps.append(Message(Role.USER, bare_note(inputs.coverage, layout.marker)))
    for block in sorted(blocks, key=lambda block: block.last):
        covered = [meta.position for meta in inputs.metas if block.first <= meta.position <= block.last]
        if block.pruned or not (covered and whole.issuperset(covered)):
            steps.append(layout.block(block))
    steps += layout.steps(inputs.metas, picks)
    if steps and (inputs.has_new_turn or not isinstance(steps[-1], ToolUses)):
        steps.append(Message(Role.ASSISTANT, layout.line(END_OF_HISTORY)))
    return steps


def _ended(inputs: HandoffInput, history: Sequence[Step], new_turn: Message) -> tuple[Step, ...]:
    """The history and what follows it: the new turn, nothing after native results, or a request to carry on."""
    if inputs.has_new_turn:
        return (*history, new_turn)
    if history and isinstance(history[-1], ToolUses):
        return tuple(history)
    return (*history, Message(Role.USER, CARRY_ON))


def _price(inputs: HandoffInput, history: Sequence[Step]) -> Cost:
    return inputs.counter.payload(inputs.render(Conversation(_ended(inputs, history, _STAND_IN))).payload)


def _note(inputs: HandoffInput, marker: str, whole: set[int]) -> Message:
    metas = inputs.metas
    covered = Range(metas[0].position, metas[-1].position, len(metas))
    listed: list[int] = []
    if inputs.policy is Policy.RECENT:
        listed = list(islice((e.position for e in reversed(metas) if e.position not in whole), MOST_LISTED))
    each = inputs.counter.text(f", #{covered.last}" * (2 if inputs.coverage.never_given else 1))
    most = min(MOST_LISTED, int(inputs.budget.tokens * _LIST_SHARE) // each)
    return Message(Role.USER, coverage_note(inputs.coverage, marker, covered, len(whole), listed, most))


def block_cost(block: ExtraBlock, counter: TokenCounter) -> Cost:
    return counter.cost(f"{block.label}\n{block.text}").plus(counter.estimate(*_ASIDE_FRAME))


def _shed(picks: list[Pick], excess: Cost) -> None:
    while picks and (excess.tokens > 0 or excess.bytes > 0):
        excess = excess.minus(picks.pop().cost)
