"""Reads the items, responses and usage of OpenAI's Responses API. Codex logs hold the same items."""

import re

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    first,
    integer,
    label,
    mapping,
    section,
    sequence,
    text,
)
from handoff_service.formats.wire.anthropic.read import owns_tool as is_anthropic_tool
from handoff_service.formats.wire.common.content import Content
from handoff_service.formats.wire.common.format import Occupancy, Response, occupancy
from handoff_service.formats.wire.common.messages import Messages
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.common.shapes import CHAT_KEYS, all_blocks
from handoff_service.models.media import decoded

FORMAT = "openai-responses"

_ANSWERED_BY_CALLER = frozenset({"local_shell", "shell", "apply_patch", "computer", "tool_search"})
_RUN_BY_PROVIDER = frozenset({"web_search", "file_search", "code_interpreter", "image_generation", "mcp"})
_BOOKKEEPING = frozenset({"mcp_list_tools", "ghost_snapshot"})
_ABORT_NOTICE = re.compile(r"(?:Wall time: [^\n]{1,40}\n)?aborted by user")


def recognises(record: Record) -> bool:
    kind = label(record.get("type"))
    return kind in ("reasoning", "compaction") or kind.endswith(("_call", "_call_output"))


def message(messages: Messages, item: Record) -> bool:
    if item.get("role") or "parts" in item:
        return False
    if recognises(item):
        messages.shapes.add(FORMAT)
    read_item(messages.out, text(item.get("type")), item)
    return True


def block(content: Content, block: Record) -> bool:
    kind = text(block.get("type"))
    if kind in ("input_text", "output_text"):
        content.add_text(text(block.get("text")), fragment=bool(block.get("citations")))
        content.shapes.add(FORMAT)
    elif kind == "refusal":
        content.add_text(text(block.get("refusal")))
    else:
        return False
    return True


def spells(item: Record, in_own_body: bool) -> bool:
    kind, content = label(item.get("type")), item.get("content")
    if kind == "function_call":
        return isinstance(item.get("arguments"), str)
    if kind == "function_call_output":
        return isinstance(item.get("output"), str) or all_blocks(item.get("output"), _is_part)
    if kind not in ("", "message"):
        return "role" not in item
    if item.get("role") not in ("user", "assistant", "system", "developer") or not item.keys().isdisjoint(CHAT_KEYS):
        return False
    if isinstance(content, str):
        return in_own_body or bool(kind) or item.keys() <= {"role", "content", "phase"}
    return all_blocks(content, _is_part)


def _is_part(kind: str, part: Record) -> bool:
    return kind.startswith(("input_", "output_")) or kind == "refusal"


def owns_tool(entry: Record) -> bool:
    return "type" in entry and entry.keys().isdisjoint(("function", "custom")) and not is_anthropic_tool(entry)


def response(body: Record) -> Response | None:
    if not isinstance(body.get("output"), list) or "choices" in body:
        return None
    stop, error = section(body.get("incomplete_details")).get("reason"), section(body.get("error")).get("message")
    return Response(body["output"], stop, error)


def usage(counts: Record) -> Occupancy:
    return occupancy(counts, ("input_tokens",), ("output_tokens",))


def read_item(out: Transcript, kind: str, item: Record) -> None:
    tool = kind.removesuffix("_call")
    if kind in ("function_call", "custom_tool_call"):
        out.call(text(item.get("name")), first(item, "arguments", "input"), _call_id(item))
    elif kind.endswith("_call_output") or kind == "tool_search_output":
        _output(out, item)
    elif kind == "reasoning":
        parts = [*sequence(item.get("summary")), *sequence(item.get("content"))]
        readable = "\n\n".join(text(mapping(part).get("text")) for part in parts)
        replayable = item.get("encrypted_content") or item.get("id")
        out.reply(Kind.REASONING, readable, out.state(FORMAT, item) if replayable else None)
    elif kind in ("compaction", "compaction_summary"):
        out.reply(Kind.PROVIDER_STATE, "", out.state(FORMAT, item))
    elif tool in _ANSWERED_BY_CALLER:
        out.call(tool, first(item, "action", "actions", "operation", "arguments"), _call_id(item))
    elif tool in _RUN_BY_PROVIDER:
        _hosted_call(out, tool, item)
    elif kind not in _BOOKKEEPING:
        out.skip(kind or "record without a type")


def _call_id(item: Record) -> str:
    return text(first(item, "call_id", "id"))


def _output(out: Transcript, item: Record) -> None:
    content, exit_code = first(item, "output", "tools"), None
    if item["type"] == "shell_call_output" and isinstance(content, list):
        runs = [mapping(run) for run in content]
        codes = [integer(section(run.get("outcome")).get("exit_code")) for run in runs]
        exit_code = next(filter(None, codes), codes[-1] if codes else None)
        content = "\n".join(filter(None, (text(run.get(stream)) for run in runs for stream in ("stdout", "stderr"))))
    elif section(content).get("type") == "computer_screenshot":
        content = [content]
    output, files = tool_output(content, out.limits)
    status = Status.FAILED if item.get("status") == "failed" else Status.COMPLETED
    if output == "aborted" or _ABORT_NOTICE.match(output):
        status = Status.INTERRUPTED
    out.result(_call_id(item), output, status, exit_code=exit_code, attachments=files)
    out.end_reply()


def _hosted_call(out: Transcript, tool: str, item: Record) -> None:
    """A call that the provider ran has no output item: any result is in the call itself."""
    name, call_id = label(item.get("name")) or tool, _call_id(item)
    arguments = first(item, "arguments", "action")
    if arguments is None:
        arguments = {key: item[key] for key in ("queries", "code", "revised_prompt") if key in item}
    output, files = tool_output(first(item, "error", "output", "outputs", "results"), out.limits)
    if tool == "image_generation" and (image := decoded(label(item.get("result")))):
        files = (Attachment(media_type=f"image/{label(item.get('output_format')) or 'png'}", data=image),)
    status = Status.FAILED if item.get("error") or item.get("status") == "failed" else Status.COMPLETED
    out.call(name, arguments, call_id)
    out.result(call_id, output, status, name=name, attachments=files)
