"""Reads chat messages with their calls and results, responses and usage."""

from functools import partial

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.values import (
    Record,
    first,
    label,
    mapping,
    section,
    sequence,
    text,
)
from handoff_service.formats.wire.common.format import Occupancy, Response, occupancy
from handoff_service.formats.wire.common.messages import ROLES, Messages
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.common.shapes import OPENAI_BLOCKS, RESPONSES_BLOCKS, all_blocks
from handoff_service.formats.wire.openai_responses.read import read_item

FORMAT = "openai-chat"

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "compaction", "container_upload")
_ROLES = ("user", "assistant", "tool", "function", "system", "developer")
_REASONING_KEYS = ("thinking_blocks", "reasoning_items", "reasoning_content", "reasoning")
_OWN_KEYS = frozenset({"tool_calls", "function_call", "refusal", "audio", *_REASONING_KEYS})


def message(messages: Messages, message: Record) -> bool:
    kind = None if "parts" in message else ROLES.get(text(message.get("role")))
    if kind is Kind.TOOL_CALL:
        _tool(messages, message)
    elif kind is Kind.ASSISTANT_MESSAGE and not _OWN_KEYS.isdisjoint(message):
        _assistant(messages, message)
    else:
        return False
    return True


def _assistant(messages: Messages, message: Record) -> None:
    out = messages.out
    messages.begin_reply(message)
    if any(map(message.get, _REASONING_KEYS)):
        out.read(lambda it: _reasoning(messages, it), message, "reasoning")
    if (content := message.get("content")) is not None:
        messages.content(Kind.ASSISTANT_MESSAGE, content)
    for call in sequence(message.get("tool_calls") or None):
        out.read(lambda it: _call(messages, it), call, "tool call")
    out.reply(Kind.ASSISTANT_MESSAGE, text(message.get("refusal") or section(message.get("audio")).get("transcript")))
    if message.get("function_call"):
        _call(messages, {"function": message["function_call"]})


def _reasoning(messages: Messages, message: Record) -> None:
    """The fields in which gateways and compatible servers carry reasoning on a chat message."""
    out = messages.out
    blocks, items = sequence(message.get("thinking_blocks")), sequence(message.get("reasoning_items"))
    messages.blocks(Kind.ASSISTANT_MESSAGE, set()).read(blocks)
    for item in items:
        read_item(out, "reasoning", mapping(item))
    key = "reasoning_content" if message.get("reasoning_content") else "reasoning"
    if not blocks and not items and (readable := label(message.get(key))):
        out.reply(Kind.REASONING, readable, out.state(FORMAT, {key: readable}))


def _call(messages: Messages, call: Record) -> None:
    out = messages.out
    messages.shapes.add(FORMAT)
    function = mapping(call.get("function") or call.get("custom"))
    signature = section(section(call.get("extra_content")).get("google")).get("thought_signature")
    state = out.state("gemini", {"thoughtSignature": signature}) if signature else None
    out.call(text(function.get("name")), first(function, "arguments", "input"), text(call.get("id")), state)


def _tool(messages: Messages, message: Record) -> None:
    out = messages.out
    messages.shapes.add(FORMAT)
    output, files = tool_output(message.get("content"), out.limits)
    name = label(first(message, "name", "tool_name"))
    status = Status.FAILED if message.get("is_error") or message.get("status") == "error" else Status.COMPLETED
    for call_id in sequence(message.get("tool_call_ids")) or (message.get("tool_call_id"),):
        out.result(text(call_id), output, status, name=name, attachments=files)
    out.end_reply()


def spells(message: Record, in_own_body: bool) -> bool:
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES or not message.keys().isdisjoint(("type", "phase", "parts", "is_error", "tool_call_ids")):
        return False
    if message.get("tool_calls") is not None and not all_blocks(message["tool_calls"], _is_call):
        return False
    if message.get("function_call") and not _is_call("function", {"function": message["function_call"]}):
        return False
    if content is None:
        return role == "assistant" and any(map(message.get, ("tool_calls", "function_call", "refusal", "audio")))
    if role == "function":
        return isinstance(content, str) and "name" in message and "tool_call_id" not in message
    if role == "tool":
        is_text = isinstance(content, str) or all_blocks(content, lambda kind, _: kind == "text")
        return is_text and "tool_call_id" in message
    return isinstance(content, str) or all_blocks(content, partial(_is_part, in_own_body))


def _is_call(kind: str, call: Record) -> bool:
    function = section(call.get(kind))
    return isinstance(function.get("arguments" if kind == "function" else "input"), str)


def _is_part(in_own_body: bool, kind: str, part: Record) -> bool:
    """A kind that we do not know may be another format's, unless its body says otherwise."""
    if kind == "text":
        return "citations" not in part
    is_foreign = kind in RESPONSES_BLOCKS or kind.endswith(_ANTHROPIC_BLOCKS) or "source" in part
    return bool(kind) and not is_foreign and (kind in part if kind in OPENAI_BLOCKS else in_own_body)


def owns_tool(entry: Record) -> bool:
    return "function" in entry or "custom" in entry


def response(body: Record) -> Response | None:
    if "choices" not in body:
        return None
    choice = mapping(next(iter(sequence(body["choices"])), None))
    return Response(
        [{"content": None, **mapping(choice.get("message")), "role": "assistant"}], choice.get("finish_reason")
    )


def usage(counts: Record) -> Occupancy:
    return occupancy(counts, ("prompt_tokens",), ("completion_tokens",))
