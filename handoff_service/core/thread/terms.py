"""The terms of a text, as 32-bit hashes. Selection and search both match on these.

A text is a series of names, and a name such as `src/user_store.getById` is a series of parts. Its terms are each
part, each two neighbouring parts joined, and each word, path segment and the name as a whole. Scripts that put no
spaces between words give each character and each two neighbours. Terms are stored, so a change here needs a migration.
"""

import re
import unicodedata
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from operator import add
from typing import Any, AnyStr, TypeVar
from zlib import crc32

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u3007\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
# Accents and vowel signs, which belong to a word although `\w` leaves them out.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0900-\u0963\u0966-\u0dff"

_RUN = re.compile(f"[{_UNSPACED}]+")
_NAME = re.compile(rf"\\?[\w{_MARKS}]++(?:[./-]++[\w{_MARKS}]++)*+")
_WORD = re.compile(r"[^\\./_-]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")
_ACCENT = re.compile("[\u0300-\u036f]")
_HEX = re.compile(r"[0-9a-f]+")
_BLOB = re.compile(rb"(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{200})[A-Za-z0-9+/]{4000,}+")
_BREAKS = bytes(b if b > 127 or chr(b).isalnum() or chr(b) in "_./\\-" else ord(" ") for b in range(256))

_ESCAPES = ("\\n", "\\t", "\\r")
_SHORT_HASH = 7
_CHUNK_BYTES = 65_536
_MOST_IN_A_SET = 65_536  # where a term takes twenty times the room that it does in an array
_MOST_REMEMBERED = 32_768
_LONGEST_REMEMBERED = 120

T = TypeVar("T")


class Memo(dict[AnyStr, T]):
    """A cache of a function of one word. A thread repeats its words, so most of the work is a look-up."""

    def __init__(self, work: Callable[[AnyStr], T]) -> None:
        self._work: Callable[[AnyStr], T] = work
        _MEMOS.append(self)

    def __missing__(self, piece: AnyStr) -> T:
        result = self._work(piece)
        if len(piece) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[piece] = result
        return result


_MEMOS: list[Memo[Any, Any]] = []


def forget_words() -> None:
    """Empty every `Memo`, since they hold words of the texts that this process has read."""
    for memo in _MEMOS:
        memo.clear()


def term_hashes(text: str) -> "array[int]":
    """The distinct terms of `text`, sorted."""
    found: set[int] = set()
    runs: list[array[int]] = []
    for chunk in _chunks(_utf8(text)):
        found.update(*map(PIECE_HASHES.__getitem__, set(chunk.split())))
        if len(found) > _MOST_IN_A_SET:
            runs.append(array("I", sorted(found)))
            found.clear()
    terms = array("I", sorted(found))
    if runs:
        forget_words()  # which are by now this text's alone, and take megabytes
        parts, terms = zip(*map(by_first_byte, [*runs, terms]), strict=True), array("I")
        for of_each_run in parts:
            terms.extend(sorted(set().union(*of_each_run)))
    return terms


def by_first_byte(terms: Sequence[int]) -> Iterator[Sequence[int]]:
    """Sorted `terms` in 256 parts, so that millions can be handled a few at a time."""
    return (terms[a:b] for a, b in pairwise(bisect_left(terms, byte << 24) for byte in range(257)))


def hashes_of(pieces: Iterable[bytes]) -> "array[int]":
    """The distinct terms of a short text's `pieces_of`, sorted."""
    return array("I", sorted(set(chain.from_iterable(map(PIECE_HASHES.__getitem__, pieces)))))


def query_hashes(query: str) -> "array[int]":
    """Terms that every text holds if it contains `query` from one border of a word or part to another.

    Whole names are left out, since the query may be the middle of a longer one. To rank texts that hold only some of
    a query, use `term_hashes`.
    """
    names, runs = _split(query)
    terms: list[str] = []
    for name in names:
        parts = _parts(name)
        terms += map(_stem, _pairs(parts) or parts)
    for run in map(_composed, runs):
        terms += map(add, run, run[1:]) if len(run) > 1 else run
    return array("I", sorted(set(map(crc32, map(str.encode, terms)))))


