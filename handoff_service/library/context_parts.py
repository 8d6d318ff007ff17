"""A fitted context taken apart, for an adapter that sends its caller's own messages in place of the rendered tail."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from handoff_service.core.context.outputs import within_caps
from handoff_service.core.context.render import replies
from handoff_service.core.request.conversation import Conversation
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.library.context import FittedContext

_GO_WITH_WHAT_FOLLOWS = PRIVATE_KINDS | {Kind.SYSTEM_MESSAGE}


class ContextParts(NamedTuple):
    """The messages that stand for a history's start, the items after those, and by position the ones cut down."""

    head: list[dict[str, Any]]
    tail: Sequence[Item]
    shortened: dict[int, Item]


def parts_of(context: FittedContext) -> ContextParts:
    """The tail begins with the reasoning or the instructions that came just before its first message."""
    items, inputs, cut = context._items, context._inputs, context._planned.cut
    start = min(max(cut.tail_position - 1, 0), len(items))
    first_said = next((n for n, item in enumerate(items) if item.kind is not Kind.SYSTEM_MESSAGE), 0)
    while start > first_said and items[start - 1].kind in _GO_WITH_WHAT_FOLLOWS:
        start -= 1
    tail, usual = items[max(start, first_said) :], inputs.bounds.caps(cut.layer)
    shortened = {
        item.position: item
        for reply in replies(it for it in tail if it.kind not in PRIVATE_KINDS)
        for item in within_caps(reply, cut.caps_at(reply[0].position, usual), inputs.coverage, inputs.counter)
        if item is not items[item.position - 1]
    }
    payload = inputs.target.render(Conversation(cut.head)).payload
    return ContextParts(payload.get("messages") or payload.get("input") or [], tail, shortened)
