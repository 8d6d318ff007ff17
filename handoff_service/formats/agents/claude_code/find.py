"""Where Claude Code keeps a project's sessions."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from handoff_service.core.errors import HandoffError
from handoff_service.formats.agents.common.find import FoundLog, LogSearch, found_logs
from handoff_service.formats.parsing.containers import log_file
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, Record, label, section

NAME_CHARS = 200  # a longer folder name is cut here, and ends in a hash
_OPENING_RECORDS = 100
_PLAIN_NAME = re.compile(r"[\w-][\w.-]*")


def project_folder(search: LogSearch, project: str) -> Path:
    """The folder of a project's logs. Claude Code cuts a name of over 200 characters, and ends it with a hash."""
    chosen = search.environ.get("CLAUDE_CODE_PROJECT_DIR_NAME", "")
    is_chosen = search.environ.get("CLAUDE_CONFIG_DIR") and _PLAIN_NAME.fullmatch(chosen)
    return _projects(search) / (chosen if is_chosen else _folder_name(normalize("NFC", project)))


def _projects(search: LogSearch) -> Path:
    return search.folder("CLAUDE_CONFIG_DIR", search.home / ".claude") / "projects"


def _folder_name(project: str) -> str:
    """A dash stands for each UTF-16 unit that is not an ASCII letter or digit."""
    return re.sub(r"[^A-Za-z0-9]", lambda character: "-" * (1 + (character[0] > "\uffff")), project)


def find(search: LogSearch) -> Iterator[FoundLog]:
    spellings = {normalize(form, project) for project in search.project for form in ("NFC", "NFD")} | search.project
    names = set(map(_folder_name, spellings))
    patterns = {name if len(name) <= NAME_CHARS else f"{name[:NAME_CHARS]}-*" for name in names}
    if _PLAIN_NAME.fullmatch(chosen := search.environ.get("CLAUDE_CODE_PROJECT_DIR_NAME", "")):
        patterns.add(chosen)

    def belongs(path: Path) -> bool:
        """Several paths share one folder name, and a file may hold only titles or a sub-agent's work."""
        records = _opening(path)
        turn = next((record for record in records if record.get("type") in ("user", "assistant")), None)
        if turn is None or turn.get("isSidechain"):
            return False
        started_in = label(turn.get("cwd"))
        return started_in in spellings or _folder_name(started_in) not in names

    paths = (path for pattern in patterns for path in _projects(search).glob(f"{pattern}/*.jsonl"))
    return found_logs("claude-code", filter(belongs, paths))


def _opening(path: Path) -> Iterator[Record]:
    try:
        yield from map(
            section,
            islice(Source(log_file(path, DEFAULT_LIMITS), DEFAULT_LIMITS).sample(LogInfo("")), _OPENING_RECORDS),
        )
    except HandoffError:
        yield {"type": "user"}  # listed all the same, so that importing it says what is wrong