def pieces_of(text: str) -> list[bytes]:
    """The distinct stretches of `text` between spaces and ASCII punctuation, in order, as UTF-8."""
    return list(dict.fromkeys(_utf8(text).translate(_BREAKS).split()))


def _piece_hashes(piece: bytes) -> tuple[int, ...]:
    word = piece.rstrip(b".")
    if word.isalnum() and (word.isdigit() or word[1:].islower()):
        return (_WORD_HASHES[word.lower().decode()],)
    names, runs = _split(piece.decode())
    hashes = [_WORD_HASHES[word] for name in names for word in _name_words(name)]
    for run in map(_composed, runs):
        hashes += map(crc32, map(str.encode, dict.fromkeys(chain(run, map(add, run, run[1:])))))
    return tuple(hashes)


_WORD_HASHES: Memo[str, int] = Memo(lambda word: crc32(_stem(word).encode()))
PIECE_HASHES = Memo(_piece_hashes)


def _split(text: str) -> tuple[list[str], list[str]]:
    """The names in `text`, and its runs of unspaced script."""
    runs = [] if text.isascii() else _RUN.findall(text)
    return _NAME.findall(_RUN.sub(" ", text) if runs else text), runs


def _name_words(name: str) -> list[str]:
    """The terms of a name, before they are stemmed."""
    if name.startswith("\\"):  # In JSON, `\nfoo` is a line that starts with foo; in a Windows path it is nfoo.
        return _name_words(name[1:]) + (_name_words(name[2:]) if name.startswith(_ESCAPES) else [])
    terms = _parts(name)
    if len(terms) > 2:
        whole = _folded(name)
        terms += [*_pairs(terms), whole, *filter(None, whole.split("/")), *_WORD.findall(whole)]
    elif len(terms) == 2:
        terms += _pairs(terms)
    return list(dict.fromkeys(terms)) if len(terms) > 1 else terms


def _parts(name: str) -> list[str]:
    return _WORD.findall(_folded(name if name.islower() else _HUMP.sub("_", name)))


def _pairs(parts: list[str]) -> list[str]:
    """Joined with nothing, so that `GitHub`, `git_hub` and `github` meet, but `1.2` is not `12`."""
    return [f"{a}.{b}" if b[:1].isdigit() else a + b for a, b in pairwise(parts)]


def _folded(word: str) -> str:
    if word.isascii():
        return word.lower()
    return _ACCENT.sub("", unicodedata.normalize("NFKD", word).casefold())


def _composed(run: str) -> str:
    return unicodedata.normalize("NFKC", run)


def _stem(word: str) -> str:
    """Without the commonest English endings. A commit hash is cut to its short form."""
    if len(word) <= 3:
        return word
    if not word.isalpha():
        return word[:_SHORT_HASH] if len(word) > _SHORT_HASH and _HEX.fullmatch(word) and not word.isdigit() else word
    if word[-1] == "s" and word[-2] not in "sui":
        word = word[:-1]
    if word.endswith(("ing", "ed")) and len(root := word[: -3 if word[-1] == "g" else -2]) >= 3:
        word = root[:-1] if len(root) > 3 and root[-1] == root[-2] and root[-1] not in "lsfz" else root
    if len(word) > 3 and word[-1] == "e":
        word = word[:-1]
    return word[:-1] + "i" if word[-1] == "y" else word


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _chunks(data: bytes) -> Iterator[bytes]:
    """`data` with spaces between its pieces, a little at a time, and with each blob of base64 cut to its start."""
    if len(data) > _CHUNK_BYTES:
        data = _BLOB.sub(rb"\1", data)
    data, start = data.translate(_BREAKS), 0
    while (end := data.find(b" ", start + _CHUNK_BYTES)) >= 0:
        yield data[start:end]
        start = end
    yield data[start:]
