"""The coding agents' logs for the current folder."""

import os
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Item
from handoff_service.formats.agents.common.find import FoundLog
from handoff_service.formats.discovery import FINDABLE, export_log, find_logs
from handoff_service.formats.importers import read_file

AGENT_NAMES = FINDABLE


def project_logs(agent: str | None = None) -> list[FoundLog]:
    """Newest first."""
    return find_logs(Path.home(), Path.cwd(), os.environ, agent)


def newest_log(agent: str, scratch: Path, limits: Limits) -> Path:
    """A file to import. An agent that keeps no such file has its session written into `scratch`.

    A session in which nothing was said, such as the one that `/clear` starts, is passed over.
    """
    for log in project_logs(agent):
        path = export_log(log, scratch)
        if any(isinstance(event, Item) for event in read_file(path, limits).events):
            return path
    message = f"no {agent} log for {Path.cwd()}: run this in the project's folder, or give the log's path"
    raise HandoffError(Reason.UNREADABLE_LOG, message)
