"""A file as a series of JSON records that can be read more than once."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from handoff_service.core.limits import Limits
from handoff_service.formats.parsing.containers import LogFile, unreadable
from handoff_service.formats.parsing.jsonscan import BadJson, JsonScanner
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.values import Record, check_depth, section

HISTORY_KEYS = ("messages", "contents", "input")
MAX_BAD_LINES = 1_000
_SURVEY_SHARE = 0.3  # of the progress bar, for a pass that comes before the events


class Source:
    """A log's records: the lines of JSONL, the elements of an array, or the messages of a document.

    A document is an object that lists messages under `history_key`. Its other fields are `head`.
    `companions` are the other files that the log refers to, by the names that its agent gives them, and `conversation`
    is the user's choice where the file holds several. `archive` has the rest of the ZIP that it came in, by path.
    """

    def __init__(
        self,
        file: LogFile,
        limits: Limits,
        progress: Callable[[float], None] | None = None,
        companions: Mapping[str, LogFile] | None = None,
        conversation: str = "",
        archive: Mapping[str, LogFile] | None = None,
    ) -> None:
        self.limits = limits
        self.companions = companions or {}
        self.conversation = conversation
        self.archive = archive or {}
        self.head: Record = {}
        self.history_key = ""
        self.is_array = False
        self._file, self._progress = file, progress
        self._done = 0.0
        with self._scan(_SURVEY_SHARE) as scanner:
            self.is_array = scanner.peek() == "["
            if scanner.peek() == "{" or (not self.is_array and scanner.skip_to_record()):
                self._read_head(scanner)

    def records(self, info: LogInfo) -> Iterator[Any]:
        """The last pass, which reports bad lines to `info`."""
        yield from self._records(info, 1.0)
        self._report(1.0)

    def survey(self) -> Iterator[Any]:
        """An earlier pass over the same records."""
        return self._records(LogInfo(""), _SURVEY_SHARE)

    def sample(self, info: LogInfo) -> Iterator[Any]:
        """A pass that will stop early, and so makes no progress."""
        return self._records(info, 0.0)

    def first(self, wanted: Callable[[Record], bool]) -> Record:
        """The first record that is wanted, or an empty one."""
        return next(filter(wanted, map(section, self.sample(LogInfo("")))), {})

    def mentions(self, word: str) -> bool:
        """A search of the text, far quicker than a survey."""
        with self._scan(0.0) as scanner:
            return scanner.holds(word)

    @contextmanager
    def _scan(self, share: float) -> Iterator[JsonScanner]:
        """`share` is how much of the remaining progress this pass makes. The last one checks each record's nesting."""
        start = self._done

        def on_read(position: int) -> None:
            self._report(start + (1 - start) * share * position / self._file.size)

        with self._file.open() as file:
            try:
                yield JsonScanner(file, self._file.size, self.limits, on_read, checks_depth=share == 1.0)
            except BadJson as error:
                problem = "is cut off: save it again in full" if error.cut_off else "is not valid JSON"
                raise unreadable(f"the document {problem} ({error})") from None

    def _report(self, done: float) -> None:
        self._done = min(done, 1.0)
        if self._progress:
            self._progress(self._done)

    def _read_head(self, scanner: JsonScanner) -> None:
        head: Record = {}
        chars = 0
        try:
            for key in scanner.fields():
                if key in HISTORY_KEYS and not self.history_key and scanner.peek() == "[":
                    self.history_key = key
                    for _ in scanner.elements():
                        pass
                else:
                    head[key] = scanner.value()
                    chars += len(key) + scanner.last_value_chars
                    self.limits.check("item_bytes", chars, "the size of the first record")
        except BadJson:
            if self.history_key:
                raise
        else:
            check_depth(head, self.limits)
            self.head = head

    def _records(self, info: LogInfo, share: float) -> Iterator[Any]:
        with self._scan(share) as scanner:
            if self.is_array:
                yield from scanner.elements()
            elif self.history_key:
                if scanner.peek() != "{":  # a line that the exporting command printed first
                    scanner.skip_to_record()
                    info.warn(f"skipped the text before line {scanner.line:,}: not valid JSON")
                for key in scanner.fields():
                    if key == self.history_key and scanner.peek() == "[":
                        yield from scanner.elements()
                    else:
                        scanner.value()
            yield from _lines(scanner, info)


def _lines(scanner: JsonScanner, info: LogInfo) -> Iterator[Any]:
    bad_lines = 0
    while opening := scanner.peek():
        try:
            if opening not in "{[":
                raise BadJson(scanner.line, "Expecting '{'", cut_off=False)
            yield scanner.value()
        except BadJson as error:
            line = scanner.line
            bad_lines += 1
            if bad_lines > MAX_BAD_LINES:
                raise unreadable(f"more than {MAX_BAD_LINES:,} lines are not JSON ({error})") from None
            if scanner.skip_to_record():
                last = scanner.line - 1
                where = f"lines {line:,} to {last:,}" if last > line else f"line {line:,}"
                info.warn(f"skipped {where}: not valid JSON")
            elif error.cut_off:
                info.warn(f"skipped the last record, at line {line:,}: it is cut off")
            else:
                info.warn(f"skipped from line {line:,} to the end: not valid JSON")
