"""What one item says about the work: how its call ended, and the files, commands and errors that it involved."""

import re
from collections.abc import Iterator
from zlib import crc32

from handoff_service.core.text import one_line
from handoff_service.core.thread.items import TOOL_KINDS, Item, Kind, Status
from handoff_service.core.thread.projection import OUTPUT_LABEL
from handoff_service.core.work.files import (
    ARGUMENT_CHARS,
    DELETING,
    PRINTERS,
    READING,
    file_facts,
    path_argument,
    tool_words,
)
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
from handoff_service.core.work.topics import Fact, Outcome, Topic

_MOST_FACTS = 100
_HEADER_CHARS = 600

_SESSION = re.compile(r"(?:running with session ID|running in background with ID:) (\w+)")
_POLLED_SESSION = re.compile(r'"(?:session|bash|shell|task)_?[iI]d":\s*"?(\w+)')
_SLOW = re.compile(r"test|build|run|check|lint|install|make|commit|push")

_POLLING_TOOLS = frozenset({"write_stdin", "bashoutput", "taskoutput", "read_bash"})
_DELEGATING_TOOLS = frozenset({"agent", "task", "spawn_agent"})
"""Their calls and reports are long, and one line of them says little. So they count as looks."""
_BROWSING = frozenset({"grep", "glob", "ls", "todo", "todos", "plan", "think", "toolsearch"})
_LOOKING = READING | {"get", "list", "search", "find", "fetch", "lookup", "look", "query", "describe", "show"}

_MINOR_PROGRAMS = PRINTERS | frozenset(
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
        facts += file_facts(item, commands)
    elif outcome is Outcome.FAILED:
        facts.insert(0, Fact(Topic.ERROR, error_line(item.output or item.text)))
    return outcome, facts[:_MOST_FACTS]


def call_line(item: Item) -> str:
    """The item's command, or its tool and arguments, on one line."""
    if item.command:
        return one_line(without_heredocs(item.command).strip().replace("\\\n", "").replace("\n", " ⏎ "), LINE_CHARS)
    if item.paths:
        return one_line(f"edit {' '.join(item.paths[:_MOST_FACTS])}", LINE_CHARS)
    return one_line(f"{item.call.name} {item.call.arguments[:ARGUMENT_CHARS]}" if item.call else item.text, LINE_CHARS)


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
        words = tool_words(name)
        if name.lower() in _POLLING_TOOLS:
            session = _POLLED_SESSION.search(arguments, 0, ARGUMENT_CHARS)
            is_silent = not item.output or item.output.rstrip().endswith("Output:")
            if not is_silent or "exited with code" in item.output:
                yield Fact(Topic.POLL, session[1] if session else "")
        elif not (words & _BROWSING or (words & (READING | DELETING) and path_argument(item))):
            is_look = words & _LOOKING or name.lower() in _DELEGATING_TOOLS
            yield Fact(Topic.LOOKUP if is_look else Topic.ACTION, _key(name, arguments))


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


def _key(name: str, arguments: str) -> str:
    return f"{one_line(name, LINE_CHARS)}\t{crc32(arguments.encode()):x}"
