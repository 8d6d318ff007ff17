"""Fork, merge back and roll back."""

import re
from dataclasses import dataclass, replace
from functools import partial

import anyio

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.handoff.delivery import DeliveryState, Rewind
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.model import Run, RunStatus, Thread
from handoff_service.store import Tx
from handoff_service.store.claims import BATCH_ROWS, item_batches
from handoff_service.store.database import batches
from handoff_service.store.packing import PackedItem
from handoff_service.store.record_types import ORIGIN, REWINDS, RUNS, ForkOrigin
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.idempotency import IdempotencyRecord
from handoff_service.usecases.common.service import Caller, Service, new_id, now
from handoff_service.usecases.ingest.writer import ThreadWriter, packed, run_not_found
from handoff_service.usecases.summaries.stored import check_cut, in_place_of_pruned
from handoff_service.usecases.threads.manage import OneThread, derived_id, thread_exists, title_to_store


@dataclass(frozen=True, slots=True)
class Fork:
    """The request of `ForkThread`."""

    thread_id: str
    request_id: str = ""
    fork_thread_id: str = ""
    title: str = ""
    run_id: str = ""
    position: int | None = None


@dataclass(frozen=True, slots=True)
class MergeBack:
    """The request of `MergeBack`."""

    thread_id: str
    request_id: str = ""


@dataclass(frozen=True, slots=True)
class Merged:
    """The response of `MergeBack`."""

    thread: Thread
    merged_items: int


@dataclass(frozen=True, slots=True)
class RollBack:
    """The request of `RollBack`."""

    thread_id: str
    request_id: str = ""
    run_id: str = ""
    position: int | None = None


@dataclass(frozen=True, slots=True)
class RolledBack:
    """The response of `RollBack`."""

    undone_run_ids: tuple[str, ...]
    undone_items: int
    superseded_handoff_ids: tuple[str, ...]


async def fork_thread(service: Service, caller: Caller, request: Fork) -> OneThread:
    """The fork is a copy, so it outlives its parent and is read and searched like any other thread."""
    idempotency, title = IdempotencyRecord(request), await title_to_store(service, request.title)
    async with service.store.write() as tx:
        parent = await tx.threads.lock(caller.tenant, request.thread_id)
        if first := await idempotency.replay(tx, parent.key, OneThread):
            return first
        position, runs, _ = await _cut(tx, parent, request.run_id, request.position)
        await check_cut(tx, parent, position)
        thread = Thread(
            thread_id=request.fork_thread_id or new_id("t"),
            title=title or parent.thread.title,
            project=parent.thread.project,
            parent_thread_id=request.thread_id,
            fork_position=position,
            last_position=position,
        )
        fork = await tx.threads.create(caller.tenant, thread, now())
        if fork is None:
            raise thread_exists(thread.thread_id)
        async for batch in item_batches(tx.connection, parent.key, 0, position):
            await tx.claims.pause()
            await tx.items.copy(parent.key, fork.key, *batch)
        for some_runs in batches(runs, BATCH_ROWS):
            await tx.claims.pause()
            await tx.records.put(RUNS, fork.key, *some_runs)
        await Summaries(tx.records, parent.key).copy_to(fork.key, position)
        origin = await tx.records.get(ORIGIN, parent.key, "origin")
        root = origin.root or origin.parent(parent.thread) if origin else ""
        await tx.records.put(ORIGIN, fork.key, ForkOrigin(str(parent.thread.create_time), root))
        return await idempotency.keep(tx, parent.key, OneThread(fork.thread))


async def merge_back(service: Service, caller: Caller, request: MergeBack) -> Merged:
    """Merged items and runs get ids that follow from the fork's, so a later merge adds only what is new."""
    idempotency, limits = IdempotencyRecord(request), service.settings.limits
    async with service.store.write() as tx:
        fork = await tx.threads.lock(caller.tenant, request.thread_id)
        if first := await idempotency.replay(tx, fork.key, Merged):
            return first
        if fork.thread.fork_position is None:
            raise HandoffError(Reason.NOT_A_FORK, f"thread {request.thread_id!r} is not a fork: name the fork")
        parent = await tx.threads.lock(caller.tenant, fork.thread.parent_thread_id)
        origin = await tx.records.get(ORIGIN, fork.key, "origin")
        if origin is None or origin.parent(fork.thread) != identity_of(parent.thread):
            raise HandoffError(Reason.THREAD_NOT_FOUND, "this fork's parent was deleted: carry on in the fork")
        writer = ThreadWriter(tx, parent, limits)
        merged = await _merge(writer, fork, await in_place_of_pruned(tx, fork), limits)
        async for item_rows in tx.items.all_rows(fork.key):
            # Inherited items are at revision 1, unless they were open at the fork and have finished since.
            new = [item_row.position for item_row in item_rows if item_row.revision > 1 and not _is_withdrawn(item_row)]
            merged += await _merge(writer, fork, list((await tx.items.load(fork.key, new)).values()), limits)
        return await idempotency.keep(tx, fork.key, Merged(await writer.finish(), merged))


