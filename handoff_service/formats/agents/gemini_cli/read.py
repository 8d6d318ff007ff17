"""Gemini CLI's sessions: one JSON document, or JSONL in which a message is written again when it changes."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, label, mapping, moment, section, sequence, text, total
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.gemini.read import function_response

_REFERENCED_FILES = "--- Content from referenced files ---"
_INJECTED = ("System: Please continue.", "<session_context>")
_ENDINGS = {"success": Status.COMPLETED, "error": Status.FAILED, "cancelled": Status.INTERRUPTED}


def recognises(record: Record) -> bool:
    return _is_header(record) or (record.get("type") == "gemini" and "content" in record)


def _is_header(record: Record) -> bool:
    return "sessionId" in record and "projectHash" in record


def read(source: Source) -> Log:
    header = source.head or section(next(source.sample(LogInfo("")), None))
    session_id = label(header.get("sessionId"))
    if header.get("kind") == "subagent":  # some versions give it the id of its parent
        session_id += f"/agent-{label(header.get('startTime'))}"
    info = LogInfo("gemini-cli", session_id, title=label(header.get("summary")))
    return Log(info, GeminiCliReader(Transcript(info, source.limits)).events(source))


def _writes(records: Iterable[object], info: LogInfo) -> Iterator[tuple[str, object]]:
    """Each message or rewind with its id, including the messages that an update lists."""
    for value in records:
        record = section(value)
        update = section(record["$set"]) if "$set" in record else record if _is_header(record) else None
        if update is None:
            yield label(record.get("id")), value
            continue
        info.title = label(update.get("summary")) or info.title
        if isinstance(messages := update.get("messages"), list):
            yield from ((label(section(message).get("id")), message) for message in messages)


def _standing(records: Iterable[object]) -> OrderedDict[str | int, int]:
    """For each message that no rewind removed, in order, the number of its last write."""
    last_writes: OrderedDict[str | int, int] = OrderedDict()
    for number, (message_id, message) in enumerate(_writes(records, LogInfo(""))):
        target = section(message).get("$rewindTo")
        if target is None:
            last_writes[message_id or number] = number
        while isinstance(target, str) and target in last_writes:
            last_writes.popitem()
    return last_writes


class GeminiCliReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._message, self._final_versions(source))
        yield from self.out.finish()

    def _final_versions(self, source: Source) -> Iterator[object]:
        """The last version of each message, in the place of its first."""
        due = list(reversed(_standing(source.survey()).values()))
        wanted = set(due)
        early: dict[int, object] = {}
        for number, (_, message) in enumerate(_writes(source.records(self.out.info), self.out.info)):
            if number in wanted:
                early[number] = message
            while due and due[-1] in early:
                yield early.pop(due.pop())

    def _message(self, message: Record) -> None:
        out, kind = self.out, text(message.get("type"))
        if kind == "user":
            sent, files = self._content(message.get("content"))
            typed = self._content(message.get("displayContent"))[0]
            if typed or not sent.startswith(_INJECTED):
                said, expanded, _ = sent.partition(_REFERENCED_FILES)
                out.say(Kind.USER_MESSAGE, typed or (said.rstrip("\n") if expanded else said), files)
        elif kind == "gemini":
            self._reply(message)
        elif kind == "error":
            out.say(Kind.ERROR, self._content(message.get("content"))[0])
        elif kind == "info" and message.get("content") == "Request cancelled.":
            out.say(Kind.INTERRUPTION, message["content"])
        elif kind not in ("info", "warning"):
            out.info.skip(kind or "record without a type")

    def _content(self, content: object) -> tuple[str, tuple[Attachment, ...]]:
        """Text and files. Calls, results and thoughts that stand among the parts repeat the message's own fields."""
        texts, files = [], []
        for value in content if isinstance(content, list) else [] if content is None else [content]:
            part = {"text": value} if isinstance(value, str) else mapping(value)
            if "text" in part:
                texts.append("" if part.get("thought") else text(part["text"]))
            elif file := attachment(part):
                files.append(file)
            elif "functionCall" not in part and "functionResponse" not in part:
                self.out.info.skip(f"part {next(iter(part), '')}")
        return "\n".join(filter(None, texts)), tuple(files)

    def _reply(self, message: Record) -> None:
        out, reply_id = self.out, label(message.get("id"))
        out.info.model = label(message.get("model")) or out.info.model
        out.start_reply(reply_id)
        out.read(self._thoughts, message, "thoughts")
        said, files = self._content(message.get("content"))
        out.reply(Kind.ASSISTANT_MESSAGE, said, attachments=files)
        for call in sequence(message.get("toolCalls")):
            out.read(self._call, call, "tool call")
        tokens = section(message.get("tokens"))
        used = total(tokens, "total") or total(tokens, "input", "output", "thoughts", "tool")
        out.turn(reply_id, total(tokens, "input"), used, moment(message.get("timestamp")))

    def _thoughts(self, message: Record) -> None:
        thoughts = map(mapping, sequence(message.get("thoughts")))
        lines = chain.from_iterable((text(t.get("subject")), text(t.get("description"))) for t in thoughts)
        self.out.reply(Kind.REASONING, "\n".join(filter(None, lines)))

    def _call(self, call: Record) -> None:
        out, name, call_id = self.out, text(call.get("name")), text(call.get("id"))
        out.call(name, call.get("args"), call_id)
        result, status = call.get("result"), _ENDINGS.get(label(call.get("status")))
        if status is None and not result:
            return
        said, files = self._content(result)
        parts = map(section, result if isinstance(result, list) else [result])
        answers = [mapping(part["functionResponse"]) for part in parts if "functionResponse" in part]
        responses = [function_response(mapping(answer.get("response")), out.limits) for answer in answers]
        if status in (None, Status.COMPLETED):
            status = responses[0][1] if responses else Status.COMPLETED
        output = "\n".join(filter(None, [*(output for output, _ in responses), said]))
        out.result(call_id, output, status or Status.COMPLETED, name=name, attachments=files)
