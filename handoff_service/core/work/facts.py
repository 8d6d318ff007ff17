"""What one item says about the work: how its call ended, and the files, commands and errors that it involved."""

import re
from collections.abc import Iterator
from enum import IntEnum, StrEnum
from typing import NamedTuple
from zlib import crc32

from handoff_service.core.text import one_line
from handoff_service.core.thread.items import TOOL_KINDS, Item, Kind, Status
from handoff_service.core.thread.projection import OUTPUT_LABEL
from handoff_service.core.work.outputs import (
    LINE_CHARS,
    error_line,
    is_error_reply,
    is_refusal,
    questions_of,
    reports_error,
    users_words,
)
from handoff_service.core.work.shell import Command, commands_of, without_heredocs

_MOST_FACTS = 100
_PATH_CHARS = 300
_ARGUMENT_CHARS = 2_000
_HEADER_CHARS = 600

_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: ([^\r\n]+)(?:\r?\n\*\*\* Move to: ([^\r\n]+))?", re.MULTILINE)
_PATH_ARGUMENT = re.compile(r'"(?:file_?[pP]ath|absolute_path|target_file|path|filename)":\s*"((?:[^"\\]|\\.)++)"')
_SESSION = re.compile(r"(?:running with session ID|running in background with ID:) (\w+)")
_POLLED_SESSION = re.compile(r'"(?:session|bash|shell|task)_?[iI]d":\s*"?(\w+)')
_SLOW = re.compile(r"test|build|run|check|lint|install|make|commit|push")
_TOOL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_PLAIN_PATH = re.compile(r"(?!/dev/)[^\s$`{}<…]+")

_POLLING_TOOLS = frozenset({"write_stdin", "bashoutput", "taskoutput", "read_bash"})
_READING = frozenset({"read", "view", "open", "cat"})
_DELETING = frozenset({"delete", "remove"})
_BROWSING = frozenset({"grep", "glob", "ls", "todo", "todos", "plan", "think", "toolsearch"})
_LOOKING = _READING | {"get", "list", "search", "find", "fetch", "lookup", "look", "query", "describe", "show"}
_WRITING = frozenset({"write", "create"})

_PRINTERS = frozenset({"cat", "nl", "head", "tail", "sed", "less", "bat"})
_MINOR_PROGRAMS = _PRINTERS | frozenset(
    [
        "ls",
        "find",
        "fd",
        "grep",
        "rg",
        "wc",
        "echo",
        "printf",
        "pwd",
        "which",
        "tree",
        "stat",
        "file",
        "du",
        "df",
        "diff",
        "sort",
        "uniq",
        "awk",
        "cut",
        "tr",
        "jq",
        "xargs",
        "test",
        "[",
        "[[",
        "true",
        "false",
        "sleep",
        "date",
        "source",
        ".",
        "export",
        "set",
        "for",
        "while",
        "done",
        "fi",
        "}",
        "exit",
        "mkdir",
        "rmdir",
        "cp",
        "mv",
        "rm",
        "touch",
        "tee",
        "chmod",
        "ps",
        "lsof",
        "type",
        "command",
        "read",
        "printenv",
        "basename",
        "dirname",
        "realpath",
        "xxd",
        "od",
    ]
)
_MINOR_GIT = frozenset(
    [
        "status",
        "diff",
        "log",
        "show",
        "add",
        "rm",
        "mv",
        "ls-files",
        "ls-tree",
        "ls-remote",
        "rev-parse",
        "rev-list",
        "blame",
        "grep",
        "cat-file",
        "remote",
        "config",
        "merge-base",
        "for-each-ref",
        "show-ref",
        "reflog",
        "fetch",
        "describe",
        "check-ignore",
    ]
)
_HISTORY_GIT = frozenset({"push", "pull", "merge", "rebase", "switch", "checkout", "cherry-pick", "revert", "reset"})
_NAMING_GIT = frozenset({"branch", "tag", "stash", "worktree"})
_PULL_REQUESTS = ("gh pr create", "gh pr merge", "gh pr close", "gh pr ready", "glab mr")


class Outcome(IntEnum):
    """How a call ended. `OK` means that no error showed. The numbers are stored."""

    OK = 0
    FAILED = 1
    REFUSED = 2
    UNFINISHED = 3


class Topic(StrEnum):
    """What a fact is about. The letters are stored."""

    CREATED = "c"
    WRITTEN = "w"
    """A whole file was written, and the call does not say whether it existed."""
    CHANGED = "e"
    DELETED = "d"
    READ = "r"
    RUN = "x"
    """A program that does more than look at or move files."""
    COMMIT = "g"
    BRANCH = "b"
    """Any other step in version control, such as a new branch, a push or a pull request."""
    LOOKUP = "l"
    ACTION = "a"
    """A call of any other tool that may have changed something."""
    STARTED = "s"
    """A command that may still run, and whose result then comes to a `POLL`."""
    POLL = "p"
    ERROR = "!"


class Fact(NamedTuple):
    """`key` is one line: a path, an error, a session's id, or a call's name, a tab and a hash of its arguments."""

    topic: Topic
    key: str


