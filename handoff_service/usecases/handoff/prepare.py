"""Preparing a handoff of a stored thread."""

from collections.abc import Mapping
from dataclasses import replace

import anyio

from handoff_service.core.handoff.delivery import Delivery
from handoff_service.core.handoff.planner import HandoffPlan, compose, plan
from handoff_service.core.knowledge.block import notes_hash
from handoff_service.core.request.conversation import Conversation
from handoff_service.core.selection.builder import Form, Pick
from handoff_service.core.text import compact_json
from handoff_service.core.thread.items import Item, role_of
from handoff_service.core.thread.model import Run
from handoff_service.core.thread.projection import item_text
from handoff_service.store import Tx
from handoff_service.store.record_types import DELIVERIES, RUNS
from handoff_service.store.threads import ThreadRow
from handoff_service.usecases.common.access import issue_read_token
from handoff_service.usecases.common.idempotency import IdempotencyRecord
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.handoff.load import Briefing, gather
from handoff_service.usecases.handoff.messages import HistoricalMessage, PreparedHandoff, PrepareHandoff
from handoff_service.usecases.handoff.native import replaced
from handoff_service.usecases.ingest.writer import ThreadWriter


async def prepare_handoff(service: Service, caller: Caller, request: PrepareHandoff) -> PreparedHandoff:
    """No transaction is open while the CPU works, so a rollback may overtake a try; it then starts again."""
    idempotency = IdempotencyRecord(request)
    while True:
        built = await _build(service, caller, request, idempotency)
        async with service.store.write() as tx:
            row = await tx.threads.lock(caller.tenant, request.thread_id)
            handoff = await _replay(tx, row, idempotency)
            if handoff is None:
                if built is None or row.key != built[0] or await tx.items.undone_since(row.key, built[1].version):
                    continue
                await _record(ThreadWriter(tx, row, service.settings.limits), request, built[1])
                handoff = await idempotency.keep(tx, row.key, built[2])
            if not request.read_token_seconds:
                return handoff
            return replace(handoff, read_token=await issue_read_token(tx, caller, row, request.read_token_seconds))


async def _build(
    service: Service, caller: Caller, request: PrepareHandoff, idempotency: IdempotencyRecord
) -> tuple[int, Delivery, PreparedHandoff] | None:
    """The thread's key, the record and the response. None if there is nothing to build, or no longer."""
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        if await idempotency.replay(tx, row.key, PreparedHandoff):
            return None
        briefing = await gather(service, tx, caller, row, request)
    chosen = await anyio.to_thread.run_sync(plan, briefing.inputs)
    async with service.store.read(snapshot=False) as tx:
        items = await tx.items.load(row.key, chosen.positions)
        runs = await tx.records.get_many(RUNS, row.key, (item.run_id for item in items.values()))
    if len(items) < len(chosen.positions):
        return None
    handoff = await anyio.to_thread.run_sync(_respond, request, briefing, chosen, items, runs)
    selected, notes = tuple(item.position for item in handoff.items), briefing.inputs.notes
    carried = notes_hash(notes) if notes in chosen.blocks else ""
    return row.key, replace(briefing.delivery, selected=selected, notes=carried), handoff


async def _replay(tx: Tx, row: ThreadRow, idempotency: IdempotencyRecord) -> PreparedHandoff | None:
    first = await idempotency.replay(tx, row.key, PreparedHandoff)
    delivery = await tx.records.get(DELIVERIES, row.key, first.handoff_id) if first else None
    return replace(first, state=delivery.state) if first and delivery else None


async def _record(writer: ThreadWriter, request: PrepareHandoff, delivery: Delivery) -> None:
    if delivery.provider_thread_id:
        provider = await writer.provider(delivery.provider_thread_id)
        if request.replace_native_thread and provider.epoch < delivery.epoch:
            await writer.save_provider(replaced(provider))
    await writer.tx.records.put(DELIVERIES, writer.row.key, delivery)


def _respond(
    request: PrepareHandoff, briefing: Briefing, chosen: HandoffPlan, items: Mapping[int, Item], runs: Mapping[str, Run]
) -> PreparedHandoff:
    inputs = briefing.inputs
    done = compose(inputs, chosen, items)
    return PreparedHandoff(
        thread_id=request.thread_id,
        handoff_id=briefing.delivery.handoff_id,
        payload=compact_json(done.payload),
        history=compact_json(inputs.render(Conversation(done.history)).payload) if request.include_history else "",
        delta=bool(request.target.provider_thread_id),
        items=tuple(_message(request, p, items[p.meta.position], runs) for p in done.picks if p.form is Form.WHOLE),
        omitted=tuple(done.omitted),
        previewed=tuple(pick.meta.position for pick in done.picks if pick.form is Form.PREVIEW),
        pointed=tuple(pick.meta.position for pick in done.picks if pick.form is Form.POINTER),
        never_given=tuple(inputs.coverage.never_given),
        budget=done.budget,
        warnings=(*briefing.warnings, *done.warnings),
        not_carried=(*briefing.not_carried, *done.not_carried),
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
