"""Reads JSON values from a file one at a time, holding little more than the current one."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.core.text import text_encoding
from handoff_service.formats.parsing.values import check_depth, refuse_depth

CHUNK_BYTES = 256 * 1024
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be a literal or an escape that the chunk split
_BLANK = re.compile("[ \t\r\n\ufeff]*")
_RECORD_START = re.compile(r"[\r\n]\{")
_decode = json.JSONDecoder().raw_decode


class BadJson(Exception):
    """Text that is not JSON. `cut_off` says that the file ended inside the value."""

    def __init__(self, line: int, problem: str, cut_off: bool) -> None:
        super().__init__(f"line {line:,}: {problem}")
        self.cut_off = cut_off


class JsonScanner:
    """A cursor in JSON text. It reads the first `size` bytes of `file`, so every pass over a growing log is alike."""

    def __init__(
        self, file: IO[bytes], size: int, limits: Limits, on_read: Callable[[int], None], checks_depth: bool
    ) -> None:
        self._checks_depth = checks_depth
        self._file, self._size, self._limits, self._on_read = file, size, limits, on_read
        self._encoding = text_encoding(file.read(4))
        file.seek(0)
        self._decoder = codecs.getincrementaldecoder(self._encoding)("surrogatepass")
        self._text = ""
        self._at = 0
        self._bytes_read = 0
        self._lines_dropped = 0
        self.last_value_chars = 0

    @property
    def line(self) -> int:
        return self._line_at(self._at)

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._at = blank.end() if blank else self._at
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        """The next value. After `BadJson`, the scanner is still at its start."""
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                short = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_TOKEN
                if short and self._grow():
                    continue
                cut_off = short and (error.msg.startswith("Unterminated") or not self._closes_after(error.pos))
                raise BadJson(self._line_at(error.pos), error.msg.removesuffix(" at"), cut_off) from None
            except RecursionError:
                refuse_depth(self._limits)
                raise
            except ValueError:
                raise BadJson(self.line, "a number is too long", False) from None
            if isinstance(value, int | float) and len(self._text) - end < _LONGEST_TOKEN and self._grow():
                continue
            self._check(value, end)
            self.last_value_chars, self._at = end - self._at, end
            return value

    def elements(self) -> Iterator[Any]:
        for _ in self._entries("[", "]"):
            yield self.value()

    def fields(self) -> Iterator[str]:
        """The keys of an object. The caller reads each key's value before asking for the next."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                self._expect('"')
            key = self.value()
            self._expect(":")
            yield key

    def skip_to_record(self) -> bool:
        """Move to the next line that opens an object, and say whether there is one."""
        while not (start := _RECORD_START.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - 1)
            if not self._fill():
                self._at = len(self._text)
                return False
        self._at = start.start() + 1
        return True

    def holds(self, word: str) -> bool:
        """Whether `word` is anywhere in the rest of the file."""
        while word not in self._text:
            self._at = max(0, len(self._text) - len(word))
            if not self._fill():
                return False
        return True

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, character: str) -> None:
        found = self.peek()
        if found != character:
            raise BadJson(self.line, f"Expecting {character!r}", cut_off=not found)
        self._at += 1

    def _closes_after(self, position: int) -> bool:
        return self._text[position:].rstrip().endswith(("}", "]"))

    def _line_at(self, position: int) -> int:
        return self._lines_dropped + self._text.count("\n", 0, position) + 1

    def _check(self, value: object, end: int) -> None:
        if end - self._at > self._limits.item_bytes // 4:
            self._check_size(len(self._text[self._at : end].encode(errors="surrogatepass")))
        if self._checks_depth:
            check_depth(value, self._limits)

    def _check_size(self, size: int) -> None:
        if size > self._limits.item_bytes:
            self._limits.check("item_bytes", size, f"the size in bytes of the record at line {self.line:,}")

    def _grow(self) -> bool:
        """Read more of an unfinished value. Doubling keeps the repeated parsing linear."""
        held = len(self._text) - self._at
        self._check_size(held - _LONGEST_TOKEN)
        return self._fill(min(held, self._limits.item_bytes - held))

    def _fill(self, wanted: int = 0) -> bool:
        chunk = self._file.read(min(max(wanted, CHUNK_BYTES), self._size - self._bytes_read))
        if not chunk:
            return False
        try:
            more = self._decoder.decode(chunk)
        except UnicodeDecodeError as error:
            raise self._undecodable(error) from None
        self._bytes_read += len(chunk)
        self._lines_dropped = self.line - 1
        self._text, self._at = self._text[self._at :] + more, 0
        self._on_read(self._bytes_read)
        return True

    def _undecodable(self, error: UnicodeDecodeError) -> HandoffError:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line, encoding = self._line_at(len(self._text)) + before.count("\n"), self._encoding.removesuffix("-sig")
        return HandoffError(
            Reason.UNREADABLE_LOG,
            f"line {line:,} has a byte (0x{error.object[error.start]:02x}) that is not valid {encoding.upper()}: "
            "the file is binary, damaged or in another encoding; save it as UTF-8",
            line=line,
        )
