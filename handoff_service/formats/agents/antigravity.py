"""Antigravity's transcript: numbered steps, in which a call has no id and its result is the next step."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    integer,
    label,
    moment,
    parse_json,
    section,
    sequence,
    text,
)

_STEPS_OUT_OF_ORDER = 100
_INJECTED = frozenset(
    {"CONVERSATION_HISTORY", "EPHEMERAL_MESSAGE", "CHECKPOINT", "KNOWLEDGE_ARTIFACTS", "KNOWLEDGE_GENERATION"}
    | {"DIRECTORY_RULES"}
)
_MODEL = re.compile(r"`Model Selection` from [^\n]{1,80}? to ([^\n]{1,80}?)\.(?:\s|\Z)")
_TIMES = re.compile(r"\A(?:(?:Created|Completed) At: [^\n]*\n)+\s*")
_INDENTED_LABEL = re.compile(r"^\t{1,8}((?:Output|Stdout|Stderr):\n)\t{0,4}", re.MULTILINE)
_EXIT = re.compile(r"The command (?:completed successfully|(?:failed|exited) with (?:exit )?code:? (-?\d{1,9}))")
_ENDINGS = {"ERROR": Status.FAILED, "CANCELED": Status.INTERRUPTED, "INTERRUPTED": Status.INTERRUPTED}


def recognises(record: Record) -> bool:
    return "step_index" in record and "source" in record and "type" in record


def read(source: Source) -> Log:
    """The log holds no id. The time and text of its first prompt stand for one."""
    opening = source.first(lambda step: step.get("type") == "USER_INPUT")
    began, prompt = moment(opening.get("created_at")), _request(label(opening.get("content")))
    session_id = blake2b(f"{began} {prompt[:200]}".encode(), digest_size=8).hexdigest() if began else ""
    info = LogInfo("antigravity", session_id)
    return Log(info, AntigravityReader(Transcript(info, source.limits)).events(source))


def _request(content: str) -> str:
    if "<USER_REQUEST>" not in content:
        return content.partition("<ADDITIONAL_METADATA>")[0].rstrip("\n")
    rest = content.partition("<USER_REQUEST>")[2]
    return (rest.rpartition("</USER_REQUEST>")[0] or rest).strip("\r\n")  # a truncated one has no end


def _in_order(steps: Iterable[object]) -> Iterator[object]:
    """Steps by their numbers. One that is written again before it is done replaces its earlier state."""
    held: dict[int, object] = {}
    for step in steps:
        index = integer(section(step).get("step_index"))
        if index is None or (index in held and section(held[index]).get("status") == "DONE"):
            if index is not None and held[index] == step:
                continue
            yield from (held.pop(number) for number in sorted(held))
        if index is None:
            yield step
            continue
        held[index] = step
        if len(held) > _STEPS_OUT_OF_ORDER:
            yield held.pop(min(held))
    yield from (held[number] for number in sorted(held))


class AntigravityReader:
    """Turns the steps of one transcript into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._waiting: deque[str] = deque()  # the ids of the last reply's calls that have no result
        self._calls = self._truncated = 0

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._step, _in_order(source.records(self.out.info)))
        if self._truncated:
            advice = "import transcript_full.jsonl, if it lies beside this file"
            self.out.info.warn(f"Antigravity cut {self._truncated:,} of the steps short: {advice}")
        yield from self.out.finish()

    def _step(self, step: Record) -> None:
        out, kind, content = self.out, text(step.get("type")), text(step.get("content"))
        if kind in _INJECTED:
            return
        self._truncated += bool(step.get("truncated_fields"))
        if kind == "USER_INPUT" and label(step.get("source")).startswith("USER"):
            self._waiting.clear()
            if chosen := _MODEL.search(content.rpartition("</USER_REQUEST>")[2]):
                out.info.model = chosen[1]
            out.say(Kind.USER_MESSAGE, _request(content))
        elif kind == "PLANNER_RESPONSE":
            self._waiting.clear()
            out.end_reply()
            out.reply(Kind.REASONING, text(step.get("thinking")))
            out.reply(Kind.ASSISTANT_MESSAGE, content)
            for call in sequence(step.get("tool_calls")):
                out.read(self._call, call, "tool call")
        elif self._waiting and (step.get("source") == "MODEL" or kind == "ERROR_MESSAGE"):
            self._result(kind, step, _TIMES.sub("", content) or label(step.get("error")))
        elif kind == "ERROR_MESSAGE":
            out.say(Kind.ERROR, label(step.get("error")) or _TIMES.sub("", content))
        elif step.get("source") != "SYSTEM" and content:  # such as a command that the person ran
            out.notice(kind.lower() or "step", _TIMES.sub("", content))
        elif kind != "SYSTEM_MESSAGE":
            out.info.skip(kind or "record without a type")
        elif " sender=system " not in content:  # the report of a background task or a sub-agent
            out.notice("system_message", content)

    def _call(self, call: Record) -> None:
        arguments = call.get("args")
        if isinstance(arguments, dict):
            parsed = {key: parse_json(label(value), self.out.limits) for key, value in arguments.items()}
            if any(isinstance(value, str) for value in parsed.values()):  # only the full transcript has them plain
                arguments = {key: arguments[key] if value is None else value for key, value in parsed.items()}
        self._calls += 1
        self.out.call(text(call.get("name")), arguments, f"call_{self._calls}")
        self._waiting.append(f"call_{self._calls}")

    def _result(self, kind: str, step: Record, output: str) -> None:
        status = Status.FAILED if kind == "ERROR_MESSAGE" else _ENDINGS.get(label(step.get("status")), Status.COMPLETED)
        exit_code = integer(step.get("exit_code"))
        if stated := _EXIT.match(output):
            exit_code, output = int(stated[1] or 0), _INDENTED_LABEL.sub(r"\1", output)
        self.out.result(self._waiting.popleft(), output, status, exit_code=exit_code)


AGENT = Agent("antigravity", "Antigravity", recognises, read)
