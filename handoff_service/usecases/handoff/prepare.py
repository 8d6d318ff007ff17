"""Preparing a handoff of a stored thread: load, plan, render, save."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.handoff.account import packed_counts
from handoff_service.core.handoff.delivery import Delivery, DeliveryState
from handoff_service.core.handoff.explain import account_of
from handoff_service.core.handoff.plan import HandoffInput
from handoff_service.core.handoff.planner import plan_handoff
from handoff_service.core.handoff.reasoning import reasoning_positions
from handoff_service.core.handoff.render import RenderedHandoff, render_handoff
from handoff_service.core.request.conversation import Conversation
from handoff_service.core.selection.picks import Form, Pick
from handoff_service.core.text import compact_json
from handoff_service.core.thread.items import Item, role_of
from handoff_service.core.thread.model import Run
from handoff_service.core.thread.projection import item_text
from handoff_service.store import Tx
from handoff_service.store.record_types import DELIVERIES, DELIVERY_TOTALS, RUNS
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.access import issue_read_token
from handoff_service.usecases.common.idempotency import IdempotencyRecord, is_automatic, tries
from handoff_service.usecases.common.redaction import given_with, load_filter, redacting
from handoff_service.usecases.common.service import Caller, Service, new_id, now
from handoff_service.usecases.handoff.cache import HandoffCache
from handoff_service.usecases.handoff.load import load_handoff
from handoff_service.usecases.handoff.messages import HistoricalMessage, PreparedHandoff, PrepareHandoff
from handoff_service.usecases.handoff.native import delivery_totals, replaced
from handoff_service.usecases.ingest.writer import ThreadWriter


async def prepare_handoff(service: Service, caller: Caller, request: PrepareHandoff) -> PreparedHandoff:
    """No transaction is open while the CPU works, so a rollback or a delete may overtake a try; it then starts again.

    Under an id that a client made up, no response is saved. A retry builds the handoff again, under the same id.
    """
    caller = redacting(service, caller, request.target.redact)
    request = replace(request, target=replace(request.target, redact=caller.redact))  # so no plain one is replayed
    given = given_with((request.user_text, request.system), request.attachments)
    automatic = is_automatic(request.request_id)
    idempotency = IdempotencyRecord(replace(request, request_id="") if automatic else request)
    for _ in tries():
        async with service.store.read() as tx:
            row = await tx.threads.get(caller.tenant, request.thread_id)
            if saved := await _saved(tx, row, idempotency):
                break
            handoff_id, asked = await _first_try(tx, row, request) if automatic else (new_id("h"), request)
            metas = await service.cache.metas(tx, row)
            hide = await load_filter(service, tx, caller, row, given)
            inputs, delivery, warnings = await load_handoff(service, tx, caller, row, metas, asked, handoff_id, hide)
            cache = HandoffCache(service, row.key, request.target.model, metas)

        inputs = cache.counting(inputs)
        plan = await anyio.to_thread.run_sync(plan_handoff, inputs)
        async with service.store.read(snapshot=False) as tx:
            items = plan.attachments.applied(await cache.load(tx, [*plan.positions, *reasoning_positions(inputs)]))
            items = await tx.blobs.fill(row.key, items.values())
            runs = await tx.records.get_many(RUNS, row.key, (item.run_id for item in items.values()))
        if not items.keys() >= set(plan.positions):
            continue
        if caller.redact:
            items = await anyio.to_thread.run_sync(hide.items, items)
        done = await anyio.to_thread.run_sync(render_handoff, inputs, plan, items)
        handoff = _response(request, handoff_id, inputs, done, items, runs, warnings)
        handoff = replace(handoff, redaction=hide.account(request.user_text))
        account = account_of(inputs, plan, done, delivery.last_position, now())
        account = replace(account, redacted=caller.redact, secrets=packed_counts(hide.secret_counts()))
        delivery = replace(delivery, account=account, notes=done.notes, marker=done.marker)

        async with service.store.write() as tx:
            locked = await tx.threads.lock(caller.tenant, request.thread_id)
            if saved := await _saved(tx, locked, idempotency):
                break
            if locked.key != row.key or await tx.items.withdrawn_since(row.key, row.version):
                continue
            if automatic and (first := await tx.records.get(DELIVERIES, row.key, handoff_id)) and _is_sent(first):
                continue
            await _record(ThreadWriter(tx, locked, service.settings.limits), asked, delivery)
            saved = await idempotency.keep(tx, row.key, handoff)
            cache.keep()  # under the lock, so an erase comes after this and clears it
            break
    assert saved is not None
    if not request.read_token_seconds:
        return saved
    async with service.store.write() as tx:
        row = await tx.threads.lock(caller.tenant, request.thread_id)
        return replace(saved, read_token=await issue_read_token(tx, caller, row, request.read_token_seconds))


async def _saved(tx: Tx, row: ThreadRow, idempotency: IdempotencyRecord) -> PreparedHandoff | None:
    """The response that this request has had already, with the handoff's present state."""
    first = await idempotency.replay(tx, row.key, PreparedHandoff)
    if first is None:
        return None
    delivery = await tx.records.get(DELIVERIES, row.key, first.handoff_id)
    if delivery is None:
        message = f"the record of handoff {first.handoff_id} is missing from this thread: use a new request_id"
        raise HandoffError(Reason.HANDOFF_NOT_FOUND, message, handoff_id=first.handoff_id)
    return replace(first, state=delivery.state)


