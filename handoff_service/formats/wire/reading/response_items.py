"""The items of OpenAI's Responses API other than messages. Codex logs hold the same ones."""

import re

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, first, integer, label, mapping, section, sequence, text
from handoff_service.formats.wire.reading.outputs import tool_output

FORMAT = "openai-responses"

_ANSWERED_BY_CALLER = frozenset({"local_shell", "shell", "apply_patch", "computer", "tool_search"})
_RUN_BY_PROVIDER = frozenset({"web_search", "file_search", "code_interpreter", "image_generation", "mcp"})
_BOOKKEEPING = frozenset({"mcp_list_tools", "ghost_snapshot"})
_ABORT_NOTICE = re.compile(r"(?:Wall time: [^\n]{1,40}\n)?aborted by user")


def is_response_item(kind: str) -> bool:
    return kind in ("reasoning", "compaction") or kind.endswith(("_call", "_call_output"))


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
        out.info.skip(kind or "record without a type")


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
    status = Status.FAILED if item.get("error") or item.get("status") == "failed" else Status.COMPLETED
    out.call(name, arguments, call_id)
    out.result(call_id, output, status, name=name, attachments=files)
