"""pi's JSONL."""

import re
from collections.abc import Iterator

from handoff_service.core.thread.items import Kind, ProviderState, Status
from handoff_service.formats.agents.common.branches import last_branch
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    integer,
    label,
    mapping,
    moment,
    parse_json,
    section,
    sequence,
    text,
    total,
)
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.history import read_content

_BOOKKEEPING = frozenset({"session", "thinking_level_change", "label", "custom", "custom_message"})
_INJECTED_ROLES = frozenset({"custom", "hookMessage", "system"})
_INPUTS = ("input", "cacheRead", "cacheWrite")
_SKILL = re.compile(r'<skill name="([^"\n]+)" location="[^"\n]*">\n.*?\n</skill>(?:\n\n|\Z)', re.DOTALL)
_TYPED_COMMAND = "!"


def recognises(record: Record) -> bool:
    if record.get("type") == "session":
        return "id" in record and ("cwd" in record or "timestamp" in record)
    return record.get("type") == "message" and "role" in section(record.get("message"))


def read(source: Source) -> Log:
    opening = source.first(recognises)
    header = opening if opening.get("type") == "session" else {}
    info = LogInfo("pi", label(header.get("id")), cwd=label(header.get("cwd")), model=label(header.get("modelId")))
    return Log(info, PiReader(Transcript(info, source.limits)).events(source))


class PiReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._replies = 0

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._record, last_branch(source, self.out.info, "id", "parentId"))
        yield from self.out.finish()

    def _record(self, record: Record) -> None:
        info, kind = self.out.info, text(record.get("type"))
        if kind == "message":
            self._message(mapping(record.get("message")), record)
        elif kind in ("compaction", "branch_summary"):
            self.out.say(Kind.SUMMARY, text(record.get("summary")))
        elif kind == "model_change":
            info.model = label(record.get("modelId")) or info.model
        elif kind == "session_info":
            info.title = label(record.get("name"))
        elif kind not in _BOOKKEEPING:
            info.skip(kind or "record without a type")

    def _message(self, message: Record, record: Record) -> None:
        out, role = self.out, text(message.get("role"))
        if role == "user":
            read_content(out, Kind.USER_MESSAGE, _as_typed(message.get("content")))
        elif role == "assistant":
            self._assistant(message, record)
        elif role == "toolResult":
            output, files = tool_output(message.get("content"), out.limits)
            name, failed = label(message.get("toolName")), message.get("isError")
            status, exit_code = (Status.FAILED, None) if failed else (Status.COMPLETED, 0 if name == "bash" else None)
            out.result(
                text(message.get("toolCallId")), output, status, name=name, exit_code=exit_code, attachments=files
            )
        elif role == "bashExecution":
            command, output = text(message.get("command")), text(message.get("output"))
            if not message.get("excludeFromContext"):  # typed with "!!" so that no model sees it
                status = Status.INTERRUPTED if message.get("cancelled") else Status.COMPLETED
                out.user_command(command, _TYPED_COMMAND)
                out.result(_TYPED_COMMAND, output, status, exit_code=integer(message.get("exitCode")))
        elif role not in _INJECTED_ROLES:
            out.info.skip(f"role {role}")

    def _assistant(self, message: Record, record: Record) -> None:
        out = self.out
        self._replies += 1
        reply_id = f"{out.info.session_id}/{label(record.get('id')) or self._replies}"
        out.info.model = label(message.get("model")) or out.info.model
        out.start_reply(reply_id)
        api, content = label(message.get("api")), message.get("content")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else sequence(content):
            out.read(lambda block: self._block(block, api), block, "block")
        counts = section(message.get("usage"))
        out.turn(reply_id, total(counts, *_INPUTS), total(counts, *_INPUTS, "output"), moment(record.get("timestamp")))
        stop, problem = message.get("stopReason"), label(message.get("errorMessage"))
        if stop == "aborted":
            out.say(Kind.INTERRUPTION, problem or "Request was aborted")
        elif stop == "error":
            out.say(Kind.ERROR, problem or "The request failed")

    def _block(self, block: Record, api: str) -> None:
        out, kind = self.out, text(block.get("type"))
        if kind == "text":
            out.reply(Kind.ASSISTANT_MESSAGE, text(block.get("text")))
        elif kind == "thinking":
            out.reply(Kind.REASONING, text(block.get("thinking")), self._signed_thinking(block, api))
        elif kind == "toolCall":
            signature = label(block.get("thoughtSignature")) if api.startswith("google") else ""
            state = out.state("gemini", {"thoughtSignature": signature}) if signature else None
            out.call(text(block.get("name")), block.get("arguments"), text(block.get("id")), state)
        else:
            out.info.skip(f"block {kind}")

    def _signed_thinking(self, block: Record, api: str) -> ProviderState | None:
        """The provider's own block, which pi keeps in a shape of its own."""
        out, thinking, signature = self.out, block.get("thinking"), label(block.get("thinkingSignature"))
        if signature and api.startswith("anthropic"):
            if block.get("redacted"):
                return out.state("anthropic", {"type": "redacted_thinking", "data": signature})
            return out.state("anthropic", {"type": "thinking", "thinking": thinking, "signature": signature})
        if signature and api.startswith("google"):
            return out.state("gemini", {"text": thinking, "thought": True, "thoughtSignature": signature})
        item = section(parse_json(signature, out.limits)) if api.endswith("responses") else None
        return out.state("openai-responses", item) if item else None


def _as_typed(content: object) -> object:
    """pi puts a skill's whole text in the place of the command that invoked it."""
    if isinstance(content, str):
        skill = _SKILL.match(content)
        return f"/skill:{skill[1]} {content[skill.end() :]}".rstrip() if skill else content
    if isinstance(content, list) and content and isinstance(said := section(content[0]).get("text"), str):
        return [content[0] | {"text": _as_typed(said)}, *content[1:]]
    return content
