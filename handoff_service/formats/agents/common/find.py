"""Helpers for finding a project's logs in an agent's folders."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from handoff_service.core.errors import HandoffError
from handoff_service.formats.parsing.containers import LogFile, open_unpacked
from handoff_service.formats.parsing.values import Record, section

_FIRST_LINE_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class FoundLog:
    """A session on this machine. Load it through `export_log`.

    OpenCode's `path` is its storage, in which `session_id` names the session.
    """

    agent: str
    path: Path
    modified: datetime
    size_bytes: int
    session_id: str = ""


@dataclass(frozen=True, slots=True)
class LogSearch:
    """Whose logs to look for, and of which project."""

    home: Path
    project: frozenset[str]  # as given and with links resolved, since agents record either
    environ: Mapping[str, str]

    def folder(self, variable: str, default: Path) -> Path:
        """The folder that an environment variable names, if it is set."""
        value = self.environ.get(variable, "")
        if value == "~" or value.startswith("~/"):
            return self.home / value[2:]
        return Path(value) if value else default


def found_logs(agent: str, paths: Iterable[Path]) -> Iterator[FoundLog]:
    for path in paths:
        try:
            status = path.stat()
        except OSError:
            continue
        yield FoundLog(agent, path, datetime.fromtimestamp(status.st_mtime, UTC), status.st_size)


def first_line(path: Path) -> Record:
    """A log's first record, read cheaply enough to try on every log of every project."""
    try:
        with LogFile(str(path), 0, partial(open_unpacked, path)).open() as file:
            return section(json.loads(file.readline(_FIRST_LINE_BYTES)))
    except (HandoffError, ValueError, RecursionError):
        return {}
