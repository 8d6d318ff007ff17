"""Qwen Code's JSONL: Gemini's parts, in records that form a tree."""

from collections.abc import Iterator

from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.agents.common.branches import last_branch
from handoff_service.formats.agents.common.gemini_parts import read_prompt, tool_response
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.markup import without_leading
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, first, label, mapping, moment, section, sequence, text, total
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.history import read_content

_ENDINGS = {"error": Status.FAILED, "cancelled": Status.INTERRUPTED}
_API_ERROR = "qwen-code.api_error"
_START_OF_CONTEXT = ("This is the Qwen Code.", "Got it. Thanks for the")
_TYPED_SUBTYPES = ("", "mid_turn_user_message", "realtime_message", "agent_mention")


def recognises(record: Record) -> bool:
    return "uuid" in record and "sessionId" in record and "parts" in section(record.get("message"))


def read(source: Source) -> Log:
    opening = source.first(recognises)
    session_id = label(opening.get("sessionId"))
    if is_subagent := bool(opening.get("isSidechain")):
        session_id += f"/agent-{label(first(opening, 'agentId', 'uuid'))}"
    info = LogInfo("qwen-code", session_id, cwd=label(opening.get("cwd")))
    return Log(info, QwenCodeReader(Transcript(info, source.limits), is_subagent).events(source))


class QwenCodeReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript, is_subagent: bool) -> None:
        self.out = out
        self._is_subagent = is_subagent
        self._as_typed = ""  # the next prompt, before its @files are expanded
        self._first_context = ""  # what the model's context starts with: a compression that keeps it has no summary

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._record, last_branch(source, self.out.info, "uuid", "parentUuid"))
        yield from self.out.finish()

    def _record(self, record: Record) -> None:
        kind, payload = text(record.get("type")), section(record.get("systemPayload"))
        if record.get("isSidechain") and not self._is_subagent:
            return
        if kind == "system":
            self._system(label(record.get("subtype")), payload)
            return
        if kind not in ("user", "assistant", "tool_result"):
            self.out.info.skip(kind or "record without a type")
            return
        parts = [mapping(part) for part in sequence(mapping(record.get("message")).get("parts"))]
        if kind == "assistant":
            self._reply(record, parts)
        elif kind == "tool_result":
            self._results(parts, section(record.get("toolCallResult")))
        else:
            self._user(record, parts, label(payload.get("displayText")))

    def _user(self, record: Record, parts: list[Record], as_typed: str) -> None:
        texts = [text(part["text"]) for part in parts if "text" in part]
        files = tuple(filter(None, map(attachment, parts)))
        provenance, subtype = label(record.get("provenance")), label(record.get("subtype"))
        if provenance != "real_user" and (provenance or subtype not in _TYPED_SUBTYPES) and not self._is_subagent:
            self.out.notice(subtype or f"{provenance}_message", "\n".join(texts))
        else:
            self._first_context = self._first_context or next(iter(texts), "")
            if self._as_typed and texts[:1] == [self._as_typed]:
                as_typed = self._as_typed
            read_prompt(self.out, [as_typed] if as_typed else texts, files)

    def _reply(self, record: Record, parts: list[Record]) -> None:
        out, reply_id, counts = self.out, label(record.get("uuid")), section(record.get("usageMetadata"))
        out.info.model = label(record.get("model")) or out.info.model
        out.start_reply(reply_id)
        out.reply(Kind.REASONING, "".join(text(part.get("text")) for part in parts if part.get("thought")))
        read_content(out, Kind.ASSISTANT_MESSAGE, [part for part in parts if not part.get("thought")])
        used = total(counts, "totalTokenCount") or total(counts, "promptTokenCount", "candidatesTokenCount")
        time, window = moment(record.get("timestamp")), total(record, "contextWindowSize")
        out.turn(reply_id, total(counts, "promptTokenCount"), used, time, window)

    def _results(self, parts: list[Record], outcome: Record) -> None:
        answers = [mapping(part["functionResponse"]) for part in parts if "functionResponse" in part]
        beside = list(filter(None, map(attachment, parts)))
        for answer in answers:
            output, status = tool_response(self.out, answer)
            if len(answers) == 1:
                status = _ENDINGS.get(label(outcome.get("status")), status)
            files = (*beside, *filter(None, (attachment(mapping(part)) for part in sequence(answer.get("parts")))))
            self.out.result(text(answer.get("id")), output, status, name=text(answer.get("name")), attachments=files)
            beside = []

    def _system(self, subtype: str, payload: Record) -> None:
        if subtype == "at_command":
            self._as_typed = label(payload.get("userText"))
        elif subtype == "custom_title":
            self.out.info.title = label(payload.get("customTitle"))
        elif subtype == "chat_compression":  # the new context: a summary, if it has one, and copies of the last turns
            contents = map(mapping, sequence(payload.get("compressedHistory"))[:3])
            texts = (label(section(part).get("text")) for it in contents for part in sequence(it.get("parts")))
            own = (without_leading(said, frozenset({"system-reminder"})) for said in texts)
            summary = next((said for said in own if said and not said.startswith(_START_OF_CONTEXT)), "")
            if summary != self._first_context:
                self.out.say(Kind.SUMMARY, summary)
            self._first_context = summary
        elif subtype == "ui_telemetry" and (event := section(payload.get("uiEvent"))).get("event.name") == _API_ERROR:
            self.out.say(Kind.ERROR, label(first(event, "error_message", "error")))


AGENT = Agent("qwen-code", "Qwen Code", recognises, read)
