"""Rendering a planned handoff as the target's request. It is pure: the caller loads the items."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from handoff_service.core.budget.counter import Cost
from handoff_service.core.budget.formula import Bound, Budget, budget_warnings, too_small
from handoff_service.core.handoff.plan import HandoffInput, HandoffPlan, Slot
from handoff_service.core.handoff.reasoning import own_reasoning, with_reasoning
from handoff_service.core.knowledge.block import notes_hash
from handoff_service.core.request.attachments import refusal_warnings, without_content
from handoff_service.core.request.blocks import record_block
from handoff_service.core.request.conversation import Conversation, Message, Step, ToolUses
from handoff_service.core.request.layout import END_OF_HISTORY, MARKERS, ExtraBlock, Layout
from handoff_service.core.request.note import CARRY_ON, MOST_LISTED, bare_note, coverage_note, marker_changed
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import Form, Pick, Selection, SelectionReason
from handoff_service.core.thread.items import Attachment, Item, Kind, ProviderState, Role
from handoff_service.core.thread.meta import Range, ranges_of
from handoff_service.core.thread.projection import extra_note, reference, span

_LIST_SHARE = 1 / 8
_STAND_IN = Message(Role.USER, "next")
"""Takes the new turn's place when the history is priced, so that its wrapping is counted and its text is not."""


@dataclass(frozen=True, slots=True)
class RenderedHandoff:
    """A handoff as a request, and what went into it.

    `picks` are in thread order, `recorded` are the omitted items that the record of the work names, and `history` is
    the request without the new turn. `marker` starts each of our lines, and `notes` is a hash of the project notes.
    """

    payload: dict[str, Any]
    not_carried: tuple[str, ...]
    warnings: tuple[str, ...]
    history: tuple[Step, ...]
    picks: Sequence[Pick]
    recorded: Sequence[int]
    omitted: Sequence[Range]
    budget: Budget
    marker: str
    notes: str


def render_handoff(inputs: HandoffInput, plan: HandoffPlan, items: Mapping[int, Item]) -> RenderedHandoff:
    """Render the plan and count the result. While that is over a cap, the least important picks go."""
    current, budget, files = inputs.current, plan.budget, plan.attachments
    items = files.applied(items)
    if files.request:  # a text file is only now loaded, to be counted exactly
        budget = inputs.budget_with([*files.charged, *_attachments_at(files.request, items, items)])
    selection, blocks = plan.selection, list(plan.blocks)
    record = record_block(selection.record, items, inputs.coverage.read_tool)
    others = [current.user_text, *(block.text for block in (*blocks, record) if block)]
    others += (attachment.plain_text for attachment in current.attachments)
    picked = {pick.meta.position: items[pick.meta.position] for pick in selection.picks}
    layout = Layout(picked, others, inputs.counter, inputs.target.native_tools, inputs.told_marker)
    inputs.counter.expect(layout.quoted(selection))
    reasoning = own_reasoning(inputs, items, budget.tokens)
    while True:
        history = with_reasoning(_history(inputs, budget, layout, selection, blocks, record), picked, reasoning)
        cost = _price(inputs, history) if history else Cost(0, 0)
        earlier = _attachments_at(files.earlier, items, selection.whole) if files.earlier else ()
        cost = cost.plus(Cost(inputs.counter.attachments(earlier), 0))
        if cost.within(budget.room):
            break
        if selection:
            selection = selection.shed(cost.minus(budget.room))
            if selection.record is not plan.selection.record:
                record = record_block(selection.record, items, inputs.coverage.read_tool)
        elif blocks:
            blocks.pop()
        else:
            raise too_small(budget, cost.tokens)

    whole = selection.whole
    omitted = ranges_of(inputs.metas, lambda position: position not in whole)
    bytes_bound = omitted and cost.bytes * budget.tokens > cost.tokens * budget.byte_cap
    budget = replace(
        budget, used_tokens=cost.tokens, used_bytes=cost.bytes, bound=Bound.BYTE_CAP if bytes_bound else budget.bound
    )
    steps = _ended(inputs, history, Message(Role.USER, current.user_text, files.turn))
    request = inputs.target.render(Conversation(steps, current.system, current.tools))
    left_behind = {
        "reasoning or provider state": inputs.private_items - sum(isinstance(it, ProviderState) for it in history),
        "later system messages as instructions: they are history": sum(
            meta.kind is Kind.SYSTEM_MESSAGE for meta in inputs.metas
        ),
        "attachments of earlier items, named only": sum(
            not it.has_content for position in whole for it in items[position].attachments
        ),
    }
    counted = (f"{what} ({count})" for what, count in left_behind.items() if count)
    picks = sorted(selection.picks, key=lambda pick: pick.meta.position)
    return RenderedHandoff(
        payload=request.payload,
        not_carried=(*inputs.target.not_carried, *request.not_carried, *counted, *_extras(inputs, items, whole)),
        warnings=(
            *budget_warnings(inputs.target.profile.model, inputs.caps, budget),
            *_warnings(inputs, budget, picks, blocks),
            *refusal_warnings(files.refused),
            *request.warnings,
        ),
        history=tuple(history),
        picks=picks,
        recorded=sorted({line.meta.position for line in selection.record.lines} - whole),
        omitted=omitted,
        budget=budget,
        marker=layout.marker if history else "",
        notes=notes_hash(plan.notes) if plan.notes in blocks else "",
    )


