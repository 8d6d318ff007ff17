"""Tells a file's format from its content, and reads it."""

from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.formats.agents import AGENTS
from handoff_service.formats.parsing.log import FORMATS, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, section
from handoff_service.formats.wire import history

_RECORDS_TO_TRY = 200
_READERS = (*((agent.recognises, agent.read) for agent in AGENTS.values()), (history.recognises, history.read))


def read_file(path: Path, limits: Limits = DEFAULT_LIMITS, progress: Callable[[float], None] | None = None) -> Log:
    """Stream a log, message list or request body. `progress` is told the share done, and may raise to cancel."""
    source = Source(path, limits, progress)
    trial = LogInfo("")
    values = 0
    for value in chain([source.head], islice(source.sample(trial), _RECORDS_TO_TRY)):
        values += 1
        for recognises, read in _READERS:
            if recognises(section(value)):
                return read(source)
    no_records = values == 1
    if no_records and (source.is_array or source.history_key):
        return history.read(source)
    if trial.warnings:
        problem = f"holds no readable conversation ({trial.warnings[0]})"
    else:
        problem = "is empty" if no_records else "is JSON, but not a conversation"
    raise HandoffError(
        Reason.UNREADABLE_LOG,
        f"the file {problem}: give {FORMATS}",
    )
