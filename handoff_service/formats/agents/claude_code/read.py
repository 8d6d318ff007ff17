"""Claude Code's JSONL."""

import re
from collections.abc import Iterator
from functools import partial

from handoff_service.core.thread.items import Attachment, Kind, Status
from handoff_service.formats.agents.claude_code.spill import SpilledResults
from handoff_service.formats.agents.claude_code.tree import INTERRUPTED, Survey, survey
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.markup import inside, opening_tag, without_leading, without_trailing
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Record, first, label, mapping, moment, section, sequence, text
from handoff_service.formats.wire import wire_format
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.history import read_content

_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}  # weakest first
_BOOKKEEPING = frozenset(
    {"system", "progress", "file-history-snapshot", "queue-operation", "permission-mode", "last-prompt", "pr-link"}
    | {"agent-name", "agent-color", "agent-setting", "tag", "mode", "worktree-state", "attribution-snapshot"}
    | {"cost-state", "continued-in", "frame-link", "atis-latch", "bridge-session", "file-history-delta", "relocated"}
)
_INJECTED = frozenset(
    {"system-reminder", "ide_opened_file", "ide_selection", "ide_diagnostics", "user-prompt-submit-hook"}
    | {"local-command-caveat", "local-command-stdout", "local-command-stderr"}
)
_NOTICE_TAGS = frozenset(
    {"task-notification", "bash-notification", "teammate-message", "cross-session-message", "agent-message"}
)
_PEER_BANNER = re.compile(
    r"\s*Another Claude session sent a message[^\n:]{0,60}:[ \t]*(?:\r?\n|<)|\[Cross-session idle"
)
_HOOK_FEEDBACK = re.compile(r"\s*(?:[A-Z][a-z]+){1,4}(?::\S+)? hook (?:feedback:[ \t]*[\r\n\[]|blocking error)")
_REJECTIONS = ("The user doesn't want to", "Permission for this tool use was denied")
_BEFORE_USERS_WORDS = ("the user said:", "following reason for the rejection:")
_AFTER_USERS_WORDS = "\n\nNote: The user's next message"
_WANTS_TO_CLARIFY = "The user wants to clarify these questions"
_REQUEST_COMMANDS = frozenset({"goal", "plan", "loop"})  # answered locally, yet their arguments are for the model
_TYPED_COMMAND = "!"
_INTERFACE_COMMANDS = frozenset(
    {"add-dir", "agents", "clear", "color", "compact", "config", "context", "copy", "cost", "effort", "export", "fast"}
    | {"help", "hooks", "ide", "login", "logout", "mcp", "memory", "model", "output-style", "permissions", "plugin"}
    | {"rename", "resume", "rewind", "sandbox", "status", "theme", "usage", "cd", "advisor"}
)


def recognises(record: Record) -> bool:
    kind = label(record.get("type"))
    if kind in ("user", "assistant"):
        return "message" in record and ("uuid" in record or "sessionId" in record)
    return kind == "file-history-snapshot" or (kind in _TITLES and "leafUuid" in record)


def read(source: Source) -> Log:
    found = survey(source.survey())
    info = LogInfo("claude-code", found.session_id)
    return Log(
        info, ClaudeCodeReader(Transcript(info, source.limits), found, SpilledResults(source, info)).events(source)
    )


