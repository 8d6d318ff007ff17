"""pi's JSONL."""

from collections.abc import Iterable, Iterator

from handoff_service.core.thread.items import Kind, ProviderState, Status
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
_TYPED_COMMAND = "!"


def recognises(record: Record) -> bool:
    if record.get("type") == "session":
        return "id" in record and ("cwd" in record or "timestamp" in record)
    return record.get("type") == "message" and "role" in section(record.get("message"))


def read(source: Source) -> Log:
    opening = next((record for record in map(section, source.sample(LogInfo(""))) if recognises(record)), {})
    header = opening if opening.get("type") == "session" else {}
    info = LogInfo("pi", label(header.get("id")), cwd=label(header.get("cwd")), model=label(header.get("modelId")))
    return Log(info, PiReader(Transcript(info, source.limits)).events(source))


def _off_branch(records: Iterable[object]) -> set[int]:
    """The numbers of the entries that are not on the way from the last one back to the root."""
    numbers: dict[str, int] = {}
    parents: dict[int, int | None] = {}
    previous = None
    for number, record in enumerate(map(section, records)):
        if "parentId" in record:
            parent = record["parentId"]
            # A parent that was on a damaged line must not cost everything before it.
            parents[number] = None if parent is None else numbers.get(label(parent), previous)
            numbers[label(record.get("id"))] = previous = number
    while previous is not None:
        previous = parents.pop(previous)
    return set(parents)


class PiReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._replies = 0

    def events(self, source: Source) -> Iterator[Event]:
        dropped = _off_branch(source.survey()) if source.mentions('"parentId"') else set()
        records = enumerate(source.records(self.out.info))
        yield from self.out.stream(self._record, (record for number, record in records if number not in dropped))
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
            read_content(out, Kind.USER_MESSAGE, message.get("content"))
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
