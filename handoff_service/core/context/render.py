"""Rendering a context: checkpoint, notes, the cut's fixed head, and the tail as it was said."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.context.bounds import OutputCaps
from handoff_service.core.context.inputs import ContextInput
from handoff_service.core.context.outputs import within_caps
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.context.recorded import extra_chars, sent_extras, with_originals
from handoff_service.core.request.attachments import (
    SentAttachments,
    attachments_in,
    refusal_warnings,
    set_apart,
    with_contents,
    within_limits,
    without_content,
)
from handoff_service.core.request.conversation import (
    Conversation,
    Message,
    Step,
    ToolUse,
    ToolUses,
    portable,
)
from handoff_service.core.request.layout import Layout, tool_use_of
from handoff_service.core.request.note import CARRY_ON, how_to_read
from handoff_service.core.selection.picks import Form, Pick, Selection, SelectionReason
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, ProviderState, Role, Status, role_of
from handoff_service.core.thread.meta import ItemMeta, LiveItemMeta, is_native_call
from handoff_service.core.thread.projection import reference, shown_text

P = TypeVar("P", Item, ItemMeta)

_SPOKEN = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)
_OPAQUE_CHARS_PER_TOKEN = 3
"""A little under the 3.57 that Claude's usage in a real log gives for its signatures."""


class RenderedContext(NamedTuple):
    """A context as a request, with our `estimate` of its tokens.

    `shortened` are the positions of results that were cut down, and `replayed` those whose provider state went back. A
    `transient` request holds something that the thread will not, so the next one cannot begin with it. The
    payload lacks the bytes of stored attachments until `conversation` is given them and rendered again.
    """

    payload: dict[str, Any]
    estimate: int
    shortened: tuple[int, ...]
    replayed: frozenset[int]
    not_carried: tuple[str, ...]
    marker: str
    transient: bool
    warnings: tuple[str, ...]
    conversation: Conversation
    attachments: SentAttachments


def replies(things: Iterable[P]) -> list[list[P]]:
    """What one model reply holds stays together. Anything else stands alone."""
    return [list(group) for _, group in groupby(things, lambda it: it.reply_id or it.position)]


def opaque_tokens(data_json: str) -> int:
    return len(data_json) // _OPAQUE_CHARS_PER_TOKEN


def render_context(
    inputs: ContextInput,
    cut: CompactionPoint,
    items: Mapping[int, Item],
    states: Mapping[int, ProviderState],
    *,
    ended: bool = True,
) -> RenderedContext:
    """`states` are those to replay, by position. Only an `ended` request is ready for the model's next reply."""
    metas = inputs.since(cut.tail_position)
    whole = [items[e.position] for e in metas if e.kind not in PRIVATE_KINDS or e.position in states]
    usual = inputs.bounds.caps(cut.layer)
    tail = [
        item
        for reply in replies(whole)
        for item in within_caps(reply, cut.caps_at(reply[0].position, usual), inputs.coverage, inputs.counter)
    ]
    shortened = tuple(item.position for item in tail if item is not items[item.position])
    tail += [inputs.turn] if inputs.turn else []
    others = [say.text.replace(cut.marker, "") for say in cut.head] + ([inputs.notes.text] if inputs.notes else [])
    layout = _layout(inputs, tail, others)
    opening: list[Step] = (
        [_after_checkpoint(inputs)] if ended and inputs.checkpoint.steps and inputs.coverage.read_tool else []
    )
    opening += [layout.block(inputs.notes)] if inputs.notes else []
    said = [*opening, *cut.head, *with_originals(tail, metas, states, lambda it: _steps(inputs, layout, it, states))]
    last = portable(said[-1:])[-1] if tail or cut.head else None
    answerable = isinstance(last, ToolUses) or (isinstance(last, Message) and last.role is Role.USER)
    if ended and not answerable:
        said.append(Message(Role.USER, CARRY_ON if inputs.target.has_roles else layout.line(CARRY_ON)))
    whole_request = Conversation((*inputs.checkpoint.steps, *said), inputs.system, inputs.tools, True, inputs.prompt)
    whole_request, sent = within_limits(whole_request, inputs.target.media, ends_on_turn=bool(inputs.turn))
    steps = portable(whole_request.steps[len(inputs.checkpoint.steps) :])

    readable, unread = _readable(inputs.counter, steps)
    unread += extra_chars(tail, inputs.target.format) // _OPAQUE_CHARS_PER_TOKEN
    counted = request = inputs.target.render(whole_request)
    if inputs.checkpoint.steps or unread or readable != tuple(steps):
        counted = inputs.target.render(Conversation(readable, inputs.system, inputs.tools))
    estimate = _talk_tokens(inputs, counted.payload) if inputs.tools else inputs.counter.payload_tokens(counted.payload)
    estimate += unread + inputs.bounds.budget.tool_tokens + inputs.checkpoint.tokens
    unfinished = any(item.status is Status.IN_PROGRESS for item in tail)
    transient = unfinished or not answerable or bool(sent.bytes and not inputs.target.media.replay)
    # A replayed message names a file that its provider holds, by an id that only the original has.
    named = (it for it in tail if it.attachments and not sent_extras(it, inputs.target.format, request.not_carried))
    unsent = sum(not it.has_content for item in named for it in item.attachments)
    not_carried = (*request.not_carried, *([f"attachments whose content is not sent ({unsent})"] if unsent else []))
    return RenderedContext(
        *(request.payload, estimate, shortened, frozenset(states), not_carried, layout.marker, transient),
        warnings=(*request.warnings, *refusal_warnings(sent.refused)),
        conversation=whole_request,
        attachments=sent,
    )


