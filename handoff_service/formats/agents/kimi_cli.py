"""Kimi Code CLI's `wire.jsonl`. History is read from the changes to the model's context; the rest repeats them."""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from html import unescape

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.markup import inside
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    first,
    label,
    mapping,
    moment,
    section,
    sequence,
    text,
    total,
)
from handoff_service.formats.wire.common.outputs import tool_output

_BOOKKEEPING = (
    "metadata", "forked", "turn.", "config.", "profile.", "tools.", "permission.", "full_compaction.",
    "micro_compaction.", "plan_mode.", "swarm_mode.", "usage.", "goal.", "llm.", "mcp.", "context.update_token_count",
    "context.clear",
)  # fmt: skip
_INJECTED = ("injection", "system_trigger", "retry", "skill_activation", "plugin_command")
_INPUTS = ("inputOther", "inputCacheRead", "inputCacheCreation")
_EXIT = re.compile(r"Command failed with exit code: (-?\d{1,9})\.?\s*\Z")
_TYPED_COMMAND = "!"
_UNDO = "context.undo"


def recognises(record: Record) -> bool:
    return record.get("type") in ("context.append_message", "context.append_loop_event", "turn.prompt")


def read(source: Source) -> Log:
    """The log holds no id. Its first prompt, and the times of that, of its making and of each fork stand for one."""
    header = source.first(lambda record: record.get("type") == "metadata" or recognises(record))
    prompt = source.first(recognises)
    times = [header.get("created_at"), prompt.get("time")]
    if source.mentions('"forked"'):
        times += [it.get("time") for it in map(section, source.sample(LogInfo(""))) if it.get("type") == "forked"]
    seconds = [int(time.timestamp()) for time in map(moment, times) if time]
    parts = prompt.get("input")
    opening = label(section(parts[0]).get("text"))[:200] if isinstance(parts, list) and parts else ""
    session_id = blake2b(f"{seconds} {opening}".encode(), digest_size=8).hexdigest() if seconds else ""
    info = LogInfo("kimi-cli", session_id)
    return Log(info, KimiReader(Transcript(info, source.limits)).events(source))


def _origin(message: Record) -> Record:
    return section(message.get("origin")) or {"kind": "user"}


def _is_typed(message: Record) -> bool:
    origin = _origin(message)
    return message.get("role") == "user" and (origin.get("kind") == "user" or origin.get("trigger") == "user-slash")


def _undone(records: Iterable[object]) -> set[int]:
    """The numbers of the records of turns that the person took back."""
    dropped: set[int] = set()
    turns: list[list[int]] = []
    for number, record in enumerate(map(section, records)):
        kind = label(record.get("type"))
        if kind == "context.append_message" and _is_typed(section(record.get("message"))):
            turns.append([])
        elif kind in ("context.apply_compaction", "context.clear"):
            turns.clear()
        for _ in range(min(total(record, "count"), len(turns)) if kind == _UNDO else 0):
            dropped.update(turns.pop())
        if turns and kind != "config.update":
            turns[-1].append(number)
    return dropped


class KimiReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._feedback: dict[str, str] = {}  # the reason given for refusing a call, by the call's id

    def events(self, source: Source) -> Iterator[Event]:
        dropped = _undone(source.survey()) if source.mentions(f'"{_UNDO}"') else set()
        records = enumerate(source.records(self.out.info))
        yield from self.out.stream(self._record, (record for number, record in records if number not in dropped))
        yield from self.out.finish()

    def _record(self, record: Record) -> None:
        out, kind = self.out, text(record.get("type"))
        if kind == "context.append_message":
            self._message(mapping(record.get("message")))
        elif kind == "context.append_loop_event":
            self._step(mapping(record.get("event")), record.get("time"))
        elif kind == "context.apply_compaction":
            out.say(Kind.SUMMARY, text(record.get("summary")))
        elif kind == "turn.cancel":
            out.say(Kind.INTERRUPTION, "Turn cancelled")
        elif kind == "permission.record_approval_result":
            self._feedback[label(record.get("toolCallId"))] = label(section(record.get("result")).get("feedback"))
        elif kind in ("config.update", "llm.request"):
            out.info.model = label(first(record, "model", "modelAlias")) or out.info.model
            out.info.cwd = out.info.cwd or label(record.get("cwd"))
        elif not kind.startswith((*_BOOKKEEPING, _UNDO)):
            out.info.skip(kind or "record without a type")

    def _message(self, message: Record) -> None:
        out, role, origin = self.out, text(message.get("role")), _origin(message)
        sender = label(origin.get("kind"))
        said, files = self._content(message.get("content"))
        if role == "assistant":  # a whole reply, as in a session that was migrated
            out.end_reply()
            out.reply(Kind.ASSISTANT_MESSAGE, said, attachments=files)
            for call in map(mapping, sequence(message.get("toolCalls"))):
                function = section(call.get("function")) or call
                out.call(text(function.get("name")), function.get("arguments"), text(call.get("id")))
        elif role == "tool":
            self._result(text(message.get("toolCallId")), message | {"output": message.get("content")})
        elif role != "user":
            out.info.skip(f"role {role}")
        elif sender == "user":
            out.say(Kind.USER_MESSAGE, said, files)
        elif _is_typed(message):
            name, arguments = first(origin, "skillName", "commandName"), first(origin, "skillArgs", "commandArgs")
            out.say(Kind.USER_MESSAGE, f"/{label(name)} {label(arguments)}".rstrip(), files)
        elif sender == "shell_command" and origin.get("phase") == "input":
            out.user_command(unescape(inside(said, "bash-input").strip("\n")), _TYPED_COMMAND)
        elif sender == "shell_command":
            streams = filter(None, (inside(said, "bash-stdout"), inside(said, "bash-stderr")))
            self._result(_TYPED_COMMAND, origin | {"output": unescape("\n".join(streams))})
        elif sender == "compaction_summary":
            out.say(Kind.SUMMARY, said)
        elif sender not in _INJECTED:
            out.notice(sender or "notice", said)

    def _step(self, event: Record, time: object) -> None:
        out, kind = self.out, text(event.get("type"))
        if kind == "step.begin":
            out.end_reply()
            out.start_reply(label(event.get("uuid")))
        elif kind == "content.part":
            part = mapping(event.get("part"))
            said, files = self._content([part])
            out.reply(Kind.REASONING, text(part.get("think")))
            out.reply(Kind.ASSISTANT_MESSAGE, said, attachments=files)
        elif kind == "tool.call":
            plan = label(section(event.get("display")).get("plan"))  # shown for approval, and not among the arguments
            arguments = event.get("args") or ({"plan": plan} if plan else None)
            out.call(text(event.get("name")), arguments, text(event.get("toolCallId")))
        elif kind == "tool.result":
            self._result(text(event.get("toolCallId")), mapping(event.get("result")))
        elif kind == "step.end":
            counts, step_id = section(event.get("usage")), label(first(event, "uuid", "messageId"))
            out.turn(step_id, total(counts, *_INPUTS), total(counts, *_INPUTS, "output"), moment(time))
        else:
            out.info.skip(f"event {kind}")

    def _result(self, call_id: str, result: Record) -> None:
        output, files = self._content(result.get("output"))
        stated = _EXIT.search(output[-100:]) if result.get("isError") else None
        status = Status.FAILED if result.get("isError") else Status.COMPLETED
        self.out.result(call_id, output, status, exit_code=int(stated[1]) if stated else None, attachments=files)
        self.out.say(Kind.USER_MESSAGE, self._feedback.pop(call_id, ""))

    def _content(self, content: object) -> tuple[str, tuple[Attachment, ...]]:
        if not isinstance(content, list):
            return tool_output(content, self.out.limits)
        parts = [part for part in map(mapping, content) if part.get("type") != "think"]
        for n, part in enumerate(parts):
            if part.get("type") == "text":
                parts[n] = {"text": text(part.get("text"))}
            elif url := section(first(part, "imageUrl", "audioUrl", "videoUrl")).get("url"):
                parts[n] = {"type": "image" if "imageUrl" in part else "file", "url": url}
        return tool_output(parts, self.out.limits)


AGENT = Agent("kimi-cli", "Kimi CLI", recognises, read)
