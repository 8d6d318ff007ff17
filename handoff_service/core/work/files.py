"""The files that a call created, changed, deleted or read."""

import re
from collections.abc import Iterator

from handoff_service.core.text import one_line
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.work.shell import Command
from handoff_service.core.work.topics import Fact, Topic

_PATH_CHARS = 300
ARGUMENT_CHARS = 2_000
_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: ([^\r\n]+)(?:\r?\n\*\*\* Move to: ([^\r\n]+))?", re.MULTILINE)
_PATH_ARGUMENT = re.compile(r'"(?:file_?[pP]ath|absolute_path|target_file|path|filename)":\s*"((?:[^"\\]|\\.)++)"')
_TOOL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_PLAIN_PATH = re.compile(r"(?!/dev/)[^\s$`{}<…]+")
READING = frozenset({"read", "view", "open", "cat"})
DELETING = frozenset({"delete", "remove"})
_WRITING = frozenset({"write", "create"})
PRINTERS = frozenset({"cat", "nl", "head", "tail", "sed", "less", "bat"})


def file_facts(item: Item, commands: list[Command]) -> Iterator[Fact]:
    """`commands` are those of the item's script, if it has one."""
    if item.kind is Kind.FILE_CHANGE:
        yield from (_file(topic, path) for topic, path in _changes(item))
    elif item.kind is Kind.TOOL_CALL and item.call and (path := path_argument(item)):
        words = tool_words(item.call.name)
        if words & (READING | DELETING):
            yield _file(Topic.DELETED if words & DELETING else Topic.READ, path)
    for command in commands:
        yield from (
            _file(topic, command.path(word)) for topic, word in _shell_changes(command) if _PLAIN_PATH.fullmatch(word)
        )
    if "*** Begin Patch" in item.command:
        yield from (_file(topic, path) for topic, path in _patched(item.command))


def _changes(item: Item) -> list[tuple[Topic, str]]:
    if item.change.startswith("*** ") and (patched := list(_patched(item.change))):
        return patched
    topic = Topic.CHANGED
    if item.output.startswith(("File created", "Successfully created")) or "--- /dev/null" in item.change[:_PATH_CHARS]:
        topic = Topic.CREATED
    elif "+++ /dev/null" in item.change[: 2 * _PATH_CHARS]:
        topic = Topic.DELETED
    elif item.call and tool_words(item.call.name) & _WRITING and not item.output.startswith("The file "):
        topic = Topic.WRITTEN
    return [(topic if len(item.paths) == 1 else Topic.CHANGED, path) for path in item.paths]


def _patched(patch: str) -> Iterator[tuple[Topic, str]]:
    for verb, path, moved_to in _PATCHED.findall(patch):
        if moved_to:
            yield from ((Topic.DELETED, path), (Topic.CREATED, moved_to))
        else:
            yield {"Add": Topic.CREATED, "Update": Topic.CHANGED, "Delete": Topic.DELETED}[verb], path


def _shell_changes(command: Command) -> Iterator[tuple[Topic, str]]:
    program, operands = command.program, command.operands
    if program == "git" and operands:
        program, *operands = operands
        if "--cached" in command.arguments:
            return
    yield from ((Topic.WRITTEN if sign == ">" else Topic.CHANGED, path) for sign, path in command.targets)
    if program == "rm":
        yield from ((Topic.DELETED, path) for path in operands)
    elif program in ("touch", "tee"):
        yield from ((Topic.WRITTEN, path) for path in operands)
    elif program in ("mv", "cp") and operands:
        *sources, target = operands
        into_folder = target.endswith(("/", ".")) or len(sources) > 1
        for source in sources:
            if program == "mv":
                yield Topic.DELETED, source
            yield Topic.WRITTEN, f"{target.rstrip('/')}/{source.rpartition('/')[2]}" if into_folder else target
    elif program == "sed" and any(word.startswith("-i") for word in command.arguments):
        yield from ((Topic.CHANGED, path) for path in [word for word in operands if word][1:] if _has_suffix(path))
    elif program in PRINTERS and operands and _has_suffix(operands[-1]):
        yield Topic.READ, operands[-1]


def _has_suffix(path: str) -> bool:
    _, dot, suffix = path.rpartition(".")
    return bool(dot) and suffix.isalnum()


def path_argument(item: Item) -> str:
    found = _PATH_ARGUMENT.search(item.call.arguments, 0, ARGUMENT_CHARS) if item.call else None
    return found[1].replace("\\\\", "\\") if found else ""


def tool_words(tool_name: str) -> set[str]:
    return {tool_name.lower(), *map(str.lower, _TOOL_WORD.findall(tool_name))}


def _file(topic: Topic, path: str) -> Fact:
    return Fact(topic, one_line(path, _PATH_CHARS))
