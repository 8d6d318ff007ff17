"""What selection knows about an item's content without loading its text.

Terms and names are held as signs: one character that stands for 20 bits of a hash. A thread's signs join into a string
that `str.find` searches at the speed of memory, so no index has to be built or kept. A rare clash only blurs a ranking.
"""

import re
import struct
from collections.abc import Callable, Container, Iterable
from itertools import chain, filterfalse
from typing import NamedTuple
from zlib import crc32

from handoff_service.core.errors import invalid
from handoff_service.core.text import one_line
from handoff_service.core.thread.items import TOOL_KINDS, Item, Kind
from handoff_service.core.thread.terms import PIECE_HASHES, Memo, pieces_of

NAME_WORDS = 3

_VERSION = 1
_HEAD = struct.Struct("<BHIHHHH")
_SIGNS = "utf-32-le"
_OBJECT_BYTES = 520

_HEAD_CHARS = 48_000
_TAIL_CHARS = 16_000
_MOST_TERMS = 4_000
_MOST_NAMES = 600
_MOST_FILES = 50
_CALL_CHARS = 2_000
_SUBJECT_CHARS = 500
_EXCERPT_CHARS = 100
_ROOT_LETTERS = 5

_SEGMENT = re.compile(rb"\w[\w.-]{3,78}[A-Za-z0-9]")
_CODE_LIKE = re.compile(rb"[a-z][A-Z]|_|\w\.[a-z]{1,4}(?![\w-]|\.\w)|\b(?=[a-f]*\d)[0-9a-f]{7,40}\b|\b[A-Z]{2,}-?\d{2}")
_NAME_WORD = re.compile(rb"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_ESCAPE = re.compile(rb"\\[nt]")
_ARGUMENT = re.compile(
    r'"(file_?[pP]ath|absolute_path|target_file|path|pattern|url|query|description)":\s*"((?:[^"\\]|\\.){1,300}+)"'
)
_SPEAKER = re.compile(r"(?:[\[(][^\])\n]{1,40}[\])] ?)?(\w{2,20})(?: \([^)\n]{1,40}\))?[:：]")
_RULE = re.compile(
    r"(?:^|[.!:;,\n-] ?|please |and |but )(?:never|always|do not|don['’]t(?! worry| forget)|avoid|only use)\b"
    r"|\b(?:must(?! be | have |'ve)|from now on|under no circumstances)|不要|不许|不准|禁止|必须|务必|ないで|必ず"
)
_RULE_CHARS = 4_000
_RULE_SIGN = "!"
_DATE = re.compile(
    r"(?:19|20)\d\d[-/年]\d|\d[/.]\d\d?[/.](?:19|20)\d\d"
    r"|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?,? (?:\d\d?[a-z]{0,2},? )?(?:19|20)\d\d"
)
_DATE_CHARS = 80
_DATE_SIGN = "@"
_KEY = re.compile(r'"(\w{1,40})":')
_READING_TOOL = re.compile(r"read|view|open|cat\b", re.IGNORECASE)
_READING_COMMAND = re.compile(r"(?:cat|nl|head|tail|sed -n)\s[^|;&<>\n]*?([\w./-]{1,200}+)['\"]?\s*+(?:\||$)")


class ItemFeatures(NamedTuple):
    """`subject` is the one line that a pointer shows, and `action` is equal for calls that are the same.

    `terms` are the signs of the words. `names` are those of the identifiers, file names and hashes, and
    `subject_names` those that an uncut subject shows. `name_words` holds the terms of the `NAME_WORDS` longest words
    of each name. `files` are those of the files read or changed.
    """

    subject: str
    subject_tokens: int
    action: int
    files: str
    subject_names: str
    names: str
    name_words: str
    terms: str

    @property
    def weight(self) -> int:
        """About how many bytes this takes in memory."""
        signs = len(self.files) + len(self.subject_names) + len(self.names) + len(self.name_words) + len(self.terms)
        return _OBJECT_BYTES + 2 * len(self.subject) + 4 * signs

    @property
    def sets_rule(self) -> bool:
        """Whether this is a user's message with words such as "never" or "from now on"."""
        return self.terms.endswith(_RULE_SIGN)

    @property
    def is_dated(self) -> bool:
        """Whether this is a message with a date near its start."""
        return _DATE_SIGN in self.terms[-2:]

    @property
    def speaker(self) -> str:
        """The name that a message opens with, as in `Ana: hello`."""
        label = _SPEAKER.match(self.subject)
        return label[1] if label else ""

    def pack(self) -> bytes:
        subject = self.subject.encode()
        lengths = map(len, (subject, self.files, self.subject_names, self.names))
        signs = self.files + self.subject_names + self.names + self.name_words + self.terms
        return _HEAD.pack(_VERSION, self.subject_tokens, self.action, *lengths) + subject + signs.encode(_SIGNS)

    @classmethod
    def unpack(cls, data: bytes) -> "ItemFeatures":
        if data[0] != _VERSION:
            raise invalid(f"this thread was stored by another version of Handoff (gist format {data[0]}): upgrade")
        _, tokens, action, subject, files, shown, names = _HEAD.unpack_from(data)
        subject += _HEAD.size
        signs = data[subject:].decode(_SIGNS)
        shown += files
        names, words = shown + names, shown + names * (1 + NAME_WORDS)
        parts = signs[:files], signs[files:shown], signs[shown:names], signs[names:words], signs[words:]
        return cls(data[_HEAD.size : subject].decode(), tokens, action, *parts)


def features_of(item: Item, text: str, count: Callable[[str], int]) -> ItemFeatures:
    """`text` is the item's `shown_text`. Of a long one, only the start and the end are read."""
    pieces = pieces_of(
        text if len(text) <= _HEAD_CHARS + _TAIL_CHARS else f"{text[:_HEAD_CHARS]} {text[-_TAIL_CHARS:]}"
    )
    terms = "".join(map(_TERM_SIGNS.__getitem__, pieces))
    if len(terms) > _MOST_TERMS:
        terms = _distinct(terms)[:_MOST_TERMS]
    if item.kind not in TOOL_KINDS and has_date(text[:_DATE_CHARS]):
        terms += _DATE_SIGN
    if item.kind is Kind.USER_MESSAGE and _RULE.search(text[:_RULE_CHARS].lower()):
        terms += _RULE_SIGN
    raw = item.call.arguments[:_CALL_CHARS] if item.kind is Kind.TOOL_CALL and item.call else ""
    arguments = dict(_ARGUMENT.findall(raw))
    keys = set(map(str.encode, _KEY.findall(raw)))  # They belong to the tool, not to the work.
    subject = _subject(item, text, arguments.values())
    names = _names(pieces, keys)
    return ItemFeatures(
        subject=subject,
        subject_tokens=count(subject),
        action=crc32(_action(item, subject).encode()),
        files="".join(map(_file_sign, _files(item, arguments)[:_MOST_FILES])),
        subject_names="" if subject.endswith("…") else "".join(name[0] for name in _names(pieces_of(subject), keys)),
        names="".join([name[0] for name in names]),
        name_words="".join([name[1:] for name in names]),
        terms=terms,
    )


def has_date(text: str) -> bool:
    return bool(_DATE.search(text.lower()))


def terms_by_word(text: str) -> list[str]:
    """The signs of each distinct word of `text`."""
    return list(map(_TERM_SIGNS.__getitem__, pieces_of(text)))


def _subject(item: Item, text: str, arguments: Iterable[str]) -> str:
    if item.command or item.paths:
        return one_line(item.command or " ".join(item.paths[:_MOST_FILES]), _SUBJECT_CHARS)
    if item.kind is Kind.TOOL_CALL and item.call:
        shown = " ".join(arguments) or one_line(item.call.arguments, _EXCERPT_CHARS)
        return one_line(f"{item.call.name} {shown}", _SUBJECT_CHARS)
    if item.kind is Kind.ASSISTANT_MESSAGE and len(text) > _EXCERPT_CHARS:  # A short reply answers how it ends.
        label = _SPEAKER.match(text)
        end = " ".join(text[-_EXCERPT_CHARS:].split()[1:] or text[-_EXCERPT_CHARS // 2 :].split())
        return f"{label[1]}: …{end}" if label else f"…{end}"
    return one_line(text, _EXCERPT_CHARS)


def _action(item: Item, subject: str) -> str:
    """A plan replaces those that were made with the same tool: a to-do list leaves an approved design standing."""
    if item.kind is Kind.PLAN:
        return f"plan {item.call.name if item.call else ''}"
    if item.kind is Kind.FILE_CHANGE:
        return subject
    return item.command or (f"{item.call.name} {item.call.arguments}" if item.call else "")


def _files(item: Item, arguments: dict[str, str]) -> tuple[str, ...]:
    if item.kind is Kind.FILE_CHANGE:
        return item.paths
    if read := _READING_COMMAND.match(item.command[:_SUBJECT_CHARS]):
        return (read[1],)
    if item.call and _READING_TOOL.search(item.call.name):
        return tuple(value for key, value in arguments.items() if key.lower().endswith(("path", "file")))
    return ()


def _file_sign(path: str) -> str:
    """By folder and name, since one file is named by relative and by absolute paths."""
    return _sign(crc32("/".join(re.split(r"[\\/]+", path)[-2:]).removeprefix("./").encode()))


def _names(pieces: Iterable[bytes], but: Container[bytes]) -> list[str]:
    found = chain.from_iterable(map(_NAME_SIGNS.__getitem__, filterfalse(but.__contains__, pieces)))
    return list(dict.fromkeys(found))[:_MOST_NAMES]


def _distinct(signs: str) -> str:
    return "".join(dict.fromkeys(signs))


def _sign(value: int) -> str:
    return chr(0x10000 + (value & 0xFFFFF))


def _term_signs(piece: bytes) -> str:
    """A long word also stands for its first letters, so that `adoption` meets `adopted`, in most languages."""
    signs = "".join(map(_sign, PIECE_HASHES[piece]))
    word = piece.decode().rstrip(".")
    if len(word) > _ROOT_LETTERS and len(signs) == 1 and word.isalpha():
        root = _sign(crc32(word[:_ROOT_LETTERS].lower().encode()))
        return signs if root == signs else signs + root
    return signs


def _name_signs(piece: bytes) -> tuple[str, ...]:
    """For each name in `piece`, its sign and then those of its words."""
    if not _CODE_LIKE.search(piece):
        return ()
    segments = filter(_CODE_LIKE.search, _SEGMENT.findall(_ESCAPE.sub(b" ", piece)))
    return tuple(map(_signs_of_name, segments))


def _signs_of_name(name: bytes) -> str:
    words = sorted(_NAME_WORD.findall(name), key=len, reverse=True)[:NAME_WORDS]
    return _sign(crc32(name)) + "".join([_TERM_SIGNS[word.lower()][0] for word in words]).ljust(NAME_WORDS)


_TERM_SIGNS = Memo(_term_signs)
_NAME_SIGNS = Memo(_name_signs)
