"""Where Gemini CLI keeps a project's sessions."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from handoff_service.core.errors import HandoffError
from handoff_service.formats.agents.common.find import FoundLog, LogSearch, found_logs
from handoff_service.formats.parsing.containers import log_file
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, Record


def find(search: LogSearch) -> Iterator[FoundLog]:
    """A project's folder is named by the hash of its path or, in newer versions, holds the path in a marker."""
    hashes = {sha256(project.encode(errors="surrogateescape")).hexdigest() for project in search.project}
    for folder in (search.folder("GEMINI_CLI_HOME", search.home) / ".gemini" / "tmp").glob("*"):
        try:
            marked = (folder / ".project_root").read_text("utf-8", "surrogateescape").strip()
        except OSError:
            marked = ""
        if folder.name in hashes or marked in search.project:
            paths = [*folder.glob("chats/session-*.json"), *folder.glob("chats/session-*.jsonl")]
            yield from found_logs("gemini-cli", (path for path in paths if _head(path).get("kind") != "subagent"))


def _head(path: Path) -> Record:
    try:
        return Source(log_file(path, DEFAULT_LIMITS), DEFAULT_LIMITS).head
    except HandoffError:
        return {}
