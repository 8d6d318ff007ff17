"""Which tool calls are commands, file changes and plans.

A reader fills in the draft only if the arguments have the shape that it knows. Otherwise it raises `Malformed`, and
the call stays a plain tool call, which shows its arguments whole. Further arguments become the item's text.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

from handoff_service.core.thread.items import Kind
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.values import (
    DEFAULT_LIMITS,
    Malformed,
    Record,
    first,
    label,
    mapping,
    sequence,
    text,
    to_json,
)

_PATH = ("file_path", "filePath", "path", "notebook_path", "target_file", "filename", "TargetFile")
_OLD = ("old_string", "oldString", "oldText", "old_str", "old_text", "search", "TargetContent")
_NEW = ("new_string", "newString", "newText", "new_str", "new_text", "replace", "ReplacementContent")
_CONTENT = ("content", "contents", "file_text", "insert_text", "new_source", "text", "CodeContent")
_EDITS = ("edits", "ReplacementChunks")
_PATCH = ("input", "patch", "patchText", "diff")
_FOLDER = frozenset({"workdir", "cwd", "directory", "dir_path", "working_directory", "Cwd"})
_INCIDENTAL = frozenset(
    {"description", "justification", "explanation", "instruction", "prefix_rule"}
    | {"timeout", "timeout_ms", "yield_time_ms", "max_output_tokens", "max_output_length"}
    | {"toolAction", "toolSummary", "WaitMsBeforeAsync", "SafeToAutoRun", "Description", "Instruction"}
)
_SHELLS = frozenset({"bash", "sh", "zsh", "dash"})
_MOST_LINE_PAIRS = 20_000
_PATCHED_FILE = re.compile(r"\n\*\*\* (?:Add File|Update File|Delete File|Move to): ([^\r\n]+)")
_DIFFED_FILE = re.compile(r"\n--- (?:a/)?([^\t\r\n]+)[^\n]{0,80}\n\+\+\+ (?:b/)?([^\t\r\n]+)")


def _required(value: object) -> str:
    if found := text(value):
        return found
    raise Malformed


def _command(draft: Any, arguments: Record) -> None:
    command = arguments.get("command") or arguments.get("cmd") or arguments.get("CommandLine")
    if isinstance(command, list):
        words = [text(word) for word in command]
        if len(words) == 2 and words[0] == "apply_patch":
            return _patch(draft, {"input": words[1]})
        is_script = len(words) == 3 and words[0].rpartition("/")[2] in _SHELLS and words[1] in ("-c", "-lc")
        command = words[2] if is_script else shlex.join(words)
    elif command is None:
        command = "\n".join(map(text, sequence(arguments.get("commands"))))
    draft.kind, draft.command = Kind.COMMAND, _required(command)
    return None


class Folders:
    """Tracks which working folders are worth stating: all but the session's own, and that on a return to it."""

    def __init__(self, session: LogInfo) -> None:
        self._session = session
        self._first = self._last = ""

    def is_news(self, folder: str) -> bool:
        """If the log names no folder of its own, the first one stands for it, and is stated once."""
        self._first = self._first or folder
        last, self._last = self._last or self._session.cwd, folder
        return not folder == last == (self._session.cwd or self._first)


def _options(arguments: Record, shown: frozenset[str], folders: Folders) -> Iterator[str]:
    """The arguments that bear on what a call did, and that its item does not show already."""
    for key, value in arguments.items():
        if key in _EDITS:
            yield from (line for edit in sequence(value) for line in _options(mapping(edit), shown, folders))
        elif not (key in shown or value is None or value is False or value == ""):
            said = text(value) if isinstance(value, str) else to_json(value, DEFAULT_LIMITS)
            if key not in _FOLDER or folders.is_news(said):
                yield f"{label(key)}: {said}"


def _lines(body: str) -> list[str]:
    return body.removesuffix("\n").split("\n") if body else []


