r"""The marked section of an AGENTS.md.

Each heading in it opens an entry. A line of an entry's text that would read as a heading, a marker or an open code
fence is written with a backslash before it, and so is such a line that starts with backslashes already.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from handoff_service.core.errors import HandoffError, invalid
from handoff_service.core.knowledge.entry import CATEGORY, LINE_END, Author, Wording, title_for

_BOM = "\ufeff"
_PREAMBLE = (
    "## Project notes",
    '<!-- Edit or remove a note, or add one under a "### [category] Title" line. Then: handoff knowledge import -->',
)

_MARKER_START = r" {0,3}<!--[ \t]*handoff:knowledge[ \t]+(begin|end)\b"
_MARKER = re.compile(rf"{_MARKER_START}(.*?)-->\s*$")
_CONFLICT = re.compile(r"(?:<{7}|>{7}|\|{7})(?: |$)")
_HEADING = re.compile(r" {0,3}#{1,6}(?:[ \t]|$)")
_BULLET = re.compile(r"(?:[-*+]|\d{1,9}[.)])[ \t]+")
_FENCE = re.compile(rf"[ \t]*+(?:{_BULLET.pattern})*+(?P<fence>`{{3,}}+(?!.*`)|~{{3,}}+)")
_TITLE = re.compile(rf"(?:\[({CATEGORY})\](?: |$))?(.*)")
_ESCAPED_IN_CODE = re.compile(rf"\\*+(?:{_MARKER_START}|{_CONFLICT.pattern})")
_ESCAPED = re.compile(rf"{_ESCAPED_IN_CODE.pattern}|\\*+(?:{_HEADING.pattern}|{_FENCE.pattern})")


@dataclass(frozen=True, slots=True)
class Section:
    """The notes that a file holds between its markers. `wordings` are not checked.

    `exported` are the fingerprints of the entries that it was written with, and `by_models` of those among them that
    no person wrote. Both stand in the end marker, which an entry's text cannot forge.
    """

    project: str
    wordings: Sequence[Wording]
    exported: frozenset[str]
    by_models: frozenset[str] = frozenset()

    def author(self, wording: Wording) -> Author:
        """An edit changes the fingerprint, and so makes a model's entry the person's."""
        return Author.MODEL if wording.fingerprint in self.by_models else Author.PERSON


def section_text(document: str) -> str:
    """The section, from marker to marker, or nothing if there is none."""
    span = _span(document)
    return document[span[0] : span[1]] if span else ""


def with_section(document: str, section: str) -> str:
    """`document` with its section replaced, or with one added at its end. Every other character stays."""
    span, lines = _span(document), LINE_END.split(section)
    if span and LINE_END.split(document[span[0] : span[1]]) == lines:
        return document
    first_end = LINE_END.search(document, span[0] if span else 0)
    line_end = first_end[0] if first_end else "\n"
    section = line_end.join(lines)
    if span:
        before, after = document[: span[0]], document[span[1] :]
    else:
        last = LINE_END.split(document.removeprefix(_BOM))[-2:]
        before, after = document + line_end * (2 if last[-1] else any(last)), line_end
    written = before + section + after
    try:
        intact = section_text(written) == section
    except HandoffError:
        intact = False
    if not intact:
        raise invalid("a code fence above the notes is never closed, and would swallow them: close it")
    return written


def read_section(document: str) -> Section | None:
    lines = LINE_END.split(section_text(document))
    if len(lines) == 1:
        return None
    project, exported = _attribute(lines[0], "project"), _attribute(lines[-1], "exported")
    wordings = [Wording.tidy(category, title, "\n".join(body)) for category, title, body in _blocks(lines[1:-1])]
    titled = [it._replace(title=it.title or title_for(it.text)) for it in wordings if it.title or it.text]
    by_models = _attribute(lines[-1], "by_models")
    return Section(unquote(project), titled, frozenset(exported.split(",")), frozenset(by_models.split(",")))


def write_section(
    project: str, wordings: Iterable[Wording], exported: Iterable[str], by_models: Sequence[str] = ()
) -> str:
    blocks = [f"<!-- handoff:knowledge begin project={quote(project)} -->", *_PREAMBLE]
    for category, title, text in wordings:
        lines = text.split("\n")
        escaped = (
            f"\\{line}" if _needs_escape(line, in_code) else line
            for line, in_code in zip(lines, _in_code(lines), strict=True)
        )
        blocks += filter(None, [f"### [{category}] {title}", "\n".join(escaped)])
    authors = f" by_models={','.join(by_models)}" if by_models else ""
    return "\n\n".join([*blocks, f"<!-- handoff:knowledge end exported={','.join(exported)}{authors} -->"])


def _span(document: str) -> tuple[int, int] | None:
    first = len(_BOM) if document.startswith(_BOM) else 0
    lines = LINE_END.split(document[first:])
    starts = [first, *(end.end() for end in LINE_END.finditer(document))]
    marked: list[int] = []
    for n, (line, in_code) in enumerate(zip(lines, _in_code(lines), strict=True)):
        inside = len(marked) == 1
        if _CONFLICT.match(line) and (inside or not in_code):
            raise invalid(f"line {n + 1} is a merge-conflict marker: resolve the conflict first", line=n + 1)
        if marker := None if in_code and not inside else _MARKER.match(line):
            if len(marked) == 2 or marker[1] != ("end" if inside else "begin"):
                advice = "keep one begin marker and one end marker, and close any code fence above them"
                raise invalid(f"line {n + 1} is a stray {marker[1]} marker: {advice}", line=n + 1)
            marked.append(n)
    if len(marked) == 1:
        message = f"the notes that begin at line {marked[0] + 1} have no end: add <!-- handoff:knowledge end -->"
        raise invalid(message, line=marked[0] + 1)
    return (starts[marked[0]], starts[marked[1]] + len(lines[marked[1]])) if marked else None


def _in_code(lines: Sequence[str]) -> list[bool]:
    """For each line, whether it belongs to a fenced code block. A fence that is never closed opens none."""
    in_code = [False] * len(lines)
    unclosed: set[str] = set()
    for start, line in enumerate(lines):
        if not in_code[start] and (opening := _FENCE.match(line)) and (fence := opening["fence"]) not in unclosed:
            end = next((n for n in range(start + 1, len(lines)) if _closes(lines[n].strip(), fence)), None)
            if end is None:
                unclosed.add(fence)
            else:
                in_code[start : end + 1] = [True] * (end + 1 - start)
    return in_code


def _closes(line: str, fence: str) -> bool:
    return line.startswith(fence) and not line.strip(fence[0])


def _needs_escape(line: str, in_code: bool) -> bool:
    return bool((_ESCAPED_IN_CODE if in_code else _ESCAPED).match(line))


def _attribute(marker: str, name: str) -> str:
    found = re.search(rf"\b{name}=(\S*?)(?:\s|-->)", marker)
    return found[1] if found else ""


def _blocks(lines: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Category, title and lines of text. Above the first heading, each item of a list is an entry."""
    category, title, headed = "", "", False
    body: list[str] = []
    for line, in_code in zip(lines, _in_code(lines), strict=True):
        if not headed and line.strip() in _PREAMBLE:
            continue
        if heading := None if in_code else _HEADING.match(line):
            yield category, title, body
            parts = _TITLE.fullmatch(" ".join(line[heading.end() :].split()))
            assert parts is not None
            category, title, headed, body = parts[1] or "", parts[2], True, []
        elif bullet := None if in_code or headed else _BULLET.match(line):
            yield category, title, body
            body = [line[bullet.end() :]]
        else:
            body.append(line.removeprefix("\\") if _needs_escape(line, in_code) else line)
    yield category, title, body
