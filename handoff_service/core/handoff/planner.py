"""Planning a handoff: its budget, and what fills that. It is pure, and needs no item's text."""

from collections.abc import Iterator
from functools import partial

from handoff_service.core.budget.counter import Cost
from handoff_service.core.budget.formula import too_small
from handoff_service.core.errors import invalid
from handoff_service.core.handoff.attachments import AttachmentPicker
from handoff_service.core.handoff.plan import HandoffInput, HandoffPlan
from handoff_service.core.handoff.render import frame_cost
from handoff_service.core.knowledge.block import notes_hash
from handoff_service.core.request.blocks import BLOCK_FRAME, block_cost, summary_within
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.request.note import CARRY_ON
from handoff_service.core.selection import select

_SUMMARY_SHARE = 1 / 4


def plan_handoff(inputs: HandoffInput) -> HandoffPlan:
    """Project notes come first, then summaries, and the policy selects items for the room that is left."""
    counter, current = inputs.counter, inputs.current
    if not inputs.metas and not inputs.has_new_turn and not inputs.coverage.delta:
        raise invalid("there is nothing to send: the thread has no messages, so give user_text")
    attachments = AttachmentPicker(inputs)
    budget = attachments.budget
    if budget.native + budget.current + budget.max_output_tokens > budget.window:
        raise too_small(budget, 1)
    room = budget.room.minus(frame_cost(inputs, budget)) if inputs.metas else budget.room

    blocks = []
    notes = inputs.notes.block(counter, budget.tokens) if inputs.notes else None
    if notes and notes_hash(notes) != inputs.held_notes and (cost := block_cost(notes, counter)).within(room):
        blocks.append(notes)
        room = room.minus(cost)
    for summary in _summaries(inputs, room):
        blocks.append(summary)
        room = room.minus(block_cost(summary, counter))
    request, native_tools = "" if current.user_text == CARRY_ON else current.user_text, inputs.target.native_tools
    covered = [(block.first, block.last) for block in blocks if block in inputs.summaries]
    choose = partial(select, policy=inputs.policy, request=request, native_tools=native_tools, summarised=covered)
    selection = attachments.select(room, lambda room: choose(inputs.metas, room, counter))
    return HandoffPlan(budget, selection, attachments.plan, blocks, notes)


def _summaries(inputs: HandoffInput, room: Cost) -> Iterator[ExtraBlock]:
    """The summaries to send: those of pruned items, since nothing else tells of them, and then the newest.

    Where every item fits, only the former are sent, in all the room that the items leave.
    """
    if not inputs.summaries:
        return
    tokens, size = (sum(meta.size[n] + extra for meta in inputs.metas) for n, extra in enumerate(BLOCK_FRAME))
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