def _diff(old: list[str], new: list[str]) -> Iterator[str]:
    """An edit repeats the lines around what it changes. Here they stand once."""
    comparable = 0 < len(old) * len(new) <= _MOST_LINE_PAIRS and old != new
    kept = SequenceMatcher(None, old, new).get_matching_blocks() if comparable else [(len(old), len(new), 0)]
    old_at = new_at = 0
    for old_start, new_start, size in kept:
        yield from map("-".__add__, old[old_at:old_start])
        yield from map("+".__add__, new[new_at:new_start])
        old_at, new_at = old_start + size, new_start + size
        yield from map(" ".__add__, old[old_start:old_at])


def _hunk(edit: Record) -> str:
    old, new = first(edit, *_OLD), first(edit, *_NEW)
    if new is None and old is None:
        new = first(edit, *_CONTENT)
    if new is None:
        raise Malformed
    return "\n".join(_diff(_lines(text(old)), _lines(text(new))))


def _edit(draft: Any, arguments: Record) -> None:
    path = _required(first(arguments, *_PATH))
    edits = [mapping(edit) for edit in sequence(first(arguments, *_EDITS))]
    if not edits or first(arguments, *_OLD, *_NEW) is not None:
        edits.append(arguments)
    draft.change = "\n@@\n".join(map(_hunk, edits))
    draft.kind, draft.paths = Kind.FILE_CHANGE, (path,)


def _patch(draft: Any, arguments: Record) -> None:
    patch = text(first(arguments, *_PATCH))
    paths = _PATCHED_FILE.findall(patch)
    if not paths and (path := text(first(arguments, *_PATH))):
        paths = [path]
    paths = paths or [path for pair in _DIFFED_FILE.findall("\n" + patch) for path in pair if path != "/dev/null"]
    if not paths:
        raise Malformed
    draft.kind, draft.paths, draft.change = Kind.FILE_CHANGE, tuple(dict.fromkeys(paths)), patch


def _checklist_line(todo: Record) -> str:
    task, status = _required(first(todo, "content", "step", "description", "text", "title")), label(todo.get("status"))
    if status in ("completed", "done"):
        return f"- [x] {task}"
    return f"- [ ] {task}" if status in ("", "pending") else f"- [ ] {task} ({status})"


def _plan(draft: Any, arguments: Record) -> None:
    plan = first(arguments, "plan", "todos")
    if not isinstance(plan, str):
        plan = "\n".join(_checklist_line(mapping(todo)) for todo in sequence(plan))
    plan, explanation = _required(plan), text(arguments.get("explanation"))
    draft.kind, draft.text = Kind.PLAN, f"{explanation}\n\n{plan}" if explanation else plan


_TOOLS: dict[Callable[[Any, Record], None], str] = {
    _command: "bash shell powershell terminal exec_command shell_command local_shell container.exec run_shell_command "
    "run_command run_terminal_cmd run_in_terminal execute_command execute_bash bash_code_execution",
    _edit: "edit multiedit notebookedit write replace edit_file write_file create_file write_to_file search_replace "
    "str_replace str_replace_editor str_replace_based_edit_tool text_editor_code_execution strreplace create "
    "replace_file_content multi_replace_file_content",
    _patch: "apply_patch applypatch apply_diff patch",
    _plan: "todowrite todo_write write_todos update_plan exitplanmode exit_plan_mode todolist",
}
_SHOWN: dict[object, frozenset[str]] = {
    _command: _INCIDENTAL | {"command", "cmd", "commands", "CommandLine"},
    _edit: _INCIDENTAL | {*_PATH, *_OLD, *_NEW, *_CONTENT},
    _patch: _INCIDENTAL | {*_PATH, *_PATCH},
}
_READERS = {name: reader for reader, names in _TOOLS.items() for name in names.split()}


def classify(draft: Any, name: str, arguments: object, folders: Folders) -> None:
    """`arguments` is the call's parsed JSON, or the raw text of a free-form tool."""
    reader = _READERS.get(name.lower())
    if reader is None:
        return
    try:
        record: Record = {"input": arguments} if isinstance(arguments, str) else mapping(arguments)
        shown = _SHOWN.get(reader)
        options = "\n".join(_options(record, shown, folders)) if shown and not shown.issuperset(record) else ""
        reader(draft, record)
    except Malformed:
        return
    draft.text = draft.text or options
