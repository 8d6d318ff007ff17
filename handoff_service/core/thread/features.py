"""What selection knows about an item's content without loading its text.

Terms and names are held as signs: one character that stands for 20 bits of a hash. A thread's signs join into a string
that `str.find` searches at the speed of memory, so no index has to be built or kept. A rare clash only blurs a ranking.
"""

import re
import struct
from collections.abc import Container, Iterable
from itertools import chain, filterfalse, islice
from typing import NamedTuple
from zlib import crc32

from handoff_service.core.errors import invalid
from handoff_service.core.text import one_line
from handoff_service.core.thread.items import TOOL_KINDS, Item, Kind
from handoff_service.core.thread.terms import PIECE_HASHES, Memo, pieces_of
from handoff_service.core.work.facts import answer_text, call_line, read_work
from handoff_service.core.work.topics import Topic

NAME_WORDS = 3

_FORMAT = 2
_HEAD = struct.Struct("<BBIII")
_NUMBERS = 5
_FIRST_SIGN, _SIGN_BITS = 0x10000, 0xFFFFF
_OBJECT_BYTES = 520

_HEAD_CHARS = 48_000
_TAIL_CHARS = 16_000
_MOST_TERMS = 4_000
_MOST_NAMES = 600
_MOST_FILES = 50
_CALL_CHARS = 2_000
_SUBJECT_CHARS = 100
_DISTINCTIVE_CHARS = 200
_ROOT_LETTERS = 5
_SHORTEST_NAME = 5

