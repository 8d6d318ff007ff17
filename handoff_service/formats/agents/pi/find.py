"""Where pi keeps a project's sessions."""

from collections.abc import Iterator

from handoff_service.formats.agents.common.find import FoundLog, LogSearch, first_line, found_logs
from handoff_service.formats.parsing.values import label


def find(search: LogSearch) -> Iterator[FoundLog]:
    sessions = search.folder("PI_CODING_AGENT_DIR", search.home / ".pi" / "agent") / "sessions"
    sessions = search.folder("PI_CODING_AGENT_SESSION_DIR", sessions)
    paths = [*sessions.glob("*.jsonl"), *sessions.glob("*/*.jsonl")]
    return found_logs("pi", (path for path in paths if label(first_line(path).get("cwd")) in search.project))
