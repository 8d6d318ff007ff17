"""Where OpenCode keeps a project's sessions."""

from collections.abc import Iterator
from pathlib import Path

from handoff_service.formats.agents.common.find import FoundLog, LogSearch
from handoff_service.formats.agents.opencode import storage


def find(search: LogSearch) -> Iterator[FoundLog]:
    data = search.folder("XDG_DATA_HOME", search.home / ".local" / "share") / "opencode"
    chosen = search.environ.get("OPENCODE_DB")
    databases = [data / chosen] if chosen else sorted(data.glob("opencode*.db"))
    for session in storage.sessions(databases, data / "storage", search.project):
        yield FoundLog("opencode", session.path, session.modified, session.size_bytes, session.session_id)


def export(found: FoundLog, scratch: Path) -> Path:
    return storage.export(found.path, found.session_id, scratch)
