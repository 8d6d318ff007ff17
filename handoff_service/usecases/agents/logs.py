"""The coding agents' logs for the current folder."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.core.request.layout import END_OF_HISTORY, MARKERS
from handoff_service.core.request.note import CARRY_ON, OPENING
from handoff_service.core.text import one_line
from handoff_service.core.thread.items import Item, Kind
from handoff_service.formats.agents.common.find import FoundLog as FoundLog
from handoff_service.formats.agents.common.find import found_logs
from handoff_service.formats.discovery import FINDABLE, export_log, find_logs
from handoff_service.formats.importers import file_to_upload as file_to_upload
from handoff_service.formats.importers import read_file

AGENT_NAMES = FINDABLE
_SUBJECT_CHARS = 56


@dataclass(frozen=True, slots=True)
class RecentLog:
    """A session to offer to the person, with a few words that tell it from the others."""

    found: FoundLog
    subject: str
    only_a_handoff: bool = False


def project_logs(agent: str | None = None) -> list[FoundLog]:
    """Newest first."""
    return find_logs(Path.home(), Path.cwd(), os.environ, agent)


def log_name(log: FoundLog) -> str:
    """The log's path, and after a `#` the session's id where the path is a store of several."""
    return f"{log.path}#{log.session_id}" if log.session_id and log.path.stem != log.session_id else str(log.path)


def recent_logs(agent: str | None, limits: Limits) -> Iterator[RecentLog]:
    """This folder's sessions, newest first, of one agent or of any. There is at least one.

    A session in which nothing was said, such as the one that `/clear` starts, is passed over. Among all agents', one
    that holds only a handoff comes last: it is a copy of an older one.
    """
    copies, log = [], None
    for log in filter(None, (_glance(found, limits) for found in project_logs(agent))):
        if log.only_a_handoff and agent is None:
            copies.append(log)
        else:
            yield log
    yield from copies
    if log is None:
        whose = agent or "agent's"
        message = f"no {whose} log for {Path.cwd()}: run this in the project's folder, or give the log's path"
        raise HandoffError(Reason.UNREADABLE_LOG, message)


def stored_session(path: Path) -> FoundLog | None:
    """The session that `path` names in OpenCode's storage, as `handoff logs` prints it. None for any other path.

    A database alone stands for this folder's newest session in it.
    """
    name, _, session_id = path.name.rpartition("#")
    if name and session_id.startswith("ses_") and not os.path.exists(path):
        path = path.with_name(name)
    elif path.match("storage/session/*/ses_*.json"):
        session_id = path.stem
    elif os.path.isfile(path) and path.suffix not in (".json", ".jsonl"):
        return next((log for log in project_logs("opencode") if log.path.samefile(path)), None)
    else:
        return None
    return next((replace(log, session_id=session_id) for log in found_logs("opencode", [path])), None)


@contextmanager
def log_file(log: FoundLog) -> Iterator[Path]:
    """A file to import: the log itself or, for a session that is not a file, a private copy for as long as this."""
    with tempfile.TemporaryDirectory(prefix="handoff-") as scratch:
        yield export_log(log, Path(scratch))


def _glance(found: FoundLog, limits: Limits) -> RecentLog | None:
    """None for an empty session. One that cannot be read is offered all the same, so that importing it says why."""
    try:
        with log_file(found) as path:
            log = read_file(path, limits)
            return _described(found, log.info.title, (event for event in log.events if isinstance(event, Item)))
    except HandoffError:
        return RecentLog(found, "(cannot be read)")


def _described(found: FoundLog, title: str, items: Iterable[Item]) -> RecentLog | None:
    last = None
    for last in items:
        is_ours = last.text.startswith(tuple(MARKERS)) or last.text == CARRY_ON
        if last.kind is Kind.USER_MESSAGE and not is_ours:
            return RecentLog(found, one_line(title if title and OPENING not in title else last.text, _SUBJECT_CHARS))
    if last is None:
        return None
    return RecentLog(found, one_line(title, _SUBJECT_CHARS), last.text.endswith(f" {END_OF_HISTORY}"))
