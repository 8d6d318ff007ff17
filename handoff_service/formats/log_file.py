"""Tells a file's format from its content, and reads it.

A log can need other files, such as the session that it was forked from. Only the machine that holds the log looks for
them. To reach a server they travel with it in a bundle: a ZIP archive of `handoff-bundle/log` and its companions.
"""

import json
import re
from collections.abc import Callable, Mapping
from itertools import chain, islice
from pathlib import Path
from shutil import copyfileobj
from zipfile import ZipFile

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.formats.agents import AGENTS
from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.parsing.containers import LogFile, log_file, unreadable, zip_members
from handoff_service.formats.parsing.log import SHAPES, Log, LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, Record, section
from handoff_service.formats.wire import history

Progress = Callable[[float], None]

_RECORDS_TO_TRY = 200
_BYTES_TO_TRY = 64 * 1024
_TITLES = [agent.title for agent in sorted(AGENTS.values(), key=lambda agent: (not agent.launcher, agent.name))]
_FORMATS = f"a log of {', '.join(_TITLES)}, or {SHAPES}"
_HISTORY = Agent("history", "a message list", history.recognises, history.read)
_BUNDLED_LOG, _BUNDLED_COMPANIONS = "handoff-bundle/log", "handoff-bundle/companions/"
_EXPORTED = re.compile(r"(?:.*/)?conversations(?:-\d+)?\.json")  # a large ChatGPT export has several


def read_file(
    path: Path, limits: Limits = DEFAULT_LIMITS, progress: Progress | None = None, conversation: str = ""
) -> Log:
    """Stream a log, message list or request body on this machine, with the files that it refers to.

    `progress` is told the share done, and may raise to cancel.
    """
    return _read(*_opened(path, _companions(path, limits), limits, progress, conversation))


def read_upload(path: Path, limits: Limits, progress: Progress | None = None, conversation: str = "") -> Log:
    """Stream what a client sent. No other file is opened, whatever paths it names."""
    return _read(*_opened(path, {}, limits, progress, conversation))


def file_to_upload(path: Path, scratch: Path, limits: Limits, conversation: str = "") -> Path:
    """`path`, or a file in `scratch`: a bundle of a log, or of an export's chosen conversation, with its files."""
    if not path.is_file():
        return path
    packed = scratch / "upload"
    if companions := _companions(path, limits):
        files = {_BUNDLED_COMPANIONS + name: file for name, file in companions.items()}
        with ZipFile(packed, "w") as bundle:
            for name, file in {_BUNDLED_LOG: log_file(path, limits), **files}.items():
                with file.open() as content, bundle.open(name, "w", force_zip64=True) as member:
                    copyfileobj(content, member)
        return packed
    with path.open("rb") as content:
        may_be_export = b'"mapping"' in content.read(_BYTES_TO_TRY)
    if may_be_export or zip_members(path):
        try:
            agent, source = _opened(path, {}, limits, None, conversation)
        except HandoffError:
            if may_be_export:  # or one of our own exports, which only the service reads
                return path
            raise
        if agent.extract:
            _bundle_conversation(*agent.extract(source), packed, limits)
            return packed
    return path


def _bundle_conversation(conversation: Record, files: Mapping[str, LogFile], packed: Path, limits: Limits) -> None:
    """A file that is damaged or too large goes empty, so that the reader warns of it."""
    with ZipFile(packed, "w") as bundle:
        bundle.writestr(_BUNDLED_LOG, json.dumps(conversation))
        size = 0
        for name, file in files.items():
            size += len(data := file.read_within(limits.archived_file_bytes))
            limits.check("log_bytes", size, "the size of the conversation's files in bytes")
            bundle.writestr(name, data)


def _companions(path: Path, limits: Limits) -> dict[str, LogFile]:
    found: dict[str, LogFile] = {}
    if zip_members(path) is None:
        for find in filter(None, (agent.companions for agent in AGENTS.values())):
            for name, companion in find(path, limits).items():
                try:
                    found[name] = log_file(companion, limits)
                except HandoffError:
                    continue  # the reader warns of what it lacks
    return found


def _opened(
    path: Path, companions: dict[str, LogFile], limits: Limits, progress: Progress | None, conversation: str
) -> tuple[Agent, Source]:
    members = zip_members(path)
    file, companions = (log_file(path, limits), companions) if members is None else _unzipped(members)
    limits.check("log_bytes", file.size + sum(it.size for it in companions.values()), "the log's size in bytes")
    try:
        source = Source(file, limits, progress, companions, conversation, members)
    except HandoffError as error:
        if "line" not in error.metadata:
            raise
        raise HandoffError(error.reason, f"{error.message}, or give {_FORMATS}", **error.metadata) from None
    return _writer_of(source), source


def _unzipped(members: dict[str, LogFile]) -> tuple[LogFile, dict[str, LogFile]]:
    """The log in an archive, and its companions."""
    if log := members.pop(_BUNDLED_LOG, None):
        names = [name for name in members if name.startswith(_BUNDLED_COMPANIONS)]
        return log, {name.removeprefix(_BUNDLED_COMPANIONS): members[name] for name in names}
    names = sorted(name for name in members if not name.startswith("__MACOSX/"))
    if len(names) > 1:
        names = list(filter(_EXPORTED.fullmatch, names))
    if not names:
        raise unreadable("the ZIP archive holds no conversations.json: unpack it, and give one log")
    return members[names[0]], {name: members[name] for name in names[1:]}


def _writer_of(source: Source) -> Agent:
    trial = LogInfo("")
    values = 0
    for value in chain([source.head], islice(source.sample(trial), _RECORDS_TO_TRY)):
        values += 1
        for agent in (*AGENTS.values(), _HISTORY):
            if agent.recognises(section(value)):
                return agent
    no_records = values == 1
    if no_records and (source.is_array or source.history_key):
        return _HISTORY
    if trial.warnings:
        problem = f"holds no readable conversation ({trial.warnings[0]})"
    else:
        problem = "is empty" if no_records else "is JSON, but not a conversation"
    raise HandoffError(Reason.UNREADABLE_LOG, f"the file {problem}: give {_FORMATS}")


def _read(agent: Agent, source: Source) -> Log:
    log = agent.read(source)
    if source.conversation and not agent.extract:
        log.info.warn("the file holds one conversation, so the choice of one is ignored")
    return log