def read_work(item: Item) -> tuple[Outcome, list[Fact]]:
    """How the item's call ended, and its facts. A call that did not succeed changed no file."""
    if item.kind is Kind.ERROR:
        return Outcome.FAILED, [Fact(Topic.ERROR, error_line(item.text))]
    if item.kind not in TOOL_KINDS:
        return Outcome.REFUSED if is_refusal(item) else Outcome.OK, []
    commands = list(commands_of(item.command)) if item.command else []
    facts = list(_call_facts(item, commands))
    outcome = _outcome(item, facts, any(command.filter for command in commands) or "||" in item.command)
    if outcome is Outcome.OK:
        facts += _file_facts(item, commands)
    elif outcome is Outcome.FAILED:
        facts.insert(0, Fact(Topic.ERROR, error_line(item.output or item.text)))
    return outcome, facts[:_MOST_FACTS]


def call_line(item: Item) -> str:
    """The item's command, or its tool and arguments, on one line."""
    if item.command:
        return one_line(without_heredocs(item.command).strip().replace("\\\n", "").replace("\n", " ⏎ "), LINE_CHARS)
    if item.paths:
        return one_line(f"edit {' '.join(item.paths[:_MOST_FACTS])}", LINE_CHARS)
    return one_line(f"{item.call.name} {item.call.arguments[:_ARGUMENT_CHARS]}" if item.call else item.text, LINE_CHARS)


def answer_text(item: Item) -> str:
    """The part of a call that holds the user's own words, after what they answer. Empty for other items."""
    words = users_words(item)
    if not words:
        return ""
    asked = [call_line(item)] if is_refusal(item) else questions_of(item)
    return "\n".join([*asked, OUTPUT_LABEL, words])


def _outcome(item: Item, facts: list[Fact], hides_exit_code: bool) -> Outcome:
    if is_refusal(item):
        return Outcome.REFUSED
    if item.status is not Status.COMPLETED:
        return Outcome.FAILED if item.status is Status.FAILED else Outcome.UNFINISHED
    if item.exit_code and item.command:
        return Outcome.FAILED
    if any(fact.topic in (Topic.RUN, Topic.BRANCH, Topic.POLL) for fact in facts):
        failed = (item.exit_code is None or hides_exit_code) and reports_error(item.output)
    else:
        failed = not item.command and is_error_reply(item.output)
    return Outcome.FAILED if failed else Outcome.OK


def _call_facts(item: Item, commands: list[Command]) -> Iterator[Fact]:
    for command in commands:
        if topic := _topic_of(command):
            key = _key(command.name, " ".join(command.arguments))
            yield Fact(topic, key)
            if topic is Topic.COMMIT:
                yield Fact(Topic.RUN, key)
    if item.command:
        session = _SESSION.search(item.output, 0, _HEADER_CHARS + len(item.command))
        is_silent = item.exit_code is None and not item.output
        if session or (is_silent and any(_SLOW.search(command.name) for command in commands)):
            yield Fact(Topic.STARTED, session[1] if session else "")
    elif item.kind is Kind.TOOL_CALL and item.call and item.call.name:
        name, arguments = item.call.name, item.call.arguments
        words = _words(name)
        if name.lower() in _POLLING_TOOLS:
            session = _POLLED_SESSION.search(arguments, 0, _ARGUMENT_CHARS)
            is_silent = not item.output or item.output.rstrip().endswith("Output:")
            if not is_silent or "exited with code" in item.output:
                yield Fact(Topic.POLL, session[1] if session else "")
        elif not (words & _BROWSING or (words & (_READING | _DELETING) and _path_argument(item))):
            yield Fact(Topic.LOOKUP if words & _LOOKING else Topic.ACTION, _key(name, arguments))


def _topic_of(command: Command) -> Topic | None:
    if command.filter or command.program in _MINOR_PROGRAMS:
        return None
    if command.program != "git":
        return Topic.BRANCH if command.name.startswith(_PULL_REQUESTS) else Topic.RUN
    step, *rest = command.operands or [""]
    if step == "commit":
        return Topic.COMMIT
    if step in _HISTORY_GIT:
        return Topic.BRANCH
    if step in _NAMING_GIT:
        lists = rest[:1] in ([], ["list"]) or {"--list", "--contains", "--merged"} & {*command.arguments}
        return None if lists and (rest or step != "stash") else Topic.BRANCH
    return None if step in _MINOR_GIT else Topic.RUN


def _file_facts(item: Item, commands: list[Command]) -> Iterator[Fact]:
    if item.kind is Kind.FILE_CHANGE:
        yield from (_file(topic, path) for topic, path in _changes(item))
    elif item.kind is Kind.TOOL_CALL and item.call and (path := _path_argument(item)):
        words = _words(item.call.name)
        if words & (_READING | _DELETING):
            yield _file(Topic.DELETED if words & _DELETING else Topic.READ, path)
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
    elif item.call and _words(item.call.name) & _WRITING and not item.output.startswith("The file "):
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
    elif program in _PRINTERS and operands and _has_suffix(operands[-1]):
        yield Topic.READ, operands[-1]


def _has_suffix(path: str) -> bool:
    _, dot, suffix = path.rpartition(".")
    return bool(dot) and suffix.isalnum()


def _path_argument(item: Item) -> str:
    found = _PATH_ARGUMENT.search(item.call.arguments, 0, _ARGUMENT_CHARS) if item.call else None
    return found[1].replace("\\\\", "\\") if found else ""


def _words(tool_name: str) -> set[str]:
    return {tool_name.lower(), *map(str.lower, _TOOL_WORD.findall(tool_name))}


def _file(topic: Topic, path: str) -> Fact:
    return Fact(topic, one_line(path, _PATH_CHARS))


def _key(name: str, arguments: str) -> str:
    return f"{one_line(name, LINE_CHARS)}\t{crc32(arguments.encode()):x}"
