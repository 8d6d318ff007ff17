"""Retention: removing the content of old items, and only where a summary stands for them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from handoff_service.config.summaries import RetentionSettings
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.limits import Limits
from handoff_service.core.summaries.coverage import Summary
from handoff_service.core.thread.items import Item, Kind, Status
from handoff_service.store import Tx
from handoff_service.store.packing import PackedItem
from handoff_service.store.record_types import CUTS
from handoff_service.store.tables import pruning
from handoff_service.store.tables.summaries import Summaries, threads_with_summaries
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service, now
from handoff_service.usecases.ingest.writer import packed
from handoff_service.usecases.summaries.archive import archive

_DAY_SECONDS = 86_400

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PruneThread:
    """The request of `PruneThread`."""

    thread_id: str
    dry_run: bool = False
    max_age_days: int | None = None
    max_thread_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Pruned:
    """The response of `PruneThread`."""

    pruned_items: int
    pruned_bytes: int
    kept_bytes: int
    archive_files: tuple[str, ...] = ()


async def prune_thread(service: Service, caller: Caller, request: PruneThread) -> Pruned:
    if (request.max_thread_bytes or 0) < 0:
        raise invalid("max_thread_bytes must not be negative", field="max_thread_bytes")
    settings = service.settings.summaries
    limits = RetentionSettings(request.max_age_days, request.max_thread_bytes)
    if not (limits.enabled or (limits := settings.retention).enabled):
        raise invalid("give max_age_days or max_thread_bytes, or set one in [summaries.retention]")
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        due, foreseen = await _due(tx, row, await Summaries(tx.records, row.key).all(), limits)
        if request.dry_run or not due:
            return foreseen
        files = await archive(tx, caller, row, settings.archive_folder) if settings.archive_folder else ()

    async with service.store.write(deleting=True) as tx:
        row = await tx.threads.lock(caller.tenant, request.thread_id)
        # A summary that is still there has the items that were archived, since any change to them drops it.
        summaries = Summaries(tx.records, row.key)
        due, pruned = await _due(tx, row, [it for it in await summaries.all() if it in due], limits)
        for summary in due:
            first, last = summary.first_position, summary.last_position
            await pruning.prune(tx.connection, row.key, first, last, row.version, partial(_stand_in, summary))
            await summaries.forget_replies(first, last)
        if due:  # a cut holds the text of the items that it shows
            await tx.records.delete(CUTS, row.key, [kept.shape for kept in await tx.records.all(CUTS, row.key)])
        starts = [summary.first_position for summary in due]
        await summaries.change(put=[replace(it, pruned=True) for it in await summaries.all() if it.covers_any(starts)])
    service.forget(row.key)
    await service.store.scrub(0, thorough=not service.jobs.enabled)
    return replace(pruned, archive_files=files)


async def apply_retention(service: Service, caller: Caller, row: ThreadRow) -> None:
    """This follows every append, so it weighs the thread only if some summary's items could go."""
    limits = service.settings.summaries.retention
    async with service.store.read(snapshot=False) as tx:
        summaries = _prunable(await Summaries(tx.records, row.key).all())
    if any(limits.max_thread_bytes is not None or _is_too_old(summary, limits) for summary in summaries):
        await prune_thread(service, caller, PruneThread(row.thread.thread_id))


async def apply_retention_everywhere(service: Service) -> None:
    """For the threads that nobody writes to. One server does it at a time, and one thread's failure stops no other."""
    async with service.jobs.lease("retention"):
        async with service.store.read(snapshot=False) as tx:
            threads = await threads_with_summaries(tx.connection)
        for tenant, thread_id in threads:
            try:
                async with service.store.read(snapshot=False) as tx:
                    row = await tx.threads.get(tenant, thread_id)
                await apply_retention(service, Caller(tenant), row)
            except HandoffError as error:
                if error.reason is not Reason.THREAD_NOT_FOUND:
                    logger.warning("retention failed", extra={"reason": error.reason.value})


def _prunable(summaries: Sequence[Summary]) -> list[Summary]:
    return [summary for summary in summaries if summary.generation == 1 and not summary.pruned]


async def _due(
    tx: Tx, row: ThreadRow, summaries: Sequence[Summary], limits: RetentionSettings
) -> tuple[list[Summary], Pruned]:
    """Oldest first, the summaries whose items are to go. A summary's items go together."""
    due, items, size = [], 0, 0
    total = (await pruning.weigh(tx.connection, row.key, 1, row.thread.last_position)).bytes
    for summary in _prunable(summaries):
        too_large = limits.max_thread_bytes is not None and total - size > limits.max_thread_bytes
        if not (too_large or _is_too_old(summary, limits)):
            continue
        weight = await pruning.weigh_prunable(tx.connection, row.key, summary.first_position, summary.last_position)
        if weight.items:
            due.append(summary)
            items, size = items + weight.items, size + weight.bytes
    return due, Pruned(items, size, total - size)


def _is_too_old(summary: Summary, limits: RetentionSettings) -> bool:
    if limits.max_age_days is None or summary.item_time is None:
        return False
    return now().timestamp() - summary.item_time.timestamp() >= limits.max_age_days * _DAY_SECONDS


def _stand_in(summary: Summary, kind: Kind, status: Status) -> PackedItem:
    text = f"[pruned: retention removed this item. Read {summary.summary_id} for a summary of {summary.span}.]"
    return packed(Item(kind, text, status), Limits())