_SEGMENT = re.compile(rb"\w[\w.-]{3,78}[A-Za-z0-9]")
_CODE_LIKE = re.compile(rb"[a-z][A-Z]|_|\w\.[a-z]{1,4}(?![\w-]|\.\w)|\b(?=[a-f]*\d)[0-9a-f]{7,40}\b|\b[A-Z]{2,}-?\d{2}")
_NAME_WORD = re.compile(rb"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_ESCAPE = re.compile(rb"\\[nt]")
_SPEAKER = re.compile(r"(?:[\[(][^\])\n]{1,40}[\])] ?)?(\w{2,20})(?: \([^)\n]{1,40}\))?[:：]")
_RULE = re.compile(
    r"(?:^|[.!:;,\n-] ?|please |and |but )(?:never|always|do not|don['’]t(?! worry| forget)|avoid|only use)\b"
    r"|\b(?:must(?! be | have |'ve)|from now on|under no circumstances)|不要|不许|不准|禁止|必须|务必|ないで|必ず"
)
_RULE_CHARS = 4_000
_DATE = re.compile(
    r"(?:19|20)\d\d[-/年]\d|\d[/.]\d\d?[/.](?:19|20)\d\d"
    r"|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?,? (?:\d\d?[a-z]{0,2},? )?(?:19|20)\d\d"
)
_DATE_CHARS = 80
_SECOND_OPTION = re.compile(r"\n[#* ]{0,8}+(?:(?i:option|step) )?\(?[2B](?:[.):]| [—–-])")
_KEY = re.compile(r'"(\w{1,40})":')
_GUIDES = ("agents.md", "claude.md", "gemini.md", "contributing.md", ".cursorrules", "copilot-instructions.md")


class Trait:
    """The bits of `ItemFeatures.traits`."""

    RULE = 1
    """A user's message with words such as "never" or "from now on"."""
    DATED = 2
    """A message with a date near its start."""
    FINISHED = 4
    """A to-do list whose tasks are all done."""
    GUIDE = 8
    """The read of a file that tells agents how to work, such as `AGENTS.md`."""
    OPTIONS = 16
    """An assistant's message with a numbered or lettered list, which a reply may choose from."""


class ItemFeatures(NamedTuple):
    """What selection knows about one item. None of this text is ever sent: views are written from the items."""

    outcome: int
    """An `Outcome`."""
    traits: int
    action: int
    """A hash that is equal for calls that are the same, and zero for a message."""
    content: int
    """A hash of the text, or zero if that is short."""
    answer_bytes: int
    """The length of `answer_text`."""
    subject: str
    """The start of a message, or the call, on one line."""
    facts: str
    """A line for each `Fact`: its topic's letter and its key."""
    files: str
    """The signs of the files read or changed."""
    names: str
    """The signs of the identifiers, file names and hashes."""
    name_words: str
    """For each name, its sign again and the terms of its `NAME_WORDS` longest words."""
    terms: str
    """The signs of the words."""

    @property
    def weight(self) -> int:
        """About how many bytes this takes in memory."""
        signs = len(self.files) + len(self.names) + len(self.name_words) + len(self.terms)
        return _OBJECT_BYTES + 2 * (len(self.subject) + len(self.facts)) + 4 * signs

    @property
    def sets_rule(self) -> bool:
        return bool(self.traits & Trait.RULE)

    @property
    def is_dated(self) -> bool:
        return bool(self.traits & Trait.DATED)

    @property
    def speaker(self) -> str:
        """The name that a message opens with, as in `Ana: hello`."""
        label = _SPEAKER.match(self.subject)
        return label[1] if label else ""

    def pack(self) -> bytes:
        return bytes([_FORMAT]) + _HEAD.pack(*self[:_NUMBERS]) + "\0".join(map(str, self[_NUMBERS:])).encode()

    @classmethod
    def unpack(cls, data: bytes) -> "ItemFeatures":
        """`OUTDATED` for an older format."""
        if data[0] < _FORMAT:
            return OUTDATED
        if data[0] > _FORMAT:
            raise invalid(f"this thread was stored by a newer version of Handoff (feature format {data[0]}): upgrade")
        return tuple.__new__(cls, (*_HEAD.unpack_from(data, 1), *data[_HEAD.size + 1 :].decode().split("\0")))


OUTDATED = ItemFeatures(0, 0, 0, 0, 0, "", "", "", "", "", "")
"""Stands for features that an earlier release stored. They have to be made again from the item."""


def features_of(item: Item, text: str, pieces: list[bytes] | None = None) -> ItemFeatures:
    """`text` is the item's `shown_text`, and `pieces` its pieces if known. Of a long one, only the ends are read."""
    pieces = pieces or pieces_of(
        text if len(text) <= _HEAD_CHARS + _TAIL_CHARS else f"{text[:_HEAD_CHARS]} {text[-_TAIL_CHARS:]}"
    )
    terms = "".join(map(_TERM_SIGNS.__getitem__, pieces))
    if len(terms) > _MOST_TERMS:
        terms = _distinct(terms)[:_MOST_TERMS]
    raw = item.call.arguments[:_CALL_CHARS] if item.kind is Kind.TOOL_CALL and item.call else ""
    names = _names(pieces, set(map(str.encode, _KEY.findall(raw))))  # Keys belong to the tool, not to the work.
    outcome, facts = read_work(item)
    read = [key for topic, key in facts if topic is Topic.READ]
    return ItemFeatures(
        outcome=outcome.value,
        traits=_traits(item, text, read),
        action=crc32(_action(item).encode()),
        content=crc32(text.encode()) if len(text) >= _DISTINCTIVE_CHARS else 0,
        answer_bytes=len(answer_text(item).encode()),
        subject=(call_line(item) if item.kind in TOOL_KINDS else one_line(text, _SUBJECT_CHARS)).replace("\0", " "),
        facts="\n".join([topic + key for topic, key in facts]).replace("\0", " "),
        files="".join(map(_file_sign, (item.paths or read)[:_MOST_FILES])),
        names=names[:: NAME_WORDS + 1],
        name_words=names,
        terms=terms,
    )


def has_date(text: str) -> bool:
    return bool(_DATE.search(text.lower()))


def terms_by_word(text: str) -> list[str]:
    """The signs of each distinct word of `text`."""
    return list(map(_TERM_SIGNS.__getitem__, pieces_of(text)))


def _traits(item: Item, text: str, read: list[str]) -> int:
    if item.kind in TOOL_KINDS:
        return Trait.GUIDE if any(path.lower().endswith(_GUIDES) for path in read) else 0
    traits = Trait.DATED if has_date(text[:_DATE_CHARS]) else 0
    if item.kind is Kind.USER_MESSAGE and _RULE.search(text[:_RULE_CHARS].lower()):
        traits |= Trait.RULE
    if item.kind is Kind.ASSISTANT_MESSAGE and _SECOND_OPTION.search(text):
        traits |= Trait.OPTIONS
    if item.kind is Kind.PLAN and "- [x] " in item.text and "- [ ] " not in item.text:
        traits |= Trait.FINISHED
    return traits


def _action(item: Item) -> str:
    """A plan replaces those that were made with the same tool: a to-do list leaves an approved design standing."""
    if item.kind is Kind.PLAN:
        return f"plan {item.call.name if item.call else ''}"
    if item.kind is Kind.FILE_CHANGE:
        return " ".join(item.paths)
    return item.command or (f"{item.call.name} {item.call.arguments}" if item.call else "")


def _file_sign(path: str) -> str:
    """By folder and name, since one file is named by relative and by absolute paths."""
    return _sign(crc32("/".join(re.split(r"[\\/]+", path)[-2:]).removeprefix("./").encode()))


def _names(pieces: Iterable[bytes], but: Container[bytes]) -> str:
    """Each distinct name as its sign and those of its words."""
    found = chain.from_iterable(map(_NAME_SIGNS.__getitem__, filterfalse(but.__contains__, pieces)))
    return "".join(islice(dict.fromkeys(found), _MOST_NAMES))


def _distinct(signs: str) -> str:
    return "".join(dict.fromkeys(signs))


def _sign(value: int) -> str:
    return chr(_FIRST_SIGN + (value & _SIGN_BITS))


def _term_signs(piece: bytes) -> str:
    """A long word also stands for its first letters, so that `adoption` meets `adopted`, in most languages."""
    hashes = PIECE_HASHES[piece]
    if len(hashes) != 1:
        return "".join([chr(_FIRST_SIGN + (value & _SIGN_BITS)) for value in hashes])
    sign, word = _sign(hashes[0]), piece.decode().rstrip(".")
    if len(word) > _ROOT_LETTERS and word.isalpha():
        root = _sign(crc32(word[:_ROOT_LETTERS].lower().encode()))
        return sign if root == sign else sign + root
    return sign


def _name_signs(piece: bytes) -> tuple[str, ...]:
    """For each name in `piece`, its sign and then those of its words."""
    if len(piece) < _SHORTEST_NAME or (piece.isalpha() and piece[1:].islower()) or not _CODE_LIKE.search(piece):
        return ()
    segments = filter(_CODE_LIKE.search, _SEGMENT.findall(_ESCAPE.sub(b" ", piece)))
    return tuple(map(_SIGNS_OF_NAME.__getitem__, segments))


def _signs_of_name(name: bytes) -> str:
    words = sorted(_NAME_WORD.findall(name), key=len, reverse=True)[:NAME_WORDS]
    return _sign(crc32(name)) + "".join([_TERM_SIGNS[word.lower()][0] for word in words]).ljust(NAME_WORDS)


_TERM_SIGNS = Memo(_term_signs)
_NAME_SIGNS = Memo(_name_signs)
_SIGNS_OF_NAME = Memo(_signs_of_name)
