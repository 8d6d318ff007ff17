"""Sending a log to the service."""

import argparse
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import anyio

from handoff_service.cli.output import ProgressLine, say_stderr, warn
from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB
from handoff_service.rpc.backend import Backend
from handoff_service.usecases.agents.logs import (
    AGENT_NAMES,
    FoundLog,
    file_to_upload,
    log_file,
    log_name,
    recent_logs,
    stored_session,
)
from handoff_service.v1.threads_pb2 import ImportLogRequest, ImportLogResponse

STDIN = Path("-")
ANY_AGENT = "any"


def add_last(source: argparse._MutuallyExclusiveGroup) -> None:
    source.add_argument(
        "--last",
        nargs="?",
        const=ANY_AGENT,
        choices=(ANY_AGENT, *AGENT_NAMES),
        metavar="AGENT",
        help="this folder's newest log, of that agent or of any",
    )


async def upload(backend: Backend, settings: Settings, path: Path, head: ImportLogRequest) -> ImportLogResponse:
    """Import a file, or a session as `handoff logs` names it. `head` has the options."""
    if path != STDIN and (session := stored_session(path)):
        return await upload_session(backend, settings, session, head)
    with _naming("standard input" if path == STDIN else str(path)):
        return await _send(backend, settings, path, head)


async def upload_last(backend: Backend, settings: Settings, agent: str, head: ImportLogRequest) -> ImportLogResponse:
    """Import the current folder's newest log, of one agent or of `ANY_AGENT`."""
    newest = next(recent_logs(None if agent == ANY_AGENT else agent, settings.limits))
    return await upload_session(backend, settings, newest.found, head)


async def upload_session(
    backend: Backend, settings: Settings, log: FoundLog, head: ImportLogRequest
) -> ImportLogResponse:
    say_stderr(f"from {log.agent}: {log_name(log)}")
    with _naming(log_name(log)), log_file(log) as path:
        return await _send(backend, settings, path, head)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Says which log was refused, since the service gets only its bytes."""
    try:
        yield
    except HandoffError as error:
        if error.reason not in (Reason.UNREADABLE_LOG, Reason.LIMIT_EXCEEDED) or error.message.startswith(source):
            raise
        raise HandoffError(error.reason, f"{source}: {error.message}", **error.metadata) from error


async def _send(backend: Backend, settings: Settings, path: Path, head: ImportLogRequest) -> ImportLogResponse:
    """Shows progress, and then what was not understood."""
    result = ImportLogResponse()
    with _opened(path, settings, head) as file, closing(ProgressLine("importing")) as progress:
        if not settings.server:  # a server may have other limits, and applies its own
            settings.limits.check("log_bytes", os.fstat(file.fileno()).st_size, "the log's size in bytes")

        async def chunks() -> AsyncIterator[ImportLogRequest]:
            yield head
            while chunk := await anyio.to_thread.run_sync(file.read, MIB, abandon_on_cancel=True):
                yield ImportLogRequest(chunk=chunk)

        async for result in backend.stream("ImportLog", chunks()):
            if not result.thread_id:
                progress.show(result.progress)
    warn([*result.warnings, *(f"not understood, so left out: {n} x {name}" for name, n in result.skipped.items())])
    return result


@contextmanager
def _opened(path: Path, settings: Settings, head: ImportLogRequest) -> Iterator[BinaryIO]:
    """The bytes to send. A server cannot see the files beside a log, and needs one conversation of an export."""
    if path == STDIN:
        yield sys.stdin.buffer
        return
    with tempfile.TemporaryDirectory(prefix="handoff-") as scratch:
        try:
            ready = file_to_upload(path, Path(scratch), settings.limits, head.conversation)
        except HandoffError as error:
            if "conversations" not in error.metadata:
                raise
            problem, *listing = error.message.splitlines()
            for line in listing:
                say_stderr(line)
            raise HandoffError(error.reason, problem, **error.metadata) from None
        if ready != path:
            head.ClearField("conversation")
        with ready.open("rb") as file:
            yield file


async def file_or_thread(backend: Backend, settings: Settings, source: Path, project: str = "") -> ImportLogResponse:
    """Import `source` if it is a file, and otherwise take it as a thread's id."""
    if source == STDIN or os.path.exists(source) or stored_session(source):
        return await upload(backend, settings, source, ImportLogRequest(project=project))
    if source.suffix in (".json", ".jsonl"):
        raise HandoffError(Reason.UNREADABLE_LOG, f"no file {source}: give the path of a log, or a thread's id")
    return ImportLogResponse(thread_id=os.fsencode(source).decode(errors="replace"))
