"""Appending a batch to a thread."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import anyio

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.handoff.unnest import Unnester
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Item, Status
from handoff_service.core.thread.model import Attempt, ProviderThread, ProviderTurn, Run
from handoff_service.formats.importers import Log, is_orphan_result, read_response, read_value, with_result
from handoff_service.store.packing import PackedItem
from handoff_service.usecases.common.idempotency import IdempotencyRecord
from handoff_service.usecases.common.service import Caller, Service, new_id
from handoff_service.usecases.common.target import log_warnings, parse_json
from handoff_service.usecases.ingest.proof import read_with_proof
from handoff_service.usecases.ingest.redaction import StoringFilter
from handoff_service.usecases.ingest.staging import ImportProgress
from handoff_service.usecases.ingest.upkeep import after_new_items
from handoff_service.usecases.ingest.writer import ThreadWriter, packed


@dataclass(frozen=True, slots=True)
class Append:
    """The request of `Append`: items, or a provider's own messages, and the records around them."""

    thread_id: str
    request_id: str = ""
    provider_threads: tuple[ProviderThread, ...] = ()
    runs: tuple[Run, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    turns: tuple[ProviderTurn, ...] = ()
    items: tuple[Item, ...] = ()
    messages_json: str = ""
    response_json: str = ""
    run_id: str = ""
    provider_thread_id: str = ""


@dataclass(frozen=True, slots=True)
class ItemRef:
    """The id and the position of an item that was appended."""

    item_id: str
    position: int


@dataclass(frozen=True, slots=True)
class Appended:
    """The response of `Append`."""

    items: tuple[ItemRef, ...] = ()
    last_position: int = 0
    warnings: tuple[str, ...] = ()


@dataclass
class _PackedAppend:
    """One append's content, read and packed before its transaction begins.

    `results` are the tool results that came without their calls, by index in `items`.
    """

    idempotency: IdempotencyRecord
    items: list[PackedItem] = field(default_factory=list)
    results: dict[int, Item] = field(default_factory=dict)
    turns: list[ProviderTurn] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def append(service: Service, caller: Caller, request: Append) -> Appended:
    limits = service.settings.limits
    with ImportProgress() as progress:

        async def read(unnester: Unnester) -> _PackedAppend:
            # A cancelled call must not wait for the thread, which stops only when the `with` block ends.
            return await anyio.to_thread.run_sync(
                _read_batch, request, limits, progress, unnester, StoringFilter(service), abandon_on_cancel=True
            )

        batch = await read_with_proof(service, caller, read, request.thread_id)
    async with service.store.write() as tx:
        row = await tx.threads.lock(caller.tenant, request.thread_id)
        if first := await batch.idempotency.replay(tx, row.key, Appended):
            return first
        writer = ThreadWriter(tx, row, limits)
        for provider in request.provider_threads:
            await writer.update_provider(provider)
        for run in request.runs:
            await writer.update_run(run)
        for attempt in request.attempts:
            await writer.add_attempt(attempt)
        for turn in batch.turns:
            provider_id = turn.provider_thread_id or request.provider_thread_id
            await writer.add_turn(replace(turn, run_id=turn.run_id or request.run_id, provider_thread_id=provider_id))
        await _close_open_calls(writer, batch, limits)
        stored = await _store_items(writer, batch, request)
        await writer.finish()
        appended = await batch.idempotency.keep(
            tx, row.key, Appended(stored, writer.last_position, tuple(batch.warnings))
        )
    after_new_items(service, caller, row)
    return appended


def _read_batch(
    request: Append, limits: Limits, progress: ImportProgress, unnester: Unnester, hide: StoringFilter
) -> _PackedAppend:
    lists = (request.provider_threads, request.runs, request.attempts, request.turns, request.items)
    count = sum(map(len, lists))
    limits.check("batch_records", count, "the number of records in the batch")
    for item_id, times in Counter(item.item_id for item in request.items if item.item_id).items():
        if times > 1 or item_id.startswith("#"):
            raise invalid(f"item_id {item_id!r} must be unique in its batch, and not start with '#'", item_id=item_id)
    batch = _PackedAppend(IdempotencyRecord(request), turns=list(request.turns))
    items = list(request.items)
    for log in _logs(request, limits):
        events, reply = list(log.events), new_id("")
        count += len(events)
        limits.check("batch_records", count, "the number of records in the batch")
        # A response's own time is in whole seconds, which cannot order the turns of a quick tool loop.
        batch.turns += [replace(it, turn_id="", report_time=None) for it in events if isinstance(it, ProviderTurn)]
        batch.warnings += log_warnings(log.info)
        for item, echo_of in unnester.all(event for event in events if isinstance(event, Item)):
            if echo_of:
                continue
            if is_orphan_result(item):
                batch.results[len(items)] = item
            items.append(replace(item, reply_id=item.reply_id and reply + item.reply_id))
    hide.learn(items)
    for index, item in enumerate(map(hide.item, items)):
        progress.check()
        if index in batch.results:
            batch.results[index] = item
        batch.items.append(packed(replace(item, position=0, item_id=item.item_id or new_id("i")), limits))
    return batch


def _logs(request: Append, limits: Limits) -> Iterable[Log]:
    if request.messages_json:
        yield read_value(parse_json(request.messages_json, "messages_json"), limits, batch=True)
    if request.response_json:
        yield read_response(parse_json(request.response_json, "response_json"), limits)


async def _close_open_calls(writer: ThreadWriter, batch: _PackedAppend, limits: Limits) -> None:
    """Turn each result whose call is stored and open into an update of that item."""
    if not batch.results:
        return
    item_rows = await writer.tx.items.rows_in_progress(writer.row.key)
    waiting = list((await writer.tx.items.load(writer.row.key, [item_row.position for item_row in item_rows])).values())
    for index, result in batch.results.items():
        if answered := _answered_by(result, waiting):
            waiting.remove(answered)
            completed = replace(with_result(answered, result), position=0, provider_thread_id="")
            batch.items[index] = await anyio.to_thread.run_sync(packed, completed, limits)


def _answered_by(result: Item, waiting: Sequence[Item]) -> Item | None:
    """Ids are reused, so the latest call with the id. Where a format has no ids, the first with the name."""
    assert result.call is not None
    calls = [(item, item.call) for item in waiting if item.call and item.call.call_id == result.call.call_id]
    if result.call.call_id:
        return calls[-1][0] if calls else None
    return next((item for item, call in calls if call.name == result.call.name), None)


async def _store_items(writer: ThreadWriter, batch: _PackedAppend, request: Append) -> tuple[ItemRef, ...]:
    known = await writer.tx.items.rows_by_id(writer.row.key, [item.item_id for item in batch.items])
    changed = []
    for index, item in enumerate(batch.items):
        item_row = known.get(item.item_id)
        if item_row and (item_row.fingerprint == item.fingerprint or item_row.erased) and not item_row.undone:
            continue
        if item_row and (item_row.undone or item_row.status != Status.IN_PROGRESS):
            state = "rolled back" if item_row.undone else item_row.status
            message = f"item {item.item_id!r} is {state}, so it cannot change: append a new item"
            raise HandoffError(Reason.ITEM_FINAL, message, item_id=item.item_id)
        run_id = item.run_id or (item_row and item_row.run_id) or request.run_id
        of_run = (await writer.run(run_id)).provider_thread_id if run_id else ""
        implied = (item_row and item_row.provider_thread_id) or of_run
        if index in batch.results:  # a provider that made a call has not thereby seen its result
            implied = (await writer.run(request.run_id)).provider_thread_id if request.run_id else ""
        provider_id = item.provider_thread_id or request.provider_thread_id or implied
        item = item._replace(run_id=run_id, provider_thread_id=provider_id)
        changed.append(item._replace(position=item_row.position) if item_row else item)
    positions = {item_id: item_row.position for item_id, item_row in known.items()}
    positions |= {item.item_id: item.position for item in await writer.put_items(changed)}
    return tuple(ItemRef(item.item_id, positions[item.item_id]) for item in batch.items)
