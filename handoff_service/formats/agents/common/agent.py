"""The record that describes one agent."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from handoff_service.core.limits import Limits
from handoff_service.formats.agents.common.find import FoundLog, LogSearch
from handoff_service.formats.agents.common.launch import Launcher
from handoff_service.formats.parsing.containers import LogFile
from handoff_service.formats.parsing.log import Log
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import Record


@dataclass(frozen=True, slots=True)
class Agent:
    """All that Handoff knows of one agent or chat product. Only reading its logs is required."""

    name: str
    """As typed on the command line."""
    title: str
    """As its makers write it."""
    recognises: Callable[[Record], bool]
    """Whether a file that holds this record is one of its logs."""
    read: Callable[[Source], Log]
    find: Callable[[LogSearch], Iterable[FoundLog]] | None = None
    """Lists a project's logs on this machine."""
    export: Callable[[FoundLog, Path], Path] | None = None
    """Writes a session that is not a file of its own into a scratch folder."""
    companions: Callable[[Path, Limits], Mapping[str, Path]] | None = None
    """The other files that the log at a path needs. It is asked about any file, so it must be quick to say none."""
    extract: Callable[[Source], tuple[Record, Mapping[str, LogFile]]] | None = None
    """Picks one conversation from an export that holds several, with the files that it needs."""
    launcher: Launcher | None = None
    overhead: int = 0
    """The tokens that a new session starts with: the agent's own system prompt and tools."""
