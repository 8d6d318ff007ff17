"""Gemini CLI's sessions: one JSON document, or JSONL in which a message is written again when it changes."""

import re
from collections.abc import Iterator
from itertools import chain

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.agents.common.gemini_parts import read_prompt, tool_response
from handoff_service.formats.agents.gemini_cli.versions import final_versions, is_header, is_snapshot
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, label, mapping, moment, section, sequence, text, total
from handoff_service.formats.wire.common.attachments import attachment

_ACKNOWLEDGEMENTS = ("Got it. Thanks for the additional context!", "Got it. Thanks for the context!")
_PLAN_FEEDBACK = re.compile(r"Plan rejected\. User feedback: (.*)\n\nThe plan is stored at", re.DOTALL)
_ENDINGS = {"success": Status.COMPLETED, "error": Status.FAILED, "cancelled": Status.INTERRUPTED}


def recognises(record: Record) -> bool:
    return is_header(record) or (record.get("type") == "gemini" and "content" in record)


def read(source: Source) -> Log:
    header = source.head or section(next(source.sample(LogInfo("")), None))
    session_id = label(header.get("sessionId"))
    if header.get("kind") == "subagent":  # some versions give it the id of its parent
        session_id += f"/agent-{label(header.get('startTime'))}"
    info = LogInfo("gemini-cli", session_id, title=label(header.get("summary")))
    return Log(info, GeminiCliReader(Transcript(info, source.limits)).events(source))


class GeminiCliReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._call_ids = {""}

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._message, final_versions(source, self.out.info))
        yield from self.out.finish()

    def _message(self, message: Record) -> None:
        out, kind = self.out, text(message.get("type"))
        if kind == "user":
            self._user(message)
        elif kind == "gemini":
            self._reply(message)
        elif kind == "error":
            out.say(Kind.ERROR, self._content(message.get("content"))[0])
        elif kind == "info" and message.get("content") == "Request cancelled.":
            out.say(Kind.INTERRUPTION, message["content"])
        elif kind not in ("info", "warning"):
            out.info.skip(kind or "record without a type")

    def _user(self, message: Record) -> None:
        out, content = self.out, message.get("content")
        for answer in _fields(content, "functionResponse"):
            if out.is_open(call_id := label(answer.get("id"))):
                out.result(call_id, *tool_response(out, answer))
        texts, files = self._parts(content)
        if _fields(content, "functionResponse"):
            files = ()  # a tool's, which its call has already
        if typed := self._content(message.get("displayContent"))[0]:
            out.say(Kind.USER_MESSAGE, typed, files)
        elif summary := next(filter(is_snapshot, texts), ""):
            out.say(Kind.SUMMARY, summary)
        else:
            read_prompt(out, texts, files)

    def _content(self, content: object) -> tuple[str, tuple[Attachment, ...]]:
        texts, files = self._parts(content)
        return "\n".join(filter(None, texts)), files

    def _parts(self, content: object) -> tuple[list[str], tuple[Attachment, ...]]:
        """Texts and files. Calls, results and thoughts that stand among the parts repeat the message's own fields."""
        texts, files = [], []
        for value in content if isinstance(content, list) else [] if content is None else [content]:
            part = {"text": value} if isinstance(value, str) else mapping(value)
            if "text" in part:
                texts.append("" if part.get("thought") else text(part["text"]))
            elif file := attachment(part):
                files.append(file)
            elif "functionCall" not in part and "functionResponse" not in part:
                self.out.info.skip(f"part {next(iter(part), '')}")
        return texts, tuple(files)

    def _reply(self, message: Record) -> None:
        out, reply_id = self.out, label(message.get("id"))
        out.info.model = label(message.get("model")) or out.info.model
        out.start_reply(reply_id)
        out.read(self._thoughts, message, "thoughts")
        said, files = self._content(message.get("content"))
        if said not in _ACKNOWLEDGEMENTS or "model" in message:  # or else it was put in the model's mouth
            out.reply(Kind.ASSISTANT_MESSAGE, said, attachments=files)
        in_parts = _fields(message.get("content"), "functionCall")  # alone in a message restored from the context
        restored = [call for call in in_parts if label(call.get("id")) not in self._call_ids]
        for call in sequence(message.get("toolCalls")) or restored:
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
        self._call_ids.add(call_id)
        result, status = call.get("result"), _ENDINGS.get(label(call.get("status")))
        if status is None and not result:
            return
        said, files = self._content(result)
        answers = _fields(result, "functionResponse")  # an amended result also holds those of parallel calls
        answers = [answer for answer in answers if answer.get("id") == call_id] or answers
        files += tuple(file for answer in answers for file in self._parts(answer.get("parts"))[1])
        responses = [tool_response(out, answer) for answer in answers]
        if status in (None, Status.COMPLETED):
            status = responses[0][1] if responses else Status.COMPLETED
        output = "\n".join(filter(None, [*(output for output, _ in responses), said]))
        out.result(call_id, output, status or Status.COMPLETED, name=name, attachments=files)
        if name == "exit_plan_mode" and (feedback := _PLAN_FEEDBACK.match(output)):
            out.say(Kind.USER_MESSAGE, feedback[1])


def _fields(content: object, key: str) -> list[Record]:
    """The values of the parts of one kind."""
    parts = map(section, content if isinstance(content, list) else [content])
    return [mapping(part[key]) for part in parts if key in part]
