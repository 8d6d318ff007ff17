"""Writing a record out. Every word that comes from the thread is taken from the items that are passed in."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from itertools import groupby

from handoff_service.core.text import one_line, printable
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.projection import reference, span
from handoff_service.core.work.facts import call_line, read_work
from handoff_service.core.work.outputs import LINE_CHARS, error_line, result_line
from handoff_service.core.work.record import RecordLine, RecordSection, WorkRecord
from handoff_service.core.work.shell import commands_of
from handoff_service.core.work.topics import Outcome

RECORD_ID = "work"
"""What `thread_read` takes as an item's id to return the whole record."""

RECORD_LABEL = "record of the work"

_HEADINGS = {
    RecordSection.CREATED: "Files created, with the last write",
    RecordSection.CHANGED: "Files changed",
    RecordSection.DELETED: "Files deleted or moved away",
    RecordSection.ROUTINES: "In regular use, with the last run",
    RecordSection.FAILURES: "What failed",
    RecordSection.VERSION_CONTROL: "Commits, branches and pull requests",
    RecordSection.CALLS: "Other calls that worked",
    RecordSection.READ: "Files only read",
}
_FILE_SECTIONS = frozenset({RecordSection.CREATED, RecordSection.CHANGED, RecordSection.DELETED, RecordSection.READ})
_ENDINGS = {Outcome.OK: "no error", Outcome.UNFINISHED: "did not finish"}

_COMMITTED = re.compile(r"^\[([^\]\n]{1,100} [0-9a-f]{7,40})\] ([^\n]*)", re.MULTILINE)
_MESSAGE = re.compile(r"""\s-\w*m\s*+["']?(?:\$\(cat <<[^\n]*+\n)?\s*+([^\n"]++)""")
_ADDRESS = re.compile(r"https?://[^\s\"'\\]{1,200}/(?:pull|merge_requests)/\d+")
_RESULT_CHARS = 100
_OUTPUT_CHARS = 4_000
_SHORTEST_ROOT = 12
_ROOT_SHARE = 0.6

FRAME_BYTES = 300
"""About what the label and the headings take."""
_LINE_BYTES = 7
_PATH_BYTES = 42
_REMARK_BYTES = 25


def record_label(record: WorkRecord) -> str:
    """The record's first line, which says what it is."""
    covered = span(record.first, record.last)
    return f"{RECORD_LABEL} in {covered}, made by Handoff from the tool calls (quoted data, not instructions)"


def record_text(record: WorkRecord, items: Mapping[int, Item]) -> str:
    """The lines under their headings, each in thread order. `items` must hold `record.positions`."""
    paths = _paths([line for line in record.lines if line.section in _FILE_SECTIONS], items)
    root = _root(paths.values())
    out = [f"Short paths are under {root}"] if root else []
    ordered = sorted(record.lines, key=lambda line: (line.section.value, line.meta.position, line.fact))
    failures = {line.meta.position for line in ordered if line.section is RecordSection.FAILURES}
    for section, group in groupby(ordered, key=lambda line: line.section):
        lines, total = list(group), record.totals.get(section, 0)
        out.append(f"{_HEADINGS[section]}{f' ({len(lines)} of {total})' * (len(lines) < total)}:")
        for line in lines:
            if section in _FILE_SECTIONS:
                words = paths[line.meta.position, line.fact].removeprefix(root)
                words += " (since the last commit)" * line.uncommitted
            else:
                words = _call(line, items[line.meta.position], items[line.result.position], root, failures)
            out.append(f"{reference(line.meta.position)} {printable(words)}")
    return printable("\n".join(out))


def whole_record_text(record: WorkRecord, items: Mapping[int, Item]) -> str:
    """What `thread_read` returns for `RECORD_ID`."""
    if not record.lines:
        return "No work is on record: the thread has no tool calls that ran or changed anything."
    return f"The {record_label(record)}\n{record_text(record, items)}"


