"""Finds a project's logs in the folders where coding agents keep them."""

from collections.abc import Mapping
from pathlib import Path

from handoff_service.core.errors import invalid
from handoff_service.formats.agents import AGENTS
from handoff_service.formats.agents.common.find import FoundLog, LogSearch

_FINDERS = {name: agent.find for name, agent in AGENTS.items() if agent.find}
FINDABLE = tuple(_FINDERS)


def find_logs(home: Path, cwd: Path, environ: Mapping[str, str], agent: str | None = None) -> list[FoundLog]:
    """The logs of the project at `cwd`, newest first, without those of sub-agents."""
    if agent is not None and agent not in FINDABLE:
        raise invalid(f"{agent!r} is not a known agent: choose one of {', '.join(FINDABLE)}", agent=agent)
    search = LogSearch(home, frozenset({str(cwd.absolute()), str(cwd.resolve())}), environ)
    found = [log for name, finder in _FINDERS.items() if agent in (None, name) for log in finder(search)]
    return sorted(found, key=lambda log: (log.modified, log.path, log.session_id), reverse=True)


def export_log(found: FoundLog, scratch: Path) -> Path:
    """A file that `read_file` can read: the log itself, or an export written into `scratch`."""
    export = AGENTS[found.agent].export
    return export(found, scratch) if export else found.path