def with_bytes(inputs: ContextInput, request: RenderedContext, contents: Mapping[str, bytes]) -> RenderedContext:
    """`request` with the bytes of its stored attachments, which `contents` has by their hashes."""
    return request._replace(payload=inputs.target.render(with_contents(request.conversation, contents)).payload)


def price(inputs: ContextInput, reply: Sequence[Item], caps: OutputCaps) -> int:
    """Of one reply in the tail. Rendered alone it gains an opening turn, which covers any filler beside it."""
    shown = within_caps(reply, caps, inputs.coverage, inputs.counter)
    alone = Conversation(tuple(_steps(inputs, _layout(inputs, shown, ()), shown, {})))
    readable, unread = _readable(inputs.counter, portable(within_limits(alone, inputs.target.media)[0].steps))
    unread += extra_chars(shown, inputs.target.format) // _OPAQUE_CHARS_PER_TOKEN
    return _talk_tokens(inputs, inputs.target.render(Conversation(readable)).payload) + unread


def _after_checkpoint(inputs: ContextInput) -> Message:
    """It has no marker, since the tail can change that."""
    words = f"Items up to {reference(inputs.checkpoint.through)} are compacted above, and some may be omitted."
    return Message(Role.USER, f"({' '.join([words, *how_to_read(inputs.coverage)])})")


def _is_labelled(inputs: ContextInput, item: Item) -> bool:
    """Whether the format has no form of its own for the item, so that it is shown as a handoff shows it."""
    return item.kind not in PRIVATE_KINDS and not (
        inputs.target.has_roles and (item.kind in _SPOKEN or is_native_call(item))
    )


def _layout(inputs: ContextInput, tail: Sequence[Item], others: Iterable[str]) -> Layout:
    labelled = {item.position: item for item in tail if _is_labelled(inputs, item)}
    return Layout(labelled, others, inputs.counter, native_tools=False)


def _steps(
    inputs: ContextInput, layout: Layout, tail: Sequence[Item], states: Mapping[int, ProviderState]
) -> list[Step]:
    steps: list[Step] = []
    reply_id = ""
    for item in tail:
        state, labelled = states.get(item.position), _is_labelled(inputs, item)
        if labelled:
            meta = LiveItemMeta(item, item.position, len)
            steps += layout.steps([meta], Selection([Pick(meta, Form.WHOLE, SelectionReason.RECENT, Cost(0, 0))]))
        elif is_native_call(item):
            uses: tuple[ToolUse, ...] = (replace(tool_use_of(item), state=state) if state else tool_use_of(item),)
            if reply_id and reply_id == item.reply_id and isinstance(last := steps[-1], ToolUses):
                uses = last.uses + uses
                steps.pop()
            steps.append(ToolUses(uses))
        else:
            steps += [state] if state else []
            steps += [_said(item)] if item.kind in _SPOKEN else []
        reply_id = item.reply_id
    return steps


def _said(item: Item) -> Message:
    item, sent = set_apart(item)
    return Message(role_of(item.kind), shown_text(item), sent, item.original.phase if item.original else "")


def _readable(counter: TokenCounter, steps: Sequence[Step]) -> tuple[tuple[Step, ...], int]:
    """The steps without what a model does not read as text, and the tokens that this takes."""
    kept: list[Step] = []
    files = list(attachments_in(steps))
    tokens = counter.attachments(it for it in files if it.has_content)
    for step in without_content(steps) if files else steps:
        if isinstance(step, ProviderState):
            tokens += opaque_tokens(step.data_json)
        elif isinstance(step, ToolUses) and (signatures := [it.state.data_json for it in step.uses if it.state]):
            tokens += sum(map(opaque_tokens, signatures))
            kept.append(ToolUses(tuple(replace(it, state=None) for it in step.uses)))
        else:
            kept.append(step)
    return tuple(kept), tokens


def _talk_tokens(inputs: ContextInput, payload: Mapping[str, Any]) -> int:
    return inputs.counter.payload_tokens(
        {key: value for key, value in payload.items() if key != inputs.target.tool_key}
    )