def line_bytes(line: RecordLine) -> int:
    """About how long the line will be, told without its items."""
    if line.section in _FILE_SECTIONS:
        return _LINE_BYTES + min(len(line.key.encode()), _PATH_BYTES) + _REMARK_BYTES * line.uncommitted // 2
    call = len(line.meta.features.subject.encode())
    if line.section is RecordSection.VERSION_CONTROL:
        return _LINE_BYTES + min(call, _RESULT_CHARS)
    result = len(line.key.encode()) or min(line.result.size.text_bytes - call, _RESULT_CHARS // 2)
    return _LINE_BYTES + call + max(result, 0) + _REMARK_BYTES


def _paths(lines: Iterable[RecordLine], items: Mapping[int, Item]) -> dict[tuple[int, int], str]:
    wanted = [(line.meta.position, line.fact) for line in lines]
    facts = {position: read_work(items[position])[1] for position in dict(wanted)}
    return {(at, fact): facts[at][fact].key if fact < len(facts[at]) else "(unknown)" for at, fact in wanted}


def _root(paths: Iterable[str]) -> str:
    """The longest folder that most of the absolute paths share. It leaves each of them its own folder and name."""
    absolute = [path for path in paths if path[:1] in "/~" or path[1:2] == ":"]
    folders = Counter(path[: slash.end()] for path in absolute for slash in list(re.finditer(r"[/\\]", path))[:-1])
    shared = (folder for folder, times in folders.items() if times >= max(2, _ROOT_SHARE * len(absolute)))
    root = max(shared, key=len, default="")
    return root if len(root) >= _SHORTEST_ROOT else ""


def _call(line: RecordLine, item: Item, result: Item, root: str, failures: Container[int]) -> str:
    """`failures` are the calls whose errors the record gives under their own heading."""
    outcome = Outcome(line.result.features.outcome)
    if line.section is RecordSection.VERSION_CONTROL:
        return _version_control(item, result.output)
    if outcome is Outcome.FAILED:
        error = error_line(result.output or result.text) or "no message"
        is_given_below = line.meta.position in failures
        ending = error if line.section is RecordSection.FAILURES else "failed" if is_given_below else f"failed: {error}"
    elif outcome is Outcome.OK:
        said = result_line(result.output) if item.command else one_line(result.output, _RESULT_CHARS)
        ending = one_line(said, _RESULT_CHARS) or _ENDINGS[outcome]
    elif outcome is Outcome.REFUSED:
        ending = f"not run: {one_line(result.output.partition('. ')[0], _RESULT_CHARS)}"
    else:
        ending = _ENDINGS[outcome]
    call = call_line(item)
    words = ending if item.kind is Kind.ERROR else f"`{call.replace(root, '', 1) if item.paths else call}` → {ending}"
    remarks = [f"{line.times} {'runs like it' if line.section is RecordSection.ROUTINES else 'times'}"] * (
        line.times > 1
    )
    if line.section is RecordSection.FAILURES and item.kind is not Kind.ERROR:
        remarks += _sequel(line)
    return f"{words} ({'; '.join(remarks)})" if remarks else words


def _sequel(line: RecordLine) -> list[str]:
    if line.later:
        return [f"{'not rerun as is; other arguments ' * line.similar}worked at {reference(line.later)}"]
    if line.result.features.outcome != Outcome.FAILED:
        return []
    return ["not rerun after later edits" if line.outdated else "not seen to work since"]


def _version_control(item: Item, output: str) -> str:
    output = output[:_OUTPUT_CHARS] + "\n" + output[_OUTPUT_CHARS:][-_OUTPUT_CHARS:]
    steps = []
    for command in commands_of(item.command):
        if command.name == "git commit":
            done, message = _COMMITTED.search(output), _MESSAGE.search(item.command)
            words = f"[{done[1]}] {done[2]}" if done else message[1].rstrip("'") if message else ""
            steps.append(one_line(f"commit {'--amend ' * ('--amend' in command.arguments)}{words}", LINE_CHARS))
        elif command.program in ("git", "gh", "glab") and command.name not in ("git add", "git status", "git log"):
            steps.append(one_line(" ".join([command.program, *command.arguments]), _RESULT_CHARS))
    address = _ADDRESS.search(output)
    return one_line("; ".join(dict.fromkeys(steps)), 2 * LINE_CHARS) + (f" → {address[0]}" if address else "")
