"""Reads Anthropic's blocks, responses and usage."""

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.values import (
    Record,
    first,
    label,
    section,
    text,
)
from handoff_service.formats.wire.common.content import Content
from handoff_service.formats.wire.common.format import Occupancy, Response, occupancy
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.common.shapes import CHAT_KEYS, OPENAI_BLOCKS, RESPONSES_BLOCKS, all_blocks, is_blank

FORMAT = "anthropic"

_CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})
_NOT_IN_MESSAGES = CHAT_KEYS | {"type", "id", "usage", "phase"}
_THINKING = frozenset({"thinking", "redacted_thinking"})


def block(content: Content, block: Record) -> bool:
    out, kind = content.out, text(block.get("type"))
    if not (kind in _CALLS or kind in _THINKING or kind == "compaction" or kind.endswith("tool_result")):
        return False
    content.before_action()
    if kind in _CALLS:
        out.call(text(block.get("name")), block.get("input"), text(block.get("id")))
    elif kind in _THINKING:
        out.reply(Kind.REASONING, text(block.get("thinking")), out.state(FORMAT, block))
    elif kind == "compaction":
        summary = text(block.get("content"))
        if first(block, "encrypted_content", "signature"):
            out.reply(Kind.PROVIDER_STATE, "", out.state(FORMAT, block))
        out.say(Kind.SUMMARY, summary)
    else:
        returned = block.get("content")
        output, files = tool_output(returned, out.limits)
        failed = block.get("is_error") or label(section(returned).get("type")).endswith("_error")
        status = Status.FAILED if failed else Status.COMPLETED
        out.result(text(block.get("tool_use_id")), output, status, attachments=files)
    content.shapes.add(FORMAT)
    return True


def spells(message: Record, in_own_body: bool) -> bool:
    """A whole response, with its id and usage, is no message. Blank text is refused, unless it is a tool's result."""
    content, keys = message.get("content"), message.keys()
    if message.get("role") not in ("user", "assistant", "system") or not keys.isdisjoint(_NOT_IN_MESSAGES):
        return False
    if isinstance(content, str):
        return not is_blank(content) and (in_own_body or len(keys) == 2)
    return all_blocks(content, _is_block)


def _is_block(kind: str, block: Record) -> bool:
    if kind == "text":
        return not is_blank(block.get("text"))
    if kind == "tool_result":
        content = block.get("content")
        if not content:
            return not block.get("is_error")
        return isinstance(content, str) or all_blocks(content, _is_block)
    if kind == "tool_use":
        return isinstance(block.get("input"), dict)
    if kind in ("image", "document"):
        return "source" in block
    return bool(kind) and kind not in OPENAI_BLOCKS and kind not in RESPONSES_BLOCKS


def owns_tool(entry: Record) -> bool:
    """Its own tools have a dated type, such as `web_search_20250305`."""
    kind = label(entry.get("type"))
    return "input_schema" in entry or kind[-8:].isdecimal() or kind.startswith(("tool_search_tool_", "mcp_toolset"))


def response(body: Record) -> Response | None:
    if body.get("role") != "assistant" or not isinstance(body.get("content"), list):
        return None
    message = {"role": "assistant", "content": body["content"]}
    return Response([message], body.get("stop_reason"), parses_partial_calls=True)


def usage(counts: Record) -> Occupancy:
    """Where one call made several requests, the last one that wrote the message is what the window holds."""
    if isinstance(iterations := counts.get("iterations"), list):
        counts = next((step for step in map(section, reversed(iterations)) if step.get("type") == "message"), counts)
    inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return occupancy(counts, inputs, ("output_tokens",))
