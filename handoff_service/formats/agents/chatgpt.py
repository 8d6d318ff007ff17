"""ChatGPT's data export: a list of conversations, each a tree in which an edited prompt starts a branch.

Its ZIP also holds uploads and generated images, in any folder. Each one's name starts with the id that messages use.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, starmap

from handoff_service.core.errors import invalid
from handoff_service.core.text import one_line, printable
from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.parsing.containers import LogFile, unreadable
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    DEFAULT_LIMITS,
    Record,
    first,
    integer,
    label,
    mapping,
    moment,
    parse_json,
    section,
    sequence,
    text,
    to_json,
)

_ENTITY = re.compile("\ue200(?:product_)?entity\ue202([^\ue200\ue201]*)\ue201")
_CITATION = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]| ?【\\d+(?::\\d+)?†[^【】]*】")
_FILE_ID = re.compile(r"file[-_][A-Za-z0-9]+")
_NOT_SAID = frozenset({"user_editable_context", "model_editable_context", "reasoning_recap"})
_TEXT_FIELDS = ("text", "result", "content", "summary")


def recognises(record: Record) -> bool:
    return isinstance(record.get("mapping"), dict) and ("current_node" in record or "title" in record)


def extract(source: Source) -> tuple[Record, Mapping[str, LogFile]]:
    """The chosen conversation, and the files of the archive that it mentions."""
    chat = _chosen(source)
    mentioned = set(_FILE_ID.findall(json.dumps(_shown_branch(chat, LogInfo("")))))
    return chat, {file_id: file for file_id, file in _files_by_id(source).items() if file_id in mentioned}


def _files_by_id(source: Source) -> dict[str, LogFile]:
    ids = ((_FILE_ID.match(name.rpartition("/")[2]), file) for name, file in source.archive.items())
    return {found[0]: file for found, file in ids if found}


def _chosen(source: Source) -> Record:
    """The conversation whose id or title the user gave, or its number in the list, or the only one."""
    listed = [(_id(it), label(it.get("title")), _time(it), n) for n, it in enumerate(_conversations(source))]
    listed.sort(key=lambda row: row[2], reverse=True)
    numbered, wanted = list(enumerate(listed, 1)), source.conversation.strip().casefold()
    matches = numbered
    if wanted:
        matches = (
            [(number, row) for number, row in numbered if wanted.rpartition("/c/")[2] == row[0].casefold()]
            or [(number, row) for number, row in numbered if wanted == row[1].strip().casefold()]
            or [(number, row) for number, row in numbered if wanted == str(number)]
            or [(number, row) for number, row in numbered if wanted in row[1].casefold()]
            or [(number, row) for number, row in numbered if row[0].casefold().startswith(wanted)]
        )
    if len(matches) == 1:
        return next(it for n, it in enumerate(_conversations(source)) if n == matches[0][1][3])
    lines = "".join(
        f"\n{number:>4}  {one_line(chat_id, 40)}  {time[:10]}  {one_line(title, 60)}"
        for number, (chat_id, title, time, _) in matches or numbered
    )
    problem = f"{len(matches):,} conversations"
    problem = f"{problem} match {one_line(source.conversation, 60)!r}" if wanted else f"the export holds {problem}"
    advice = "choose one with `handoff import FILE --conversation`, by its id, title or number"
    raise invalid(printable(f"{problem}: {advice}{lines}\n"), conversations=len(listed))


def read(source: Source) -> Log:
    chat, files = _chosen(source), _files_by_id(source)
    info = LogInfo("chatgpt", _id(chat), label(chat.get("title")), model=label(chat.get("default_model_slug")))
    return Log(info, ChatGptReader(Transcript(info, source.limits), files).events(_shown_branch(chat, info)))


def _conversations(source: Source) -> Iterator[Record]:
    info = LogInfo("")
    parts = chain([source], (Source(part, source.limits) for part in source.companions.values()))
    yield from filter(recognises, (section(record) for part in parts for record in part.sample(info)))
    if info.warnings:
        raise unreadable(f"the export is damaged ({info.warnings[0]}): download it again")


def _id(chat: Record) -> str:
    return label(first(chat, "conversation_id", "id"))


def _time(chat: Record) -> str:
    return str(moment(first(chat, "update_time", "create_time")) or "")


def _shown_branch(chat: Record, info: LogInfo) -> list[object]:
    """The messages from the root to the one that the user saw last."""
    nodes = {key: section(node) for key, node in chat["mapping"].items()}
    key = label(chat.get("current_node"))
    if nodes and key not in nodes:
        parents = {label(node.get("parent")) for node in nodes.values()}
        leaves = [key for key in reversed(nodes) if key not in parents] or list(nodes)
        key = max(leaves, key=lambda leaf: _time(section(nodes[leaf].get("message"))))
        if len(leaves) > 1:
            info.warn("the export does not say which branch was shown last, so the newest is read")
    branch = []
    while key in nodes:
        node = nodes.pop(key)
        branch.append(node.get("message"))
        key = label(node.get("parent"))
    if key and nodes:
        info.warn("the export lacks a message of this conversation, so what came before it is left out")
    return [message for message in reversed(branch) if message is not None]


class ChatGptReader:
    """Turns the messages of one branch into items. A call has no id, and its result can take several messages."""

    def __init__(self, out: Transcript, archive: Mapping[str, LogFile]) -> None:
        self.out = out
        self._archive = archive
        self._item_bytes = self._all_bytes = 0
        self._calls = 0
        self._tool = ""
        self._outputs: list[str] = []
        self._files: list[Attachment] = []
        self._status = Status.COMPLETED

    def events(self, messages: list[object]) -> Iterator[Event]:
        yield from self.out.stream(self._message, messages)
        self._end_call()
        yield from self.out.finish()

    def _message(self, message: Record) -> None:
        out, author, about = self.out, mapping(message.get("author")), section(message.get("metadata"))
        content, role = mapping(message.get("content")), text(author.get("role"))
        kind = text(content.get("content_type"))
        if kind in _NOT_SAID or (role != "tool" and about.get("is_visually_hidden_from_conversation")):
            return
        if role != "tool":
            self._item_bytes = 0
        said, files = self._content(content, about)
        if role == "tool":
            if not self._tool and (said or files):
                self._call(label(author.get("name")) or "tool", "{}")
            self._outputs.append(said)
            self._files += files
            if kind == "system_error" or label(section(about.get("aggregate_result")).get("status")).startswith("fail"):
                self._status = Status.FAILED
            return
        self._end_call()
        if role == "user":
            out.say(Kind.USER_MESSAGE, said, files)
        elif role == "assistant":
            out.info.model = label(about.get("model_slug")) or out.info.model
            if (recipient := label(message.get("recipient"))) not in ("", "all"):
                self._call(recipient, said)
            elif kind == "thoughts":
                thoughts = (text(mapping(it).get("content")) for it in sequence(content.get("thoughts")))
                out.reply(Kind.REASONING, "\n\n".join(thoughts))
            else:
                out.reply(Kind.ASSISTANT_MESSAGE, _without_citations(said), attachments=files)
        elif role == "system":
            out.say(Kind.SYSTEM_MESSAGE, said)
        else:
            out.info.skip(f"role {role}")

    def _content(self, content: Record, about: Record) -> tuple[str, tuple[Attachment, ...]]:
        uploads = {label(it.get("id")): it for it in map(mapping, sequence(about.get("attachments")))}
        texts, files = [], []
        for part in sequence(content.get("parts")):
            if isinstance(part, str):
                texts.append(text(part))
            elif "text" in section(part):  # what was spoken
                texts.append(text(part["text"]))
            elif (kind := label(section(part).get("content_type"))) == "image_asset_pointer":
                file_id = label(part.get("asset_pointer")).rpartition("/")[2]
                facts = {"name": file_id, "mime_type": "image/*", **part, **uploads.pop(file_id, {})}
                files.append(self._file(file_id, facts))
            elif not kind.endswith("asset_pointer"):
                self.out.info.skip(f"part {kind}")
        if "parts" not in content and "thoughts" not in content:
            value = first(content, *_TEXT_FIELDS)
            if value is None:
                self.out.info.skip(f"content {label(content.get('content_type'))}")
            texts.append(text(value) if isinstance(value, str | None) else to_json(value, self.out.limits))
        return "\n".join(filter(None, texts)), (*files, *starmap(self._file, uploads.items()))

    def _file(self, file_id: str, facts: Record) -> Attachment:
        width, height = (max(integer(facts.get(side)) or 0, 0) for side in ("width", "height"))
        name, media_type = label(facts.get("name")), label(first(facts, "mime_type", "mimeType"))
        return Attachment(name, media_type, width, height, data=self._content_of(file_id))

    def _content_of(self, file_id: str) -> bytes:
        """A file past the item's room for files is only named, so that it does not cost the conversation."""
        if file_id not in self._archive:
            return b""
        limits = self.out.limits
        if not (data := self._archive[file_id].read_within(limits.archived_file_bytes - self._item_bytes)):
            self.out.info.warn(f"{file_id} is only named: it is empty, damaged, or too large for limits.item_bytes")
        self._item_bytes, self._all_bytes = self._item_bytes + len(data), self._all_bytes + len(data)
        limits.check("log_bytes", self._all_bytes, "the size of the conversation's files in bytes")
        return data

    def _call(self, tool: str, arguments: str) -> None:
        self._calls += 1
        self._tool = tool
        self.out.call(tool, arguments, f"call_{self._calls}")

    def _end_call(self) -> None:
        if self._tool:
            output = "\n".join(filter(None, self._outputs))
            self.out.result(f"call_{self._calls}", output, self._status, attachments=tuple(self._files))
            self.out.end_reply()
        self._tool, self._outputs, self._files, self._status = "", [], [], Status.COMPLETED


def _without_citations(said: str) -> str:
    """The marks mean nothing outside ChatGPT. An entity's mark stands in a sentence for its name, which stays."""

    def name(entity: re.Match[str]) -> str:
        fields = parse_json(entity[1], DEFAULT_LIMITS)
        return label(fields[1]) if isinstance(fields, list) and len(fields) > 1 else ""

    plain = _CITATION.sub("", _ENTITY.sub(name, said))
    return said if plain == said else plain.rstrip()


AGENT = Agent("chatgpt", "ChatGPT", recognises, read, extract=extract)
