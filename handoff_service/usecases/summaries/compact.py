"""Compacting a thread on request."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio

from handoff_service.core.errors import invalid
from handoff_service.usecases.common.redaction import redacting
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.summaries.background import retain_if_set
from handoff_service.usecases.summaries.compaction import Compaction, Reach, Result, Statistics
from handoff_service.usecases.summaries.map_reduce import Progress
from handoff_service.usecases.summaries.model import Summariser, choose_model


@dataclass(frozen=True, slots=True)
class CompactThread:
    """The request of `CompactThread`."""

    thread_id: str
    dry_run: bool = False
    summariser: Summariser | None = None
    keep_recent_tokens: int | None = None
    through_position: int | None = None
    redact: bool = False


@dataclass(frozen=True, slots=True)
class Event:
    """One message of the `CompactThread` stream. It has one of its fields."""

    statistics: Statistics | None = None
    progress: Progress | None = None
    result: Result | None = None


async def compact_thread(service: Service, caller: Caller, request: CompactThread) -> AsyncIterator[Event]:
    """Yields the statistics, progress, and last the result. Closing the iterator stops the work."""
    async with service.store.read(snapshot=False) as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
    reach = _reach(service, request, row.thread.last_position)
    caller = redacting(service, caller, request.redact)
    compaction = Compaction(service, caller, row, choose_model(service, request.summariser), reach)
    yield Event(statistics=await anyio.to_thread.run_sync(compaction.statistics, await compaction.survey()))
    if request.dry_run:
        return
    reports: asyncio.Queue[Progress | None] = asyncio.Queue()
    task = asyncio.create_task(compaction.run(reports.put_nowait))
    task.add_done_callback(lambda _: reports.put_nowait(None))
    try:
        while progress := await reports.get():
            yield Event(progress=progress)
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    result = task.result()
    retain_if_set(service, caller, row)
    yield Event(result=result)


def _reach(service: Service, request: CompactThread, last_position: int) -> Reach:
    keep, through = request.keep_recent_tokens, request.through_position
    if keep is not None and through is not None:
        raise invalid("give keep_recent_tokens or through_position, not both")
    if through is not None and through > last_position:
        raise invalid(f"through_position {through} is past the end of the thread: use 0 to {last_position}")
    return Reach(service.settings.summaries.keep_recent_tokens if keep is None else keep, through)
