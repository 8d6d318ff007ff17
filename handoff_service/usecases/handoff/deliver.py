"""Recording what became of a handoff."""

from dataclasses import dataclass, replace

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.handoff.delivery import DeliveryMode, DeliveryState, check_move
from handoff_service.core.thread.model import ProviderThread
from handoff_service.store.record_types import DELIVERIES
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.ingest.writer import ThreadWriter

_RECORDABLE = (DeliveryState.PENDING, DeliveryState.DELIVERED, DeliveryState.FAILED)


@dataclass(frozen=True, slots=True)
class RecordDelivery:
    thread_id: str
    handoff_id: str
    state: DeliveryState
    mode: DeliveryMode = DeliveryMode.INLINE
    native_id: str = ""


@dataclass(frozen=True, slots=True)
class Recorded:
    state: DeliveryState


async def record_delivery(service: Service, caller: Caller, request: RecordDelivery) -> Recorded:
    if request.state not in _RECORDABLE:
        raise invalid(f"state must be one of {', '.join(_RECORDABLE)}")
    async with service.store.write() as tx:
        row = await tx.threads.lock(caller.tenant, request.thread_id)
        delivery = await tx.records.get(DELIVERIES, row.key, request.handoff_id)
        if delivery is None:
            message = f"no handoff {request.handoff_id!r} in this thread: use the id that PrepareHandoff returned"
            raise HandoffError(Reason.HANDOFF_NOT_FOUND, message, handoff_id=request.handoff_id)
        if delivery.state is request.state:
            return Recorded(request.state)
        writer, provider_id = ThreadWriter(tx, row, service.settings.limits), delivery.provider_thread_id
        provider = await writer.provider(provider_id) if provider_id else ProviderThread("")
        others = await tx.records.all(DELIVERIES, row.key, provider_id) if provider_id else []
        check_move(delivery, request.state, provider, others)
        if provider_id and request.native_id and provider.epoch == delivery.epoch:
            # Whatever this native thread was called before, it is the one that the handoff went to.
            await writer.save_provider(replace(provider, native_id=request.native_id))
        await tx.records.put(DELIVERIES, row.key, replace(delivery, state=request.state, mode=request.mode))
    return Recorded(request.state)
