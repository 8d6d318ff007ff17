"""Reads chat messages with their calls and results, responses and usage."""

from collections.abc import Iterable
from typing import Any

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.transcript import Transcript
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
from handoff_service.formats.wire.openai_responses.read import read_item

FORMAT = "openai-chat"

_PLAIN_KEYS = frozenset({"role", "content", "tool_calls"})
_REASONING_KEYS = ("thinking_blocks", "reasoning_items", "reasoning_content", "reasoning")
_OWN_KEYS = frozenset({"tool_calls", "function_call", "refusal", "audio", *_REASONING_KEYS})


def read_all(messages: Messages, records: Iterable[Any]) -> None:
    """The same as `messages.read` on each, but quicker on the three shapes that make up most long chat lists."""
    out, assistant = messages.out, Kind.ASSISTANT_MESSAGE
    for message in records:
        if type(message) is dict:
            role, content, fields = message.get("role"), message.get("content"), len(message)
            if type(content) is str:
                if role == "tool" and fields == 3 and type(call_id := message.get("tool_call_id")) is str:
                    messages.shapes.add(FORMAT)
                    out.result(well_formed(call_id), well_formed(content))
                    out.end_reply()
                    continue
                if role == "assistant" and fields == 2:
                    out.end_reply()
                    out.reply(assistant, well_formed(content))
                    continue
            elif role == "assistant" and content is None and message.keys() <= _PLAIN_KEYS and _lone_call(out, message):
                messages.shapes.add(FORMAT)
                continue
        out.read(messages.read, message, "message")


def _lone_call(out: Transcript, message: Record) -> bool:
    try:
        (call,) = calls = message["tool_calls"]
        function = call["function"]
        name, arguments, call_id = function["name"], function["arguments"], call["id"]
    except (KeyError, TypeError, ValueError):
        return False
    is_usual = type(calls) is list and "extra_content" not in call
    if not (is_usual and type(name) is type(arguments) is type(call_id) is str and name):
        return False
    out.end_reply()
    out.call(well_formed(name), arguments, well_formed(call_id))
    return True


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


def owns_tool(entry: Record) -> bool:
    return "function" in entry or "custom" in entry


def response(body: Record) -> Response | None:
    if "choices" not in body:
        return None
    choice = mapping(next(iter(sequence(body["choices"])), None))
    return Response([{**mapping(choice.get("message")), "role": "assistant"}], choice.get("finish_reason"))


def usage(counts: Record) -> Occupancy:
    return occupancy(counts, ("prompt_tokens",), ("completion_tokens",))
