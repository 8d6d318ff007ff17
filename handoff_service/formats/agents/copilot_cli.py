"""GitHub Copilot CLI's `events.jsonl`."""

import re
from collections.abc import Iterator

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.parsing.log import Event, Log, LogInfo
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
from handoff_service.models.media import decoded

_BOOKKEEPING = (
    "session.", "assistant.", "tool.", "system.", "subagent.", "hook.", "permission.", "skill.", "model.",
    "user_input.", "elicitation.", "external_tool.", "exit_plan_mode.", "pending_messages.",
)  # fmt: skip
_EXIT = re.compile(r"<(?:exited|shellId: [^<>\n]{1,80} completed) with exit code (-?\d{1,9})>\s*\Z")
_REFUSAL = "The user rejected this tool call. User feedback: "


def recognises(record: Record) -> bool:
    return (
        record.get("type") in ("session.start", "session.resume", "user.message", "assistant.message")
        and "data" in record
    )


def read(source: Source) -> Log:
    start = section(source.first(recognises).get("data"))
    info = LogInfo("copilot-cli", label(start.get("sessionId")), cwd=label(section(start.get("context")).get("cwd")))
    return Log(info, CopilotReader(Transcript(info, source.limits)).events(source))


class CopilotReader:
    """Turns the events of one session into items, without those of its sub-agents."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._feedback: dict[str, str] = {}  # the reason given for refusing a call, by the call's id

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._event, source.records(self.out.info))
        yield from self.out.finish()

    def _event(self, event: Record) -> None:
        out, kind, data = self.out, text(event.get("type")), mapping(event.get("data") or {})
        if event.get("agentId") or data.get("parentToolCallId"):
            return
        if kind == "user.message":
            self._user(data)
        elif kind == "assistant.message":
            self._reply(data)
        elif kind == "tool.user_requested":
            out.user_command(text(mapping(data.get("arguments")).get("command")), text(data.get("toolCallId")))
        elif kind == "tool.execution_complete":
            self._result(data)
        elif kind == "permission.completed":
            self._feedback[label(data.get("toolCallId"))] = label(section(data.get("result")).get("feedback"))
        elif kind == "system.notification":
            out.notice("system_notification", text(data.get("content")))
        elif kind == "session.compaction_complete":
            out.say(Kind.SUMMARY, text(data.get("summaryContent")))
        elif kind == "session.error":
            out.say(Kind.ERROR, text(data.get("message")))
        elif kind == "abort":
            out.say(Kind.INTERRUPTION, f"Turn aborted: {label(data.get('reason')) or 'interrupted'}")
        elif kind == "session.title_changed":
            out.info.title = label(data.get("title"))
        elif kind == "session.shutdown":  # the only event that says how full the context is
            used = total(data, "currentTokens")
            out.turn(label(event.get("id")), used, used, moment(event.get("timestamp")))
        elif not kind.startswith(_BOOKKEEPING):
            out.info.skip(kind or "record without a type")

    def _user(self, data: Record) -> None:
        said, sender = text(data.get("content")), label(data.get("source"))
        if sender in ("", "user") and not data.get("isAutopilotContinuation"):
            self.out.say(Kind.USER_MESSAGE, said, _files(data.get("attachments")))
        elif said and not sender.startswith("skill"):
            self.out.notice(f"{sender.partition('-')[0] or 'autopilot'}_message", said)

    def _reply(self, data: Record) -> None:
        out = self.out
        out.info.model = label(data.get("model")) or out.info.model
        out.start_reply(label(data.get("messageId")))
        out.reply(Kind.REASONING, text(data.get("reasoningText")))
        out.reply(Kind.ASSISTANT_MESSAGE, text(data.get("content")))
        for request in sequence(data.get("toolRequests")):
            out.read(self._call, request, "tool call")

    def _call(self, request: Record) -> None:
        self.out.call(text(request.get("name")), request.get("arguments"), text(request.get("toolCallId")))

    def _result(self, data: Record) -> None:
        result, error, call_id = section(data.get("result")), data.get("error"), text(data.get("toolCallId"))
        problem = label(error) or text(section(error).get("message"))
        output = "\n".join(filter(None, (text(result.get("content")), problem)))
        failed, stated = data.get("success") is False, _EXIT.search(output[-200:])
        status, exit_code = Status.FAILED if failed else Status.COMPLETED, int(stated[1]) if stated else None
        self.out.result(
            call_id, output, status, exit_code=exit_code, attachments=_files(result.get("binaryResultsForLlm"))
        )
        in_error = problem.removeprefix(_REFUSAL) if problem.startswith(_REFUSAL) else ""
        self.out.say(Kind.USER_MESSAGE, self._feedback.pop(call_id, "") or in_error)


def _files(values: object) -> tuple[Attachment, ...]:
    return tuple(
        Attachment(
            label(first(file, "displayName", "path", "filePath", "title")),
            label(file.get("mimeType")),
            data=decoded(label(file.get("data"))),
        )
        for file in map(section, sequence(values))
    )


AGENT = Agent("copilot-cli", "Copilot CLI", recognises, read)
