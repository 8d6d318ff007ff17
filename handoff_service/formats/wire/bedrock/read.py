"""Reads Bedrock's blocks, responses and usage. A block's one key says what it is."""

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, mapping, section, text
from handoff_service.formats.wire.common.content import Content
from handoff_service.formats.wire.common.format import Occupancy, Response, occupancy
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.common.shapes import all_blocks, is_blank

FORMAT = "bedrock"

_GEMINI_KEYS = ("functionCall", "functionResponse", "inlineData", "fileData", "thought", "thoughtSignature")
_KEYS = frozenset({"toolUse", "toolResult", "reasoningContent", "citationsContent", "guardContent"})


def block(content: Content, block: Record) -> bool:
    if block.get("type") or _KEYS.isdisjoint(block):
        return "cachePoint" in block and "text" not in block
    out = content.out
    content.shapes.add(FORMAT)
    if "citationsContent" in block:
        cited, _ = tool_output(mapping(block["citationsContent"]).get("content"), out.limits)
        content.add_text(cited, fragment=True)
    elif "guardContent" in block:
        content.add_text(text(mapping(mapping(block["guardContent"]).get("text")).get("text")))
    else:
        content.before_action()
        _action(out, block)
    return True


def _action(out: Transcript, block: Record) -> None:
    if "toolUse" in block:
        call = mapping(block["toolUse"])
        out.call(text(call.get("name")), call.get("input"), text(call.get("toolUseId")))
    elif "toolResult" in block:
        result = mapping(block["toolResult"])
        output, files = tool_output(result.get("content"), out.limits)
        status = Status.FAILED if result.get("status") == "error" else Status.COMPLETED
        out.result(text(result.get("toolUseId")), output, status, attachments=files)
    else:
        readable = section(mapping(block["reasoningContent"]).get("reasoningText")).get("text")
        out.reply(Kind.REASONING, text(readable), out.state(FORMAT, block))


def spells(message: Record, in_own_body: bool) -> bool:
    return message.get("role") in ("user", "assistant") and all_blocks(message.get("content"), _is_block)


def _is_block(kind: str, block: Record) -> bool:
    if "toolResult" in block:
        return all_blocks(section(block["toolResult"]).get("content"), _is_block)
    if "toolUse" in block:
        return isinstance(section(block["toolUse"]).get("input"), dict)
    return not kind and not ("text" in block and is_blank(block["text"])) and block.keys().isdisjoint(_GEMINI_KEYS)


def owns_tool(entry: Record) -> bool:
    return not entry.keys().isdisjoint(("toolSpec", "systemTool", "cachePoint"))


def response(body: Record) -> Response | None:
    if "output" not in body or isinstance(body["output"], list):
        return None
    message = mapping(mapping(body["output"]).get("message"))
    return Response([message], body.get("stopReason"), parses_partial_calls=True)


def usage(counts: Record) -> Occupancy:
    return occupancy(counts, ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"), ("outputTokens",))
