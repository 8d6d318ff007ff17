"""Where Codex keeps a project's sessions."""

from collections.abc import Iterator
from pathlib import Path

from handoff_service.formats.agents.common.find import FoundLog, LogSearch, first_line, found_logs
from handoff_service.formats.parsing.values import label, section


def find(search: LogSearch) -> Iterator[FoundLog]:
    def belongs(path: Path) -> bool:
        meta = section(first_line(path).get("payload"))
        return label(meta.get("cwd")) in search.project and "subagent" not in section(meta.get("source"))

    sessions = search.folder("CODEX_HOME", search.home / ".codex") / "sessions"
    plain = set(sessions.rglob("rollout-*.jsonl"))
    compressed = (path for path in sessions.rglob("rollout-*.jsonl.zst") if path.with_suffix("") not in plain)
    return found_logs("codex", filter(belongs, [*plain, *compressed]))
