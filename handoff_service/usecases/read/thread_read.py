"""Reading a stored thread back: one item or summary in slices, or a page."""

from dataclasses import replace

import anyio

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.limits import MIB
from handoff_service.core.read.pages import (
    ItemSlice,
    ThreadRead,
    ThreadText,
    item_slice,
    no_such_item,
    private_item,
    record_item,
)
from handoff_service.core.read.readable import Readable, readable
from handoff_service.core.read.slices import position_in
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.model import ModelSelection
from handoff_service.core.work.record import work_record
from handoff_service.core.work.text import RECORD_ID
from handoff_service.redaction.thread import Filter
from handoff_service.store import Tx, bulk
from handoff_service.store.database import Access
from handoff_service.store.tables.items import ItemRow, within_bytes
from handoff_service.store.tables.summaries import Summaries
from handoff_service.usecases.common.redaction import filter_of, redacting
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.threads.manage import newest_runs

_RESPONSE_BYTES = 3 * MIB
_LOADED_BYTES = 32 * MIB


async def thread_read(service: Service, caller: Caller, request: ThreadRead) -> ThreadText:
    caller = redacting(service, caller, request.redact)
    hide = await filter_of(service, caller, request.thread_id)
    if request.item_id == RECORD_ID and (record := await _record_of_work(service, caller, request.thread_id, hide)):
        return ThreadText(request.thread_id, (item_slice(record, readable(record), request),))
    if request.item_id:
        async with service.store.read(snapshot=False) as tx:
            return ThreadText(request.thread_id, (await _read_item(service, tx, caller, request, hide),))
    if request.text_offset:
        raise invalid("text_offset belongs to one item: give item_id with it")
    async with service.store.read() as tx:
        return await _read_page(tx, caller, request, hide)


async def _record_of_work(service: Service, caller: Caller, thread_id: str, hide: Filter) -> Item | None:
    """None if the caller gave one of the thread's own items that id."""
    async with service.store.long_read(Access.SEARCH) as tx:
        row = await tx.threads.get(caller.tenant, thread_id)
        if await tx.items.rows_by_id(row.key, [RECORD_ID]):
            return None
        record = await bulk.run(work_record, hide.metas(await service.cache.metas(tx, row)))
        items = await tx.items.load(row.key, record.positions)
    return await bulk.run(lambda: record_item(record, hide.items(items)))


async def _read_item(service: Service, tx: Tx, caller: Caller, request: ThreadRead, hide: Filter) -> ItemSlice:
    name = request.item_id
    found = await tx.items.locate(caller.tenant, request.thread_id, name, position_in(name) or 0)
    if found is None:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        for summary in await Summaries(tx.records, row.key).all():
            if summary.summary_id == name:
                item = Item(Kind.SUMMARY, hide.text(summary.text), item_id=name, position=summary.first_position)
                return item_slice(item, readable(item), request)
        raise no_such_item(name, row.thread.last_position)
    thread_key, item_row, body = found
    if item_row.undone:
        raise HandoffError(Reason.ITEM_NOT_FOUND, f"item {name!r} was rolled back", item_id=name)
    if body is not None:
        item = hide.item(item_row.item(body))
        content = readable(item)
    else:
        item, content = await _large_item(service, tx, thread_key, item_row, hide)
    if caller.thread_id and item.kind in PRIVATE_KINDS:  # a read token is for another provider's model
        raise private_item(name)
    return item_slice(item, content, request, pruned=bool(item_row.pruned))


async def _large_item(
    service: Service, tx: Tx, thread_key: int, item_row: ItemRow, hide: Filter
) -> tuple[Item, Readable]:
    """Kept decoded, or reading it slice by slice would take time in the square of its size."""
    key = (thread_key, item_row.position, item_row.revision, hide.known)
    if cached := service.large_items.get(key):
        return cached
    item = (await tx.items.load(thread_key, [item_row.position])).get(item_row.position)
    if item is None:
        raise HandoffError(Reason.ITEM_NOT_FOUND, "the item was deleted with its thread")
    item = await anyio.to_thread.run_sync(hide.item, item)
    content = await anyio.to_thread.run_sync(readable, item)
    shell = replace(item, text="", output="", change="", command="", call=None, state=None)
    service.large_items.put(key, (shell, content), item_row.body_bytes)
    return shell, content


async def _read_page(tx: Tx, caller: Caller, request: ThreadRead, hide: Filter) -> ThreadText:
    row = await tx.threads.get(caller.tenant, request.thread_id)
    limit, tail = request.page_size, request.from_tail
    item_rows = await tx.items.page(row.key, request.after_position, limit + 1, request.view.kinds, from_tail=tail)
    wanted = within_bytes((item_rows[::-1] if tail else item_rows)[:limit], _LOADED_BYTES)
    items = hide.items(await tx.items.load(row.key, [item_row.position for item_row in wanted]))
    slices, room = [], _RESPONSE_BYTES
    for item_row in wanted:
        piece = item_slice(
            items[item_row.position], readable(items[item_row.position]), request, pruned=bool(item_row.pruned)
        )
        room -= len("".join((piece.text, *piece.attachments)).encode())
        if room < 0:
            break
        slices.append(piece)
    more = not tail and len(slices) < len(item_rows)
    runs = tuple(
        replace(run, selection=run.selection and ModelSelection(run.selection.model))
        for run in await newest_runs(tx, row)
    )
    ordered = tuple(reversed(slices) if tail else slices)
    return ThreadText(request.thread_id, ordered, runs, slices[-1].position if more else None)
