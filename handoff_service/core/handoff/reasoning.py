"""A target's own reasoning, for the few models that want it beside the calls of a tool loop that is still open."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from handoff_service.core.handoff.plan import HandoffInput
from handoff_service.core.request.conversation import Step, ToolUses
from handoff_service.core.thread.items import Item, Kind, ProviderState

_BUDGET_SHARE = 0.25
_MOST_REPLIES = 50


def reasoning_positions(inputs: HandoffInput) -> list[int]:
    """Where reasoning may lie that opens one of the loop's replies: just before it, and not among the metas."""
    target = inputs.target
    if not (target.wants_reasoning and target.native_tools and inputs.private_items) or inputs.has_new_turn:
        return []
    loop = takewhile(lambda meta: meta.kind is not Kind.USER_MESSAGE, reversed(inputs.metas))
    before = [meta.position - 1 for meta in loop]
    shown = {meta.position for meta in inputs.metas}
    return [position for position in before if position and position not in shown][:_MOST_REPLIES]


def own_reasoning(inputs: HandoffInput, items: Mapping[int, Item], budget_tokens: int) -> dict[str, ProviderState]:
    """By reply, newest first while it takes a small share of the budget."""
    states, room = {}, budget_tokens * _BUDGET_SHARE
    for item in filter(None, map(items.get, reasoning_positions(inputs))):
        if item.kind is Kind.REASONING and item.reply_id and item.state and inputs.target.issued(item.state):
            room -= inputs.counter.text(item.state.data_json)
            if room < 0:
                break
            states[item.reply_id] = item.state
    return states


def with_reasoning(steps: Sequence[Step], items: Mapping[int, Item], states: Mapping[str, ProviderState]) -> list[Step]:
    """`steps` with each reply's state before its calls."""
    if not states:
        return list(steps)
    by_call = {id(item.call): states[item.reply_id] for item in items.values() if item.call and item.reply_id in states}
    placed: list[Step] = []
    for step in steps:
        state = by_call.get(id(step.uses[0].call)) if isinstance(step, ToolUses) else None
        placed += [state, step] if state else [step]
    return placed
