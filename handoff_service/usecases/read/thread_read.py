"""Reading a thread back: one item or summary in slices, or a page."""

from dataclasses import dataclass, replace
from enum import StrEnum

import anyio

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.limits import MIB
from handoff_service.core.read.slices import DEFAULT_SLICE, MAX_SLICE, position_in, slice_of
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Role, Status, role_of
from handoff_service.core.thread.model import ModelSelection, Run
from handoff_service.core.thread.projection import attachment_name, item_text, reference
from handoff_service.store import Tx
from handoff_service.store.items import ItemRow, within_bytes
from handoff_service.store.summaries import Summaries
from handoff_service.usecases.common.paging import page_size
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.threads.manage import newest_runs

_RESPONSE_BYTES = 3 * MIB
_LOADED_BYTES = 32 * MIB
_NAMED_ATTACHMENTS = 20


class View(StrEnum):
    ACTIVITY = "activity"
    MESSAGES = "messages"


_KINDS = {
    View.ACTIVITY: [kind for kind in Kind if kind not in PRIVATE_KINDS],
    View.MESSAGES: [Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE],
}


@dataclass(frozen=True, slots=True)
class ThreadRead:
    thread_id: str
    item_id: str = ""
    text_offset: int = 0
    max_chars_per_item: int = 0
    view: View = View.ACTIVITY
    after_position: int = 0
    from_tail: bool = False
    limit: int = 0


@dataclass(frozen=True, slots=True)
class ItemSlice:
    item_id: str
    position: int
    kind: Kind
    status: Status
    role: Role
    run_id: str
    provider_thread_id: str
    text: str
    text_offset: int
    next_text_offset: int | None
    total_chars: int
    pruned: bool
    attachments: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ThreadText:
    thread_id: str
    items: tuple[ItemSlice, ...]
    runs: tuple[Run, ...] = ()
    next_after_position: int | None = None


async def thread_read(service: Service, caller: Caller, request: ThreadRead) -> ThreadText:
    if request.item_id:
        async with service.store.read(snapshot=False) as tx:
            return ThreadText(request.thread_id, (await _read_item(service, tx, caller, request),))
    if request.text_offset:
        raise invalid("text_offset belongs to one item: give item_id with it")
    async with service.store.read() as tx:
        return await _read_page(tx, caller, request)


async def _read_item(service: Service, tx: Tx, caller: Caller, request: ThreadRead) -> ItemSlice:
    name = request.item_id
    found = await tx.items.locate(caller.tenant, request.thread_id, name, position_in(name) or 0)
    if found is None:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        for summary in await Summaries(tx.records, row.key).all():
            if summary.summary_id == name:
                return _slice(Item(Kind.SUMMARY, item_id=name, position=summary.first_position), summary.text, request)
        last = row.thread.last_position
        advice = f"use a reference from #1 to {reference(last)}" if last else "the thread is empty"
        raise HandoffError(Reason.ITEM_NOT_FOUND, f"no item {name!r}: {advice}", item_id=name)
    thread_key, head, body = found
    if head.undone:
        raise HandoffError(Reason.ITEM_NOT_FOUND, f"item {name!r} was rolled back", item_id=name)
    if body is not None:
        item = head.item(body)
        text = item_text(item)
    else:
        item, text = await _large_item(service, tx, thread_key, head)
    if caller.thread_id and item.kind in PRIVATE_KINDS:  # a read token is for another provider's model
        raise HandoffError(Reason.ITEM_NOT_FOUND, f"item {name!r} is private to the model that wrote it", item_id=name)
    return _slice(item, text, request, pruned=bool(head.pruned))


async def _large_item(service: Service, tx: Tx, thread_key: int, head: ItemRow) -> tuple[Item, str]:
    """Kept decoded, or reading it slice by slice would take time in the square of its size."""
    key = (thread_key, head.position, head.revision)
    if cached := service.large_items.get(key):
        return cached
    item = (await tx.items.load(thread_key, [head.position])).get(head.position)
    if item is None:
        raise HandoffError(Reason.ITEM_NOT_FOUND, "the item was deleted with its thread")
    text = await anyio.to_thread.run_sync(item_text, item)
    shell = replace(item, text="", output="", change="", command="", call=None, state=None)
    service.large_items.put(key, (shell, text), head.body_bytes)
    return shell, text


async def _read_page(tx: Tx, caller: Caller, request: ThreadRead) -> ThreadText:
    row = await tx.threads.get(caller.tenant, request.thread_id)
    limit, tail = page_size(request.limit, 20, 100), request.from_tail
    heads = await tx.items.page(row.key, request.after_position, limit + 1, _KINDS[request.view], from_tail=tail)
    wanted = within_bytes((heads[::-1] if tail else heads)[:limit], _LOADED_BYTES)
    items = await tx.items.load(row.key, [head.position for head in wanted])
    slices, room = [], _RESPONSE_BYTES
    for head in wanted:
        piece = _slice(items[head.position], item_text(items[head.position]), request, pruned=bool(head.pruned))
        room -= len("".join((piece.text, *piece.attachments)).encode())
        if room < 0:
            break
        slices.append(piece)
    more = not tail and len(slices) < len(heads)
    runs = tuple(
        replace(run, selection=run.selection and ModelSelection(run.selection.model))
        for run in await newest_runs(tx, row)
    )
    ordered = tuple(reversed(slices) if tail else slices)
    return ThreadText(request.thread_id, ordered, runs, slices[-1].position if more else None)


def _slice(item: Item, text: str, request: ThreadRead, *, pruned: bool = False) -> ItemSlice:
    piece = slice_of(text, request.text_offset, page_size(request.max_chars_per_item, DEFAULT_SLICE, MAX_SLICE))
    return ItemSlice(
        item_id=item.item_id,
        position=item.position,
        kind=item.kind,
        status=item.status,
        role=role_of(item.kind),
        run_id=item.run_id,
        provider_thread_id=item.provider_thread_id,
        text=piece.text,
        text_offset=request.text_offset,
        next_text_offset=piece.next_offset,
        total_chars=len(text),
        pruned=pruned,
        attachments=tuple(map(attachment_name, item.attachments[:_NAMED_ATTACHMENTS])),
    )
