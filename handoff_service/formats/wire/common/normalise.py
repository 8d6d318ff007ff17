"""Turns any conversation into a request that obeys a set of rules."""

from collections.abc import Sequence
from itertools import takewhile

from handoff_service.core.request.conversation import Conversation, Message, Recorded
from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Role
from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.common.tools import declare
from handoff_service.formats.wire.common.turns import AssistantTurn, RecordedTurn, Request, Tool, Turn, UserTurn
from handoff_service.formats.wire.originals.builder import ReplayingBuilder

THINKING_OFF = (
    "the request ends inside a tool loop that has no thinking block: keep extended thinking (`budget_tokens`) off"
    " until the model has ended this turn"
)


def normalise(conversation: Conversation, rules: Rules) -> tuple[Request, list[str], tuple[str, ...]]:
    """The request, a note on each kind of thing that it could not carry, and warnings."""
    tools, notes = declare(conversation.tools, rules, conversation.as_recorded)
    builder = ReplayingBuilder(rules, conversation.tools, tools)
    system = well_formed(conversation.system) if conversation.system.strip() else ""
    if conversation.prompt and builder.prompt(conversation.prompt):
        system = ""
    elif system and not rules.has_system:
        builder.add(Message(Role.USER, system))
        system = ""
    for step in conversation.steps:
        if isinstance(step, Recorded):
            builder.recorded(step)
        else:
            builder.add(step)
    turns = builder.finish()
    if rules.calls_need_tools and not tools and any(not isinstance(it, UserTurn) and it.calls for it in turns):
        tools = [Tool("no_tools", "No tool is available. Never call this.", {"type": "object", "properties": {}})]
    request = Request(system, turns, tools, dict(rules.unsigned_reply), builder.fields, builder.lost_marks)
    warnings = (THINKING_OFF,) if rules.manual_thinking and _loops_without_thinking(turns) else ()
    return request, notes + builder.notes, warnings


def _loops_without_thinking(turns: Sequence[Turn]) -> bool:
    """Whether the request ends inside a tool loop whose first reply lacks thinking, unless it was recorded so."""
    loop = list(takewhile(lambda it: not isinstance(it, UserTurn) and bool(it.calls), reversed(turns)))
    if not loop:
        return False
    opening = loop[-1]
    if isinstance(opening, RecordedTurn):
        return not opening.has_state
    return isinstance(opening, AssistantTurn) and not opening.passages[0].state
