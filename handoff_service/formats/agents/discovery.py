"""Finds a project's logs in the folders where coding agents keep them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path

from handoff_service.core.errors import HandoffError, invalid
from handoff_service.formats.agents import opencode_storage
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, Record, label, section

_CLAUDE_NAME_CHARS = 200  # a longer folder name is cut here, and ends in a hash
_OPENING_RECORDS = 100
_FIRST_LINE_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class FoundLog:
    """Load one through `export_log`. OpenCode's `path` is its storage, in which `session_id` names the session."""

    agent: str
    path: Path
    modified: datetime
    size_bytes: int
    session_id: str = ""


@dataclass(frozen=True, slots=True)
class _Search:
    home: Path
    project: frozenset[str]  # as given and with links resolved, since agents record either
    environ: Mapping[str, str]

    def folder(self, variable: str, default: Path) -> Path:
        value = self.environ.get(variable, "")
        if value == "~" or value.startswith("~/"):
            return self.home / value[2:]
        return Path(value) if value else default


def find_logs(home: Path, cwd: Path, environ: Mapping[str, str], agent: str | None = None) -> list[FoundLog]:
    """The logs of the project at `cwd`, newest first, without those of sub-agents."""
    if agent is not None and agent not in AGENTS:
        raise invalid(f"{agent!r} is not a known agent: choose one of {', '.join(AGENTS)}", agent=agent)
    search = _Search(home, frozenset({str(cwd.absolute()), str(cwd.resolve())}), environ)
    found = [log for name, finder in _FINDERS.items() if agent in (None, name) for log in finder(search)]
    return sorted(found, key=lambda log: (log.modified, log.path, log.session_id), reverse=True)


def export_log(found: FoundLog, scratch: Path) -> Path:
    """A file that `read_file` can read: the log itself or, for OpenCode, an export written into `scratch`."""
    return opencode_storage.export(found.path, found.session_id, scratch) if found.agent == "opencode" else found.path


def _claude_code(search: _Search) -> Iterator[FoundLog]:
    projects = search.folder("CLAUDE_CONFIG_DIR", search.home / ".claude") / "projects"
    names = {re.sub(r"[^A-Za-z0-9]", "-", project) for project in search.project}
    patterns = {name if len(name) <= _CLAUDE_NAME_CHARS else f"{name[:_CLAUDE_NAME_CHARS]}-*" for name in names}

    def belongs(path: Path) -> bool:
        """Several paths share one folder name, and a file may hold only titles or a sub-agent's work."""
        records = _opening(path)
        turn = next((record for record in records if record.get("type") in ("user", "assistant")), None)
        if turn is None or turn.get("isSidechain"):
            return False
        started_in = label(turn.get("cwd"))
        return started_in in search.project or re.sub(r"[^A-Za-z0-9]", "-", started_in) not in names

    paths = (path for pattern in patterns for path in projects.glob(f"{pattern}/*.jsonl"))
    return _found("claude-code", filter(belongs, paths))


def _codex(search: _Search) -> Iterator[FoundLog]:
    def belongs(path: Path) -> bool:
        meta = section(_first_line(path).get("payload"))
        return label(meta.get("cwd")) in search.project and "subagent" not in section(meta.get("source"))

    sessions = search.folder("CODEX_HOME", search.home / ".codex") / "sessions"
    return _found("codex", filter(belongs, sessions.rglob("rollout-*.jsonl")))


def _pi(search: _Search) -> Iterator[FoundLog]:
    sessions = search.folder("PI_CODING_AGENT_DIR", search.home / ".pi" / "agent") / "sessions"
    sessions = search.folder("PI_CODING_AGENT_SESSION_DIR", sessions)
    paths = [*sessions.glob("*.jsonl"), *sessions.glob("*/*.jsonl")]
    return _found("pi", (path for path in paths if label(_first_line(path).get("cwd")) in search.project))


def _opencode(search: _Search) -> Iterator[FoundLog]:
    data = search.folder("XDG_DATA_HOME", search.home / ".local" / "share") / "opencode"
    chosen = search.environ.get("OPENCODE_DB")
    databases = [data / chosen] if chosen else sorted(data.glob("opencode*.db"))
    for session in opencode_storage.sessions(databases, data / "storage", search.project):
        yield FoundLog("opencode", session.path, session.modified, session.size_bytes, session.session_id)


def _gemini_cli(search: _Search) -> Iterator[FoundLog]:
    """A project's folder is named by the hash of its path or, in newer versions, holds the path in a marker."""
    hashes = {sha256(project.encode(errors="surrogateescape")).hexdigest() for project in search.project}
    for folder in (search.folder("GEMINI_CLI_HOME", search.home) / ".gemini" / "tmp").glob("*"):
        try:
            marked = (folder / ".project_root").read_text("utf-8", "surrogateescape").strip()
        except OSError:
            marked = ""
        if folder.name in hashes or marked in search.project:
            paths = [*folder.glob("chats/session-*.json"), *folder.glob("chats/session-*.jsonl")]
            yield from _found("gemini-cli", (path for path in paths if _head(path).get("kind") != "subagent"))


def _found(agent: str, paths: Iterable[Path]) -> Iterator[FoundLog]:
    for path in paths:
        try:
            status = path.stat()
        except OSError:
            continue
        yield FoundLog(agent, path, datetime.fromtimestamp(status.st_mtime, UTC), status.st_size)


def _first_line(path: Path) -> Record:
    """Cheap enough to try on every log of every project."""
    try:
        with path.open("rb") as file:
            return section(json.loads(file.readline(_FIRST_LINE_BYTES)))
    except (OSError, ValueError, RecursionError):
        return {}


def _head(path: Path) -> Record:
    try:
        return Source(path, DEFAULT_LIMITS).head
    except HandoffError:
        return {}


def _opening(path: Path) -> Iterator[Record]:
    try:
        yield from map(section, islice(Source(path, DEFAULT_LIMITS).sample(LogInfo("")), _OPENING_RECORDS))
    except HandoffError:
        yield {"type": "user"}  # listed all the same, so that importing it says what is wrong


_FINDERS: dict[str, Callable[[_Search], Iterator[FoundLog]]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "pi": _pi,
    "opencode": _opencode,
    "gemini-cli": _gemini_cli,
}
AGENTS = tuple(_FINDERS)