class ClaudeCodeReader:
    """Turns the records of one log into items."""

    def __init__(self, out: Transcript, found: Survey, spilled: SpilledResults) -> None:
        self.out = out
        self._found = found
        self._spilled = spilled
        self._is_local = False  # whether the record being read is a command that never reached a model
        self._title_rank = 0
        self._last_line: Record = {}  # of the reply being read: each line repeats the usage, and the last is right

    def events(self, source: Source) -> Iterator[Event]:
        yield from self.out.stream(self._record, self._found.conversation(source.records(self.out.info)))
        self._report_usage()
        yield from self.out.finish()

    def _record(self, record: Record) -> None:
        if record.get("isSidechain") and not self._found.is_subagent:
            return
        info, kind = self.out.info, text(record.get("type"))
        info.cwd = info.cwd or label(record.get("cwd"))
        if kind == "assistant":
            self._assistant(record, mapping(record.get("message")))
        elif kind == "user":
            self._user(record, mapping(record.get("message")).get("content"))
        elif kind == "attachment":
            queued = section(record.get("attachment"))  # what the person typed while the agent was working
            if queued.get("type") == "queued_command":
                self._user(queued, queued.get("prompt"))
        elif kind in _TITLES:
            rank = list(_TITLES).index(kind)
            if rank >= self._title_rank:
                info.title, self._title_rank = label(record.get(_TITLES[kind])), rank
        elif kind == "system" and record.get("subtype") == "local_command":
            if opening_tag(said := label(record.get("content"))).startswith("command-"):
                self._say(_slash_command(said, is_local=True))
        elif kind not in _BOOKKEEPING:
            info.skip(kind or "record without a type")

    def _assistant(self, record: Record, message: Record) -> None:
        out, model = self.out, label(message.get("model"))
        if record.get("isApiErrorMessage"):
            self._report_usage()
            out.say(Kind.ERROR, tool_output(message.get("content"), out.limits)[0])
        elif model != "<synthetic>":
            if _reply_id(record) != _reply_id(self._last_line):
                self._report_usage()
            self._last_line = record
            out.info.model = model or out.info.model
            out.start_reply(_reply_id(record))
            read_content(out, Kind.ASSISTANT_MESSAGE, message.get("content"))

    def _report_usage(self) -> None:
        line, self._last_line = self._last_line, {}
        occupancy = wire_format("anthropic").read_usage(section(section(line.get("message")).get("usage")))
        self.out.turn(_reply_id(line), *occupancy, moment(line.get("timestamp")))

    def _say(self, said: str, files: tuple[Attachment, ...] = (), kind: Kind = Kind.USER_MESSAGE) -> None:
        if said or files:
            self._report_usage()
            self.out.say(kind, said, files)

    def _user(self, record: Record, content: object) -> None:
        if record.get("isCompactSummary"):
            self._say(tool_output(content, self.out.limits)[0], kind=Kind.SUMMARY)
        elif sender := _sender(record, content):
            self._notice(sender, tool_output(content, self.out.limits)[0])
        elif not record.get("isMeta"):
            self._is_local = self._is_local or label(record.get("uuid")) in self._found.answered_locally
            texts: list[str] = []
            files: list[Attachment] = []
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else sequence(content):
                self.out.read(partial(self._user_block, record, texts, files), block, "block")
            self._say("\n\n".join(filter(None, texts)), tuple(files))
        self._is_local = label(content).startswith("<local-command-caveat>")

    def _notice(self, name: str, said: str) -> None:
        self._report_usage()
        self.out.notice(name.replace("-", "_"), said)

    def _user_block(self, record: Record, texts: list[str], files: list[Attachment], block: Record) -> None:
        kind = text(block.get("type"))
        if kind == "tool_result":
            texts.append(self._result(block, section(record.get("toolUseResult"))))
        elif kind == "text":
            is_human = section(record.get("origin")).get("kind") == "human"
            texts.append(self._typed(without_leading(text(block.get("text")), _INJECTED), is_human))
        elif file := attachment(block):
            files.append(file)
        else:
            self.out.info.skip(f"block {kind}")

    def _typed(self, said: str, is_human: bool) -> str:
        """What the person typed as a message. Whatever else stands in that place becomes its own item."""
        tag = opening_tag(said)
        if tag in ("command-name", "command-message"):
            return _slash_command(said, self._is_local)
        if said.startswith(INTERRUPTED) and said.find("]") == len(said) - 1:
            self._say(said, kind=Kind.INTERRUPTION)
        elif tag == "bash-input":
            self._report_usage()
            self.out.user_command(inside(said, tag), _TYPED_COMMAND)
        elif tag in ("bash-stdout", "bash-stderr"):
            streams = (inside(said, "bash-stdout"), inside(said, "bash-stderr"))
            self.out.result(_TYPED_COMMAND, "\n".join(filter(None, streams)))
        elif not is_human and (name := _notice_name(said, tag)):
            self._notice(name, said)
        else:
            return without_trailing(said, "system-reminder")
        return ""

    def _result(self, block: Record, details: Record) -> str:
        """Answer a call, and return what the person said in rejecting it."""
        output, files = tool_output(block.get("content"), self.out.limits)
        output, failed = without_trailing(output, "system-reminder"), block.get("is_error")
        is_rejection = failed and output.startswith(_REJECTIONS)
        output = self._spilled.whole(output)
        status = Status.FAILED if failed else Status.COMPLETED
        if details.get("interrupted") or (failed and output.startswith(INTERRUPTED)):
            status = Status.INTERRUPTED
        # A command that ran to its end is an error unless it returned zero, or Claude Code explains its code.
        ended = "stdout" in details and first(details, "backgroundTaskId", "returnCodeInterpretation") is None
        succeeded = ended and status is Status.COMPLETED and not output.startswith("Command running in background")
        call_id = text(block.get("tool_use_id"))
        self.out.result(call_id, output, status, exit_code=0 if succeeded else None, attachments=files)
        if is_rejection:
            for marker in _BEFORE_USERS_WORDS:
                if words := output.partition(marker)[2].lstrip():
                    return "" if words.startswith(_WANTS_TO_CLARIFY) else words.partition(_AFTER_USERS_WORDS)[0]
        return ""


def _reply_id(record: Record) -> str:
    return label(section(record.get("message")).get("id")) or label(record.get("uuid"))


def _sender(record: Record, content: object) -> str:
    """Who wrote a record in the user's role, if the log says that no person did."""
    origin = label(section(record.get("origin")).get("kind"))
    if origin in ("", "human", "user"):
        is_notification = record.get("commandMode") == "task-notification"
        origin = "task-notification" if is_notification else "system" if record.get("promptSource") == "system" else ""
    is_result = isinstance(content, list) and any(section(block).get("type") == "tool_result" for block in content)
    if not origin or is_result:
        return ""
    return origin if origin == "task-notification" else f"{origin}_message"


def _notice_name(said: str, tag: str) -> str:
    """The same, by the text alone, for the versions that do not say."""
    if tag in _NOTICE_TAGS:
        return tag
    return (
        "cross_session_message" if _PEER_BANNER.match(said) else "hook_feedback" if _HOOK_FEEDBACK.match(said) else ""
    )


def _slash_command(said: str, is_local: bool) -> str:
    """The command as typed, unless it only worked the interface, as do all that open with a name and no arguments."""
    name, arguments = inside(said, "command-name"), inside(said, "command-args")
    bare = name.removeprefix("/")
    if bare in _INTERFACE_COMMANDS or (
        is_local and opening_tag(said) == "command-name" and bare not in _REQUEST_COMMANDS
    ):
        return ""
    if arguments:
        return f"{name} {arguments}"
    return name if opening_tag(said) == "command-message" else ""
