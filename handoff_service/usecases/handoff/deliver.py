"""Recording what became of a handoff."""

from dataclasses import dataclass, replace

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.handoff.delivery import Delivery, DeliveryMode, DeliveryState
from handoff_service.store.record_types import DELIVERIES, DELIVERY_TOTALS
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.handoff.native import delivery_totals
from handoff_service.usecases.ingest.writer import ThreadWriter

_RECORDABLE = (DeliveryState.PENDING, DeliveryState.DELIVERED, DeliveryState.FAILED)


@dataclass(frozen=True, slots=True)
class RecordDelivery:
    """The request of `RecordDelivery`."""

    thread_id: str
    handoff_id: str
    state: DeliveryState
    mode: DeliveryMode = DeliveryMode.INLINE
    native_id: str = ""


@dataclass(frozen=True, slots=True)
class RecordedDelivery:
    """The response of `RecordDelivery`."""

    state: DeliveryState


async def record_delivery(service: Service, caller: Caller, request: RecordDelivery) -> RecordedDelivery:
    if request.state not in _RECORDABLE:
        raise invalid(f"state must be one of {', '.join(_RECORDABLE)}")
    async with service.store.write() as tx:
        row = await tx.threads.lock(caller.tenant, request.thread_id)
        delivery = await tx.records.get(DELIVERIES, row.key, request.handoff_id)
        if delivery is None:
            message = f"no handoff {request.handoff_id!r} in this thread: use the id that PrepareHandoff returned"
            raise HandoffError(Reason.HANDOFF_NOT_FOUND, message, handoff_id=request.handoff_id)
        if delivery.state is request.state:
            return RecordedDelivery(request.state)
        if delivery.state in (DeliveryState.DELIVERED, DeliveryState.SUPERSEDED):
            message = f"handoff {delivery.handoff_id} is {delivery.state}: prepare a new one"
            raise HandoffError(Reason.INVALID_TRANSITION, message)
        delivery = replace(delivery, state=request.state, mode=request.mode)
        if delivery.provider_thread_id:
            await _update_native_thread(ThreadWriter(tx, row, service.settings.limits), delivery, request.native_id)
        await tx.records.put(DELIVERIES, row.key, delivery)
    return RecordedDelivery(request.state)


async def _update_native_thread(writer: ThreadWriter, delivery: Delivery, native_id: str) -> None:
    tx, key, provider = writer.tx, writer.row.key, await writer.provider(delivery.provider_thread_id)
    totals = await delivery_totals(tx, key, provider.provider_thread_id, provider.epoch)
    if delivery.state is DeliveryState.PENDING:
        totals.check_send(delivery)
    if provider.epoch == delivery.epoch:
        await tx.records.put(DELIVERY_TOTALS, key, totals.after(delivery))
        if native_id:  # whatever this native thread was called before, it is the one that the handoff went to
            await writer.save_provider(replace(provider, native_id=native_id))
