"""Recognising our own handoffs in a history, so that handoffs never nest.

Anyone can type what looks like a handoff, so text never rises above the role of the message that held it. A handoff
that the caller has proven is unpacked into echoes of its thread's items. Of any other, only the parts whose labels
agree with their message's role are unpacked, and the rest stays that message's text.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from handoff_service.core.handoff.proof import HandoffClaim, Repeats, ShownItem, is_same_text
from handoff_service.core.handoff.returned import CARRIER, with_returned
from handoff_service.core.request.excerpts import ELISION
from handoff_service.core.request.layout import END_OF_HISTORY, MARKERS, PART_LABELS
from handoff_service.core.request.note import CARRY_ON, DELTA_SCOPE, NO_ITEMS, OPENING
from handoff_service.core.selection.picks import Form
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Status, role_of
from handoff_service.core.thread.projection import OUTPUT_LABEL, describe
from handoff_service.core.work.text import RECORD_LABEL

_MARKER = rf"[{MARKERS}](?:\d{{1,9}}[{MARKERS}])?"
_NOTE = re.compile(
    rf"^(?P<marker>{_MARKER}) {OPENING} (?P<thread>[^\n]{{1,200}}?) \("
    rf"(?:{NO_ITEMS}\)\.|"
    r"in file (?P<file>[^\n]{1,4096}?)\): |"
    r"[^\n()]{0,60}items #(?P<first>\d{1,9})(?:-#(?P<last>\d{1,9}))?\): (?P<selected>\d{1,9}) selected).*",
    re.MULTILINE,
)
_NOTE_IN_OUTPUT = re.compile(_NOTE.pattern.removeprefix("^"))
"""A command may put a line's number or its file's name before it."""
_HEADER = re.compile(r"#(?P<position>\d{1,9}) (?P<label>[a-z, ]+?)(?P<preview> \(.*\))?")
_MESSAGE_IN_OUTPUT = re.compile(rf"{_MARKER} #(\d{{1,9}}) (?:user|assistant)\s*\n([^\n]{{1,300}})")
_REFERENCE = re.compile(r"^#\d+ |(?<=worked) at #\d+", re.MULTILINE)
_FILLER = re.compile(r"\([A-Z][a-z ]{1,40}\.\)")
"""What a renderer puts where a format demands a turn."""
_FENCE = re.compile(r"^(?:```|~~~)", re.MULTILINE)
_NEXT_COMMAND = re.compile(r"&&|\|\||[;\n]")
_DESCRIBED = {describe(kind, status): (kind, status) for kind in Kind for status in Status}
_MESSAGES = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)
_GAP = Item(Kind.INTERRUPTION, "An earlier handoff left items out here.")


class Found(NamedTuple):
    """An item of a history. `echo_of` names the thread when the item only repeats what a handoff took from it."""

    item: Item
    echo_of: str = ""


class _LabelledText(NamedTuple):
    """A labelled stretch of a message: its `text` with the label, and the `item` that it stands for, if any."""

    text: str
    item: Item | None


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

    `claims` collects what looked like a handoff, and `is_proven` and `repeats` go by index into it. `continues` names
    the thread whose proven handoff opens the history.

    A target with no system role has the prompt above the note, where someone who pastes a handoff has their own words.
    Only a stored thread tells the two apart for sure, so a caller that has none `infers_prompt` from the history.
    """

    def __init__(
        self,
        is_proven: Callable[[int], bool] = lambda index: False,
        repeats: Mapping[int, Repeats] | None = None,
        *,
        infers_prompt: bool = False,
    ) -> None:
        self.claims: list[HandoffClaim] = []
        self.continues = ""
        self._is_proven, self._repeats, self._infers_prompt = is_proven, repeats or {}, infers_prompt
        self._prompts: list[str] = []
        self._files: dict[str, HandoffClaim] = {}
        self._candidate: _Candidate | None = None
        self._has_begun = self._has_unpacked = self._awaits_turn = False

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
        opens, is_turn, self._awaits_turn = not self._has_begun, self._awaits_turn, False
        if opens and item.kind is Kind.SYSTEM_MESSAGE:
            self._prompts.append(item.text)
            repeats = self._repeats.get(0, Repeats())
            yield Found(item, repeats.thread_id if repeats.prompt else "")
            return
        if opens and item.kind not in PRIVATE_KINDS:
            self._has_begun = True
        if item.kind is Kind.USER_MESSAGE:
            if OPENING in item.text and (note := _NOTE.search(item.text)):
                self._candidate = _Candidate(item, note, opens)
            elif not (self._has_unpacked and item.text.strip() == CARRY_ON):
                yield self._turn(item) if is_turn else Found(item)
            return
        arguments = item.call.arguments if self._files and item.call and item.kind is not Kind.FILE_CHANGE else ""
        name = next((name for name in self._files if name in arguments), "") if arguments else ""
        if not name:
            yield Found(item)
            return
        claim = self._files[name]
        claim.excerpts |= {int(position): line for position, line in _MESSAGE_IN_OUTPUT.findall(item.output)}
        if all(name in part for part in _NEXT_COMMAND.split(item.command) if part.strip()):
            yield Found(item, claim.thread_id)
        else:  # the command did more than read the file
            yield Found(replace(item, output=_without_handoff(item.output)))

    def _turn(self, item: Item) -> Found:
        """The message on which the latest proven handoff ends."""
        self.claims[-1].turn = item.text
        repeats = self._repeats.get(len(self.claims) - 1, Repeats())
        return Found(item, repeats.thread_id if repeats.turn else "")

    def _settle(self) -> Iterator[Found]:
        candidate, self._candidate = self._candidate, None
        if candidate is None:
            return
        claim = candidate.claim
        if candidate.is_handoff:
            claim.prompts = self._prompts if claim.opens_log else ()
            self.claims.append(claim)
            if self._infers_prompt:
                candidate.infer_prompt()
        if candidate.is_handoff and self._is_proven(len(self.claims) - 1):
            self._has_unpacked = True
            self.continues = claim.thread_id if claim.opens_log else self.continues
            if claim.file:
                self._files[claim.file] = claim
            yield from candidate.as_echoes()
            yield from map(self._turn, candidate.new_turn)
            self._awaits_turn = candidate.ended and not candidate.new_turn
        elif candidate.is_handoff and candidate.can_unpack_by_role:
            self._has_unpacked = True
            yield from map(Found, candidate.by_role())
        else:
            yield from map(Found, candidate.taken)