async def roll_back(service: Service, caller: Caller, request: RollBack) -> RolledBack:
    if not request.run_id and request.position is None:
        raise invalid("give the run_id or the position of the last thing to keep")
    idempotency = IdempotencyRecord(request)
    async with service.store.write() as tx:
        row = await tx.threads.lock(caller.tenant, request.thread_id)
        if first := await idempotency.replay(tx, row.key, RolledBack):
            return first
        position, kept, later = await _cut(tx, row, request.run_id, request.position)
        await check_cut(tx, row, position)
        undone = {run.run_id: replace(run, status=RunStatus.UNDONE) for run in later if run.status != RunStatus.UNDONE}
        spared = {run.run_id for run in kept} if request.run_id else set()
        hidden = [
            item_row
            async for item_rows in tx.items.all_rows(row.key)
            for item_row in item_rows
            if not item_row.undone
            and (item_row.run_id in undone or (item_row.position > position and item_row.run_id not in spared))
        ]
        await tx.records.put(RUNS, row.key, *undone.values())
        writer = ThreadWriter(tx, row, service.settings.limits)
        superseded = await writer.undo([item_row.position for item_row in hidden], list(undone))
        sent = [it for it in superseded if it.state in (DeliveryState.PENDING, DeliveryState.DELIVERED)]
        await _mark_rewinds(writer, {(it.provider_thread_id, it.epoch) for it in hidden + sent})
        await writer.finish()
        handoff_ids = tuple(delivery.handoff_id for delivery in superseded)
        return await idempotency.keep(tx, row.key, RolledBack(tuple(undone), len(hidden), handoff_ids))


def identity_of(thread: Thread) -> str:
    """What tells a thread from an earlier or a later one with the same id."""
    return f"{thread.create_time}/{thread.thread_id}"


def merged_id(fork: Thread, own_id: str) -> str:
    """The id that a merge-back gives to the copy of a fork's item or run."""
    return own_id and f"m{derived_id(fork.thread_id, str(fork.create_time), own_id)[1:]}"


def is_merged_id(item_id: str) -> bool:
    return bool(re.fullmatch("m[0-9a-f]{16}", item_id))


def _is_withdrawn(row: ItemRow) -> bool:
    return bool(row.undone or row.pruned or row.erased)


async def _mark_rewinds(writer: ThreadWriter, holders: set[tuple[str, int]]) -> None:
    for provider_id, epoch in holders:
        if provider_id and (await writer.provider(provider_id)).epoch == epoch:
            await writer.tx.records.put(REWINDS, writer.row.key, Rewind(provider_id, epoch, writer.row.version))


async def _cut(tx: Tx, row: ThreadRow, run_id: str, position: int | None) -> tuple[int, list[Run], list[Run]]:
    """The last position on the near side of a cut, and the runs before and after it."""
    last = row.thread.last_position
    if run_id and position is not None:
        raise invalid("give run_id or position, not both")
    if position is not None and position > last:
        raise invalid(f"position {position} is past the end of the thread: use 0 to {last}")
    runs = await tx.records.all(RUNS, row.key)
    spans = await tx.items.run_positions(row.key) if runs and (run_id or position is not None) else {}
    if run_id:
        count = next((n for n, run in enumerate(runs, 1) if run.run_id == run_id), 0)
        if not count:
            raise run_not_found(run_id)
        ends = [spans[run.run_id][1] for run in runs[:count] if run.run_id in spans]
        starts = [spans[run.run_id][0] for run in runs[count:] if run.run_id in spans]
        return max([*ends, min(starts, default=last + 1) - 1]), runs[:count], runs[count:]
    if position is None:
        return last, runs, []
    begun = [n for n, run in enumerate(runs, 1) if spans.get(run.run_id, (last + 1,))[0] <= position]
    count = max(begun, default=0)
    return position, runs[:count], runs[count:]


async def _merge(writer: ThreadWriter, fork: ThreadRow, items: list[Item], limits: Limits) -> int:
    name = partial(merged_id, fork.thread)

    def pack_all() -> list[PackedItem]:
        moved = (replace(item, item_id=name(item.item_id), run_id=name(item.run_id), position=0) for item in items)
        return [packed(item, limits)._replace(epoch=-1) for item in moved]

    copies = await anyio.to_thread.run_sync(pack_all)
    runs = await writer.tx.records.get_many(RUNS, fork.key, (item.run_id for item in items))
    merged_runs = await writer.tx.records.get_many(RUNS, writer.row.key, map(name, runs))
    undone = {run_id for run_id, run in merged_runs.items() if run.status is RunStatus.UNDONE}
    for run in sorted(runs.values(), key=lambda run: run.ordinal):
        if name(run.run_id) not in undone:
            await writer.update_run(replace(run, run_id=name(run.run_id), provider_thread_id=""))
    known = await writer.tx.items.rows_by_id(writer.row.key, [copy.item_id for copy in copies])
    changed = []
    for copy in copies:
        item_row = known.get(copy.item_id)
        if item_row is None and copy.run_id not in undone:
            changed.append(copy)
        elif item_row and item_row.fingerprint != copy.fingerprint and not _is_withdrawn(item_row):
            changed.append(copy._replace(position=item_row.position))
    return len(await writer.put_items(changed))