async def _first_try(tx: Tx, row: ThreadRow, request: PrepareHandoff) -> tuple[str, PrepareHandoff]:
    """The handoff's id under an automatic request id, and the request without what an earlier try has done."""
    handoff_id = f"h{blake2b(request.request_id.encode(), digest_size=8).hexdigest()}"
    first = await tx.records.get(DELIVERIES, row.key, handoff_id)
    if first is None:
        return handoff_id, request
    return (new_id("h"), request) if _is_sent(first) else (handoff_id, replace(request, replace_native_thread=False))


def _is_sent(delivery: Delivery) -> bool:
    return delivery.state is not DeliveryState.PREPARED


async def _record(writer: ThreadWriter, request: PrepareHandoff, delivery: Delivery) -> None:
    tx, key = writer.tx, writer.row.key
    if provider_id := delivery.provider_thread_id:
        provider = await writer.provider(provider_id)
        if request.replace_native_thread and provider.epoch < delivery.epoch:
            await writer.save_provider(replaced(provider))
        if not delivery.predecessors:  # or else recording a delivery has stored them
            await tx.records.put(DELIVERY_TOTALS, key, await delivery_totals(tx, key, provider_id, delivery.epoch))
    await tx.records.put(DELIVERIES, key, delivery)


def _response(
    request: PrepareHandoff,
    handoff_id: str,
    inputs: HandoffInput,
    done: RenderedHandoff,
    items: Mapping[int, Item],
    runs: Mapping[str, Run],
    warnings: Sequence[str],
) -> PreparedHandoff:
    return PreparedHandoff(
        thread_id=request.thread_id,
        handoff_id=handoff_id,
        payload=compact_json(done.payload),
        history=compact_json(inputs.target.render(Conversation(done.history)).payload)
        if request.include_history
        else "",
        delta=bool(request.target.provider_thread_id),
        items=tuple(_message(request, p, items[p.meta.position], runs) for p in done.picks if p.form is Form.WHOLE),
        omitted=tuple(done.omitted),
        previewed=tuple(pick.meta.position for pick in done.picks if pick.form is not Form.WHOLE),
        pointed=tuple(done.recorded),
        never_given=tuple(inputs.coverage.never_given),
        budget=done.budget,
        warnings=(*warnings, *done.warnings),
        not_carried=done.not_carried,
    )


def _message(request: PrepareHandoff, pick: Pick, item: Item, runs: Mapping[str, Run]) -> HistoricalMessage:
    return HistoricalMessage(
        thread_id=request.thread_id,
        item_id=item.item_id,
        position=item.position,
        kind=item.kind,
        role=role_of(item.kind),
        why=pick.why,
        tokens=pick.cost.tokens,
        status=item.status,
        run_id=item.run_id,
        run_status=runs[item.run_id].status if item.run_id in runs else None,
        provider_thread_id=item.provider_thread_id,
        text=item_text(item) if request.include_text else "",
    )