class _Candidate:
    """A stretch of a history that may be a handoff: the items from a handoff's opening note on.

    Someone may only be quoting the note, so they are held until a whole handoff shows.
    """

    def __init__(self, item: Item, note: re.Match[str], opens_log: bool) -> None:
        preface, rest = item.text[: note.start()].strip(), item.text[note.end() :]
        file, first = re.split(r"[/\\]", note["file"] or "")[-1], int(note["first"] or 0)
        self.claim = HandoffClaim(note["thread"], opens_log, preface, first, int(note["last"] or first), file=file)
        self.taken = [item]
        self.ended = self._ends_on_result = False
        self._is_delta, self._is_under_prompt = DELTA_SCOPE in note[0], False
        self._marker, self._expected = note["marker"], int(note["selected"] or 0)
        self._read: list[tuple[Item, list[_LabelledText]]] = []
        self.new_turn: list[Item] = []
        if note[0].endswith("\r"):
            rest = rest.replace("\r\n", "\n")
        in_code_block = len(_FENCE.findall(preface)) % 2 == 1
        self._quoted = in_code_block or bool(file and preface) or bool(rest.strip() and not self._is_ours(rest))
        self._split(item, rest)

    @property
    def is_handoff(self) -> bool:
        """One that stops inside a tool loop ends on native results, with no closing line."""
        return not self._quoted and (self.ended or (self._expected == 0 and self._ends_on_result))

    @property
    def can_unpack_by_role(self) -> bool:
        """A handoff within a single message is a paste, and stays whole, unless the history begins with it."""
        if len(self.taken) > 1:
            return True
        message, parts = self._read[0]
        begins = self.claim.opens_log and (self._is_under_prompt or not self.claim.preface)
        return begins and any(self._agrees(message, part) for part in parts)

    def infer_prompt(self) -> None:
        """Take the preface for a system prompt if the history has the same one, or if the handoff's thread had one.

        A thread's prompt takes its first position, so the items then start later. It stays the user's text.
        """
        if is_same_text(self.claim.preface, "\n".join(self.claim.prompts)):
            self.claim.preface = ""
        self._is_under_prompt = self.claim.first > 1 and not self._is_delta

    def take(self, item: Item) -> bool:
        """Whether `item` continues the handoff."""
        if self._quoted:
            return False
        carrier = CARRIER.match(item.text) if item.kind is Kind.USER_MESSAGE else None
        said = item.text[carrier.end() :] if carrier else item.text
        if item.call and self._expected > 0:
            self._expected -= 1
            self.claim.results += [item.output] if item.status is Status.COMPLETED else []
            self._read.append((item, []))
        elif item.kind in _MESSAGES and self._is_ours(said):
            self._split(item, said)
        elif not (item.kind in _MESSAGES and _FILLER.fullmatch(item.text)):
            return False
        self._ends_on_result = bool(item.call or (self._ends_on_result and carrier and not said))
        self.taken.append(item)
        return True

    def as_echoes(self) -> Iterator[Found]:
        """A proven handoff's preface is its thread's system prompt, for a target that has no such role."""
        yield from (Found(item, self.claim.thread_id) for item in self._preface())
        for message, parts in self._read:
            shown = [message] if message.call else [part.item for part in parts if part.item]
            yield from (Found(item, self.claim.thread_id) for item in shown)

    def by_role(self) -> Iterator[Item]:
        items = self._preface()
        for message, parts in self._read:
            items += [message] if message.call else []
            for agrees, run in groupby(parts, partial(self._agrees, message)):
                if agrees:
                    items += [part.item for part in run if part.item]
                else:
                    items.append(Item(message.kind, "\n\n".join(part.text for part in run)))
        holders = (message for message in self.taken if not message.call and not self._carries(message))
        yield from with_returned(items, (it for message in holders for it in message.attachments))
        yield from self.new_turn

    def _carries(self, message: Item) -> bool:
        """Whether the message's attachments go with the new turn, which it holds too."""
        return message is self.taken[-1] and bool(self.new_turn)

    def _preface(self) -> list[Item]:
        return [Item(Kind.USER_MESSAGE, self.claim.preface)] if self.claim.preface else []

    def _agrees(self, message: Item, part: _LabelledText) -> bool:
        """A gap holds none of the message's words, and may lie on either side of a handoff that has both."""
        if part.item is _GAP and "\n" not in part.text:
            return len(self.taken) > 1
        if part.item is None or part.item.kind is Kind.SYSTEM_MESSAGE or part.item.kind in PRIVATE_KINDS:
            return False
        return role_of(part.item.kind) is role_of(message.kind)

    def _is_ours(self, text: str) -> bool:
        return text.lstrip().startswith(f"{self._marker} ")

    def _split(self, item: Item, text: str) -> None:
        history, ended, rest = text.partition(f"{self._marker} {END_OF_HISTORY}")
        blocks = f"\n\n{history.lstrip()}".removesuffix("\n\n" if ended else "").split(f"\n\n{self._marker} ")
        self._read.append(
            (item, [_LabelledText(f"{self._marker} {block}", self._shown(block)) for block in blocks[1:]])
        )
        self.ended = bool(ended)
        rest = rest.lstrip("\r\n")
        if ended and (rest.strip() not in ("", CARRY_ON) or item.attachments):
            self.new_turn.append(Item(item.kind, rest, attachments=item.attachments))

    def _shown(self, block: str) -> Item | None:
        line, _, body = block.partition("\n")
        header = _HEADER.fullmatch(line)
        if header and header["label"] in _DESCRIBED:
            kind, status = _DESCRIBED[header["label"]]
            whole = not header["preview"]
            self._expected -= whole
            pieces = (body,) if whole else self._pieces(body, header["preview"])
            self.claim.items.append(ShownItem(int(header["position"]), kind, status, whole, pieces))
            cut_off = f"\n{ELISION}" * (header["preview"] == f" ({PART_LABELS[Form.OPENING]})")
            return Item(kind, body.replace(f"\n{self._marker} ", "\n… ") + cut_off, status)
        if line.startswith(RECORD_LABEL):  # Its references mean nothing outside its own thread.
            return Item(Kind.TOOL_CALL, f"Earlier work:\n{_REFERENCE.sub('', body)}")
        if line.startswith("summary"):
            return Item(Kind.SUMMARY, body)
        if line.startswith("project notes"):
            self.claim.notes = body
        return _GAP if line.startswith("omitted") else None

    def _pieces(self, body: str, label: str) -> tuple[str, ...]:
        """The stretches of a shortened item that are its own words."""
        if label == f" ({PART_LABELS[Form.ANSWER]})":
            return (body.split(OUTPUT_LABEL, 1)[-1],)
        return tuple(re.split(rf"(?:\A|\n){re.escape(self._marker)} [^\n]*|\n{re.escape(ELISION)}\n", body))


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
