"""Cursor's agent transcripts. They hold no results, usage or session id, so one is known again by its content."""

import re
from collections.abc import Iterator

from handoff_service.core.thread.items import Kind
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.markup import inside, opening_tag, without_leading
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    label,
    mapping,
    section,
    sequence,
    text,
)
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.history import read_content

_NO_RESULT = "(Cursor does not record results)"
_HIDDEN_REASONING = re.compile(r"(?:\A|\n)\[REDACTED\]\s*\Z|^\[REDACTED\]\n+", re.MULTILINE)
_CONTEXT_TAGS = frozenset(
    {"timestamp", "user_info", "git_status", "rules", "attached_files", "image_files", "system_reminder"}
    | {"open_and_recently_viewed_files", "agent_transcripts", "agent_skills", "manually_attached_skills"}
    | {"external_links", "additional_data", "cursor_commands", "project_layout", "available_subagent_types"}
)


def recognises(record: Record) -> bool:
    is_message = record.get("role") in ("user", "assistant") and "content" in section(record.get("message"))
    return is_message and "content" not in record


def read(source: Source) -> Log:
    out = Transcript(LogInfo("cursor"), source.limits)

    def events() -> Iterator[Event]:
        yield from out.stream(CursorReader(out).record, source.records(out.info))
        yield from out.finish()

    return Log(out.info, events())


class CursorReader:
    """Turns the records of one transcript into items."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self._calls = 0

    def record(self, record: Record) -> None:
        out, role = self.out, text(record.get("role"))
        if role in ("user", "assistant"):
            content = mapping(record.get("message")).get("content")
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else sequence(content)
            out.end_reply()
            if role == "user":
                self._user([mapping(block) for block in blocks])
            for block in blocks if role == "assistant" else ():
                out.read(self._block, block, "block")
        elif record.get("type") != "turn_ended":
            out.info.skip(f"role {role}" if role else label(record.get("type")) or "record without a type")
        elif record.get("status") == "aborted":
            out.say(Kind.INTERRUPTION, label(record.get("error")) or "Turn aborted")
        elif record.get("status") == "error":
            out.say(Kind.ERROR, label(record.get("error")) or "The turn failed")

    def _user(self, blocks: list[Record]) -> None:
        texts, files = [], []
        for block in blocks:
            if block.get("type") == "text":
                texts.append(without_leading(text(block.get("text")), _CONTEXT_TAGS))
            elif file := attachment(block):
                files.append(file)
            else:
                self.out.info.skip(f"block {label(block.get('type'))}")
        said = "\n\n".join(filter(None, texts))
        if "<user_query>" in said and "</user_query>" in said:
            said = inside(said, "user_query").strip("\r\n")
        elif (tag := opening_tag(said)).endswith("notification"):
            self.out.notice(tag, said)
            return
        self.out.say(Kind.USER_MESSAGE, said, tuple(files))

    def _block(self, block: Record) -> None:
        out, kind = self.out, text(block.get("type"))
        if kind == "text":
            said = text(block.get("text"))
            shown = _HIDDEN_REASONING.sub("", said)
            out.reply(Kind.ASSISTANT_MESSAGE, said if shown == said else shown.strip())
        elif kind == "tool_use":
            self._calls += 1
            out.call(text(block.get("name")), block.get("input"), f"call_{self._calls}")
            out.result(f"call_{self._calls}", _NO_RESULT)
        else:
            read_content(out, Kind.ASSISTANT_MESSAGE, [block])


AGENT = Agent("cursor", "Cursor", recognises, read)
