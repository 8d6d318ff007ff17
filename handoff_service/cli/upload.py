"""Sending a log to the service."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import closing, nullcontext
from pathlib import Path

import anyio

from handoff_service.cli.output import ProgressLine, warn
from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB
from handoff_service.rpc.backend import Backend
from handoff_service.usecases.agents.logs import newest_log
from handoff_service.v1.threads_pb2 import ImportLogRequest, ImportLogResponse

STDIN = Path("-")


async def upload(backend: Backend, settings: Settings, path: Path, head: ImportLogRequest) -> ImportLogResponse:
    """Import a file, showing progress, and then what was not understood. `head` has the options."""
    result = ImportLogResponse()
    with (
        nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file,
        closing(ProgressLine("importing")) as progress,
    ):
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


async def upload_last(backend: Backend, settings: Settings, agent: str, head: ImportLogRequest) -> ImportLogResponse:
    """Import an agent's newest log for the current folder."""
    with tempfile.TemporaryDirectory(prefix="handoff-") as scratch:
        return await upload(backend, settings, newest_log(agent, Path(scratch), settings.limits), head)


async def file_or_thread(backend: Backend, settings: Settings, source: Path, project: str = "") -> ImportLogResponse:
    """Import `source` if it is a file, and otherwise take it as a thread's id."""
    if source == STDIN or os.path.exists(source):
        return await upload(backend, settings, source, ImportLogRequest(project=project))
    if source.suffix in (".json", ".jsonl"):
        raise HandoffError(Reason.UNREADABLE_LOG, f"no file {source}: give the path of a log, or a thread's id")
    return ImportLogResponse(thread_id=os.fsencode(source).decode(errors="replace"))
