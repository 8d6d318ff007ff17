"""Recognising our own handoffs in a history, so that handoffs never nest."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from handoff_service.core.request.layout import END_OF_HISTORY, MARKERS
from handoff_service.core.request.note import CARRY_ON, NO_ITEMS, OPENING
from handoff_service.core.thread.items import Item, Kind, Status
from handoff_service.core.thread.projection import describe

_MARKER = rf"[{MARKERS}](?:\d{{1,9}}[{MARKERS}])?"
_NOTE = re.compile(
    rf"^(?P<marker>{_MARKER}) {OPENING} (?P<thread>[^\n]{{1,200}}?) \("
    rf"(?:{NO_ITEMS}\)\.|"
    r"in file (?P<file>[^\n]{1,4096}?)\): |[^\n()]{0,60}items #[\d#-]{1,30}\): (?P<selected>\d{1,9}) selected).*",
    re.MULTILINE,
)
_NOTE_IN_OUTPUT = re.compile(_NOTE.pattern.removeprefix("^"))
"""A command may put a line's number or its file's name before it."""
_HEADER = re.compile(r"#\d+ (?P<label>[a-z, ]+?)(?P<preview> \(.*\))?")
_FILLER = re.compile(r"\([A-Z][a-z ]{1,40}\.\)")
"""What a renderer puts where a format demands a turn."""
_FENCE = re.compile(r"^(?:```|~~~)", re.MULTILINE)
_NEXT_COMMAND = re.compile(r"&&|\|\||[;\n]")
_DESCRIBED = {describe(kind, status): (kind, status) for kind in Kind for status in Status}
_MESSAGES = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)
_GAP = Item(Kind.INTERRUPTION, "An earlier handoff left items out here.")


class Found(NamedTuple):
    """`echo_of` names the thread when the item only repeats what a handoff took from it."""

    item: Item
    echo_of: str = ""


def launch_prompt(thread_id: str, path: str, user_text: str, advice: str = "") -> str:
    """A first prompt that sends an agent to the handoff in a file, in a form that `Unnester` knows."""
    mark = MARKERS[0]
    note = (
        f"{mark} {OPENING} {thread_id} (in file {path}): read all of that file first. It is the conversation so far"
        f" with another agent. {advice}"
    )
    return f"{note.strip()}\n\n{mark} {END_OF_HISTORY}\n\n{user_text if user_text.strip() else CARRY_ON}"


class Unnester:
    """Turns a handoff's messages back into the items that they showed, and passes other items through.

    A caller that holds the source thread drops the echoes. One that does not keeps them, and loses nothing.
    """

    def __init__(self) -> None:
        self.sources: list[str] = []
        self._files: dict[str, str] = {}
        self._candidate: _Candidate | None = None

    def all(self, items: Iterable[Item]) -> Iterator[Found]:
        for item in items:
            if self._candidate and not self._candidate.take(item):
                yield from self._settle()
            if self._candidate is None:
                yield from self._outside(item)
            if self._candidate and self._candidate.ended:
                yield from self._settle()
        yield from self._settle()

    def _outside(self, item: Item) -> Iterator[Found]:
        if item.kind is Kind.USER_MESSAGE:
            if OPENING in item.text and (note := _NOTE.search(item.text)):
                self._candidate = _Candidate(item, note)
            elif not (self.sources and item.text.strip() == CARRY_ON):
                yield Found(item)
            return
        arguments = item.call.arguments if item.call and item.kind is not Kind.FILE_CHANGE else ""
        name = next((name for name in self._files if name in arguments), "")
        if not name:
            yield Found(item)
        elif all(name in part for part in _NEXT_COMMAND.split(item.command) if part.strip()):
            yield Found(item, self._files[name])
        else:  # the command did more than read the file
            yield Found(replace(item, output=_without_handoff(item.output)))

    def _settle(self) -> Iterator[Found]:
        candidate, self._candidate = self._candidate, None
        if candidate is None:
            return
        if not candidate.is_handoff:
            yield from map(Found, candidate.taken)
            return
        if candidate.thread not in self.sources:
            self.sources.append(candidate.thread)
        if candidate.file:
            self._files[candidate.file] = candidate.thread
        yield from candidate.found


class _Candidate:
    """The items from a note on. Someone may only be quoting the note, so they are held until a whole handoff shows."""

    def __init__(self, item: Item, note: re.Match[str]) -> None:
        self.thread, self.file = note["thread"], re.split(r"[/\\]", note["file"] or "")[-1]
        self.taken = [item]
        self.found: list[Found] = []
        self.ended = False
        self._marker, self._expected = note["marker"], int(note["selected"] or 0)
        preface, rest = item.text[: note.start()].strip(), item.text[note.end() :]
        if note[0].endswith("\r"):
            rest = rest.replace("\r\n", "\n")
        in_code_block = len(_FENCE.findall(preface)) % 2 == 1
        self._quoted = in_code_block or bool(self.file and preface) or bool(rest.strip() and not self._is_ours(rest))
        if preface:
            self.found.append(Found(Item(Kind.USER_MESSAGE, preface)))
        self._unpack(item, rest)

    @property
    def is_handoff(self) -> bool:
        """One that stops inside a tool loop ends on native results, with no closing line."""
        return not self._quoted and (self.ended or (self._expected == 0 and self.taken[-1].call is not None))

    def take(self, item: Item) -> bool:
        """Whether `item` continues the handoff."""
        if self._quoted:
            return False
        if item.call and self._expected > 0:
            self._expected -= 1
            self.found.append(Found(item, self.thread))
        elif item.kind in _MESSAGES and self._is_ours(item.text):
            self._unpack(item, item.text)
        elif not (item.kind in _MESSAGES and _FILLER.fullmatch(item.text)):
            return False
        self.taken.append(item)
        return True

    def _is_ours(self, text: str) -> bool:
        return text.lstrip().startswith(f"{self._marker} ")

    def _unpack(self, item: Item, text: str) -> None:
        history, ended, rest = text.partition(f"{self._marker} {END_OF_HISTORY}")
        blocks = f"\n\n{history.lstrip()}".removesuffix("\n\n" if ended else "").split(f"\n\n{self._marker} ")
        self.found += [Found(shown, self.thread) for shown in map(self._shown, blocks[1:]) if shown]
        self.ended = bool(ended)
        rest = rest.lstrip("\r\n")
        if ended and (rest.strip() not in ("", CARRY_ON) or item.attachments):
            self.found.append(Found(Item(item.kind, rest, attachments=item.attachments)))

    def _shown(self, block: str) -> Item | None:
        line, _, body = block.partition("\n")
        header = _HEADER.fullmatch(line)
        if header and header["label"] in _DESCRIBED:
            kind, status = _DESCRIBED[header["label"]]
            self._expected -= not header["preview"]
            return Item(kind, body.replace(f"\n{self._marker} ", "\n… "), status)
        if line.startswith("summary"):
            return Item(Kind.SUMMARY, body)
        return _GAP if line.startswith("omitted") else None


def _without_handoff(output: str) -> str:
    """`output` without the stretch from a handoff's note to the last of that handoff's lines."""
    note = _NOTE_IN_OUTPUT.search(output)
    if note is None:
        return output
    ours = re.compile(rf"{note['marker']} (?:#\d|omitted #|(?P<end>{END_OF_HISTORY}))")
    last_line = note.start()
    for line in ours.finditer(output, note.end()):
        last_line = line.start()
        if line["end"]:
            break
    return output[: note.start()] + "[a handoff's text]\n" + output[last_line:].partition("\n")[2]
