"""OpenCode's exported JSON."""

import re
from collections.abc import Iterator
from itertools import takewhile

from handoff_service.core.thread.items import Attachment, Kind, ProviderState, Status
from handoff_service.formats.agents.opencode.v2 import as_version_1
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    first,
    integer,
    label,
    mapping,
    moment,
    section,
    sequence,
    text,
    total,
)
from handoff_service.formats.wire.common.attachments import attachment

_BOOKKEEPING = frozenset({"step-start", "step-finish", "patch", "snapshot", "compaction", "agent", "retry"})
_BAD_CALL = "invalid"  # the tool that answers a call with a wrong name or wrong arguments
_REFUSAL = "The user rejected permission to use this specific tool call with the following feedback: "
_REASONING_APART_SINCE = (1, 4)  # before this version, the count of output includes reasoning


def recognises(record: Record) -> bool:
    info = section(record.get("info"))
    return ("parts" in record and "role" in info) or label(info.get("id")).startswith("ses_")


def read(source: Source) -> Log:
    session = section(source.head.get("info")) if source.history_key else {}
    info = LogInfo("opencode", label(session.get("id")), label(session.get("title")), label(session.get("directory")))
    return Log(info, OpenCodeReader(Transcript(info, source.limits), session).events(source))


class OpenCodeReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript, session: Record) -> None:
        self.out = out
        self._version = tuple(map(int, re.findall(r"\d{1,6}", label(session.get("version"))[:40])))
        self._undone_from = label(section(session.get("revert")).get("messageID"))
        self._texts: list[str] = []
        self._files: list[Attachment] = []

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._message, takewhile(self._stands, source.records(self.out.info)))
        yield from self.out.finish()

    def _stands(self, message: object) -> bool:
        record = section(message)
        return not self._undone_from or section(record.get("info", record)).get("id") != self._undone_from

    def _message(self, message: Record) -> None:
        if message.keys() == {"info"} and recognises(message):
            return  # the head of a session that has no list of messages
        if "info" not in message and "type" in message:
            if restated := as_version_1(message):
                self._message(restated)
            return
        out, about, parts = self.out, mapping(message.get("info")), sequence(message.get("parts"))
        role = text(about.get("role"))
        if role == "user":
            self._gather(Kind.USER_MESSAGE, parts)
        elif role == "assistant":
            out.info.model = label(about.get("modelID")) or out.info.model
            out.start_reply(label(about.get("id")))
            if about.get("summary") is True:
                self._gather(Kind.SUMMARY, parts)
            else:
                for part in parts:
                    out.read(self._reply_part, part, "part")
            self._usage(about)
            self._error(section(about.get("error")))
        else:
            out.info.skip(f"role {role}")

    def _gather(self, kind: Kind, parts: object) -> None:
        self._texts, self._files = [], []
        for part in sequence(parts):
            self.out.read(self._gathered_part, part, "part")
        self.out.say(kind, "\n\n".join(filter(None, self._texts)), tuple(self._files))

    def _gathered_part(self, part: Record) -> None:
        kind = text(part.get("type"))
        if kind == "text":
            if not part.get("synthetic") and not part.get("ignored"):
                self._texts.append(text(part.get("text")))
        elif kind == "subtask":
            self._texts.append(text(part.get("prompt")))
        elif kind == "file":
            self._files += _files([part])
        else:
            self._reply_part(part)

    def _reply_part(self, part: Record) -> None:
        out, kind = self.out, text(part.get("type"))
        if kind == "text":
            out.reply(Kind.ASSISTANT_MESSAGE, "" if part.get("synthetic") else text(part.get("text")))
        elif kind == "reasoning":
            out.reply(Kind.REASONING, text(part.get("text")), self._signed_reasoning(part))
        elif kind == "tool":
            self._tool(part, mapping(part.get("state")))
        elif kind == "file":
            out.reply(Kind.ASSISTANT_MESSAGE, "", attachments=_files([part]))
        elif kind not in _BOOKKEEPING:
            out.info.skip(f"part {kind}")

    def _tool(self, part: Record, state: Record) -> None:
        out, name, call_id = self.out, text(part.get("tool")), text(part.get("callID"))
        signature = section(section(part.get("metadata")).get("google")).get("thoughtSignature")
        signed = out.state("gemini", {"thoughtSignature": signature}) if signature else None
        out.call(name, state.get("input"), call_id, signed)
        if state.get("status") in ("completed", "error"):
            output = text(first(state, "output", "error"))
            status = Status.COMPLETED if state["status"] == "completed" and name != _BAD_CALL else Status.FAILED
            if status is Status.FAILED and output == "Tool execution aborted":
                status = Status.INTERRUPTED
            exit_code, files = integer(section(state.get("metadata")).get("exit")), _files(state.get("attachments"))
            out.result(call_id, output, status, name=name, exit_code=exit_code, attachments=files)
            if status is Status.FAILED and output.startswith(_REFUSAL):
                out.say(Kind.USER_MESSAGE, output.removeprefix(_REFUSAL))

    def _signed_reasoning(self, part: Record) -> ProviderState | None:
        metadata, readable = section(part.get("metadata")), part.get("text")
        if signature := section(metadata.get("anthropic")).get("signature"):
            return self.out.state("anthropic", {"type": "thinking", "thinking": readable, "signature": signature})
        openai = section(metadata.get("openai"))
        if encrypted := openai.get("reasoningEncryptedContent"):
            summary = [{"type": "summary_text", "text": readable}] if readable else []
            item = {"type": "reasoning", "id": openai.get("itemId"), "summary": summary, "encrypted_content": encrypted}
            return self.out.state("openai-responses", item)
        return None

    def _usage(self, about: Record) -> None:
        tokens = section(about.get("tokens"))
        counts = {**section(tokens.get("cache")), **tokens}
        inputs = ("input", "read", "write")
        outputs = ("output", "reasoning") if self._version >= _REASONING_APART_SINCE else ("output",)
        used = max(total(counts, "total"), total(counts, *inputs)) if counts.get("total") else 0
        time = moment(first(section(about.get("time")), "completed", "created"))
        self.out.turn(label(about.get("id")), total(counts, *inputs), used or total(counts, *inputs, *outputs), time)

    def _error(self, error: Record) -> None:
        name = label(error.get("name"))
        kind = Kind.INTERRUPTION if name == "MessageAbortedError" else Kind.ERROR
        self.out.say(kind, label(section(error.get("data")).get("message")) or name)


def _files(parts: object) -> tuple[Attachment, ...]:
    """A file part's `source` says where it was mentioned, not where it is, so only these fields are read."""
    blocks = ({key: mapping(part).get(key) for key in ("filename", "mime", "url")} for part in sequence(parts))
    return tuple(filter(None, (attachment({"type": "file", **block}) for block in blocks)))