def frame_cost(inputs: HandoffInput, budget: Budget) -> Cost:
    """What a handoff costs with no item in it: its opening note and closing line."""
    marker = inputs.told_marker or MARKERS[0]
    return _price(inputs, [_note(inputs, budget, marker, set()), Message(Role.ASSISTANT, f"{marker} {END_OF_HISTORY}")])


def _extras(inputs: HandoffInput, items: Mapping[int, Item], sent: set[int]) -> list[str]:
    """A handoff writes its own messages, so it names the fields that only the recorded ones have."""
    originals = (items[position].original for position in sorted(sent))
    extras = dict.fromkeys(name for it in originals if it for name in it.extras)
    if inputs.target.native_tools and inputs.target.format == "openai-responses":
        extras.pop("namespace", None)
    return [extra_note(name) for name in extras]


def _warnings(
    inputs: HandoffInput, budget: Budget, picks: Sequence[Pick], blocks: Sequence[ExtraBlock]
) -> tuple[str, ...]:
    """Warnings of the two losses that a target can least do without."""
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
    return tuple(f"{what} does not fit whole in a budget of {budget.tokens:,} tokens" for what in cut)


def _history(
    inputs: HandoffInput,
    budget: Budget,
    layout: Layout,
    selection: Selection,
    blocks: Sequence[ExtraBlock],
    record: ExtraBlock | None,
) -> list[Step]:
    whole = selection.whole
    steps: list[Step] = [_note(inputs, budget, layout.marker, whole)] if inputs.metas else []
    if blocks and not steps:
        steps.append(
            Message(
                Role.USER, bare_note(inputs.coverage, layout.marker) + marker_changed(inputs.told_marker, layout.marker)
            )
        )
    for block in sorted(blocks, key=lambda block: block.last):
        covered = [meta.position for meta in inputs.metas if block.first <= meta.position <= block.last]
        if block.pruned or not (covered and whole.issuperset(covered)):
            steps.append(layout.block(block))
    steps += layout.steps(inputs.metas, selection, record)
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
    """Without the content of attachments."""
    steps = _ended(inputs, without_content(history), _STAND_IN)
    return inputs.counter.payload(inputs.target.render(Conversation(steps)).payload)


def _attachments_at(slots: Sequence[Slot], items: Mapping[int, Item], shown: Container[int]) -> list[Attachment]:
    held = ((items[position].attachments, number) for position, number in slots if position in shown)
    return [it for attachments, number in held for it in attachments[number : number + 1] if it.has_content]


def _note(inputs: HandoffInput, budget: Budget, marker: str, whole: set[int]) -> Message:
    metas = inputs.metas
    covered = Range(metas[0].position, metas[-1].position, len(metas))
    listed: list[int] = []
    if inputs.policy is Policy.RECENT:
        listed = list(islice((e.position for e in reversed(metas) if e.position not in whole), MOST_LISTED))
    each = inputs.counter.text(f", #{covered.last}" * (2 if inputs.coverage.never_given else 1))
    most = min(MOST_LISTED, int(budget.tokens * _LIST_SHARE) // each)
    note = coverage_note(inputs.coverage, marker, covered, len(whole), listed, most)
    return Message(Role.USER, note + marker_changed(inputs.told_marker, marker))
