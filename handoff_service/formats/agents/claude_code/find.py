"""Where Claude Code keeps a project's sessions."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from handoff_service.core.errors import HandoffError
from handoff_service.formats.agents.common.find import FoundLog, LogSearch, found_logs
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, Record, label, section

_NAME_CHARS = 200  # a longer folder name is cut here, and ends in a hash
_OPENING_RECORDS = 100


def find(search: LogSearch) -> Iterator[FoundLog]:
    projects = search.folder("CLAUDE_CONFIG_DIR", search.home / ".claude") / "projects"
    names = {re.sub(r"[^A-Za-z0-9]", "-", project) for project in search.project}
    patterns = {name if len(name) <= _NAME_CHARS else f"{name[:_NAME_CHARS]}-*" for name in names}

    def belongs(path: Path) -> bool:
        """Several paths share one folder name, and a file may hold only titles or a sub-agent's work."""
        records = _opening(path)
        turn = next((record for record in records if record.get("type") in ("user", "assistant")), None)
        if turn is None or turn.get("isSidechain"):
            return False
        started_in = label(turn.get("cwd"))
        return started_in in search.project or re.sub(r"[^A-Za-z0-9]", "-", started_in) not in names

    paths = (path for pattern in patterns for path in projects.glob(f"{pattern}/*.jsonl"))
    return found_logs("claude-code", filter(belongs, paths))


def _opening(path: Path) -> Iterator[Record]:
    try:
        yield from map(section, islice(Source(path, DEFAULT_LIMITS).sample(LogInfo("")), _OPENING_RECORDS))
    except HandoffError:
        yield {"type": "user"}  # listed all the same, so that importing it says what is wrong
