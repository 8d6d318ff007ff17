"""What a native thread has been given, and how a handoff moves towards it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.meta import Range, StoredItemMeta, ranges_of
from handoff_service.core.thread.model import ProviderThread


class DeliveryState(StrEnum):
    PREPARED = "prepared"
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    SUPERSEDED = "superseded"


class DeliveryMode(StrEnum):
    INLINE = "inline"
    INJECTED = "injected"


@dataclass(frozen=True, slots=True)
class Delivery:
    """The record of a handoff.

    It spoke for the thread at `version`, up to `last_position`, and followed `predecessors` delivered handoffs to the
    same native thread. `selected` was sent as history, and `also_sent` as the system prompt or the new turn.
    `notes` is a hash of the project notes that it carried.
    """

    handoff_id: str
    version: int
    last_position: int
    provider_thread_id: str = ""
    epoch: int = 0
    run_id: str = ""
    predecessors: int = 0
    selected: tuple[int, ...] = ()
    also_sent: tuple[int, ...] = ()
    state: DeliveryState = DeliveryState.PREPARED
    mode: DeliveryMode = DeliveryMode.INLINE
    notes: str = ""


@dataclass(frozen=True, slots=True)
class Rewind:
    """The rollback at the thread's `version` undid something that this native thread had, or may have had."""

    provider_thread_id: str
    epoch: int
    version: int


class NativeHistory(NamedTuple):
    """A thread's entries as one native thread knows them."""

    held: list[StoredItemMeta]
    unseen: list[StoredItemMeta]
    never_given: list[Range]
    earlier_selected: int


def addressed_to(provider: ProviderThread, deliveries: Sequence[Delivery]) -> list[Delivery]:
    wanted = (provider.provider_thread_id, provider.epoch)
    return [delivery for delivery in deliveries if (delivery.provider_thread_id, delivery.epoch) == wanted]


def seen_by(provider: ProviderThread, metas: Sequence[StoredItemMeta], deliveries: Sequence[Delivery]) -> NativeHistory:
    """Fails while a handoff is pending, since sending its items again might double them."""
    deliveries = addressed_to(provider, deliveries)
    if pending := _in_state(deliveries, DeliveryState.PENDING):
        raise _uncertain(pending[0])
    delivered = _in_state(deliveries, DeliveryState.DELIVERED)
    version = max((delivery.version for delivery in delivered), default=0)
    selected = {position for delivery in delivered for position in delivery.selected}
    given = selected.union(*(delivery.also_sent for delivery in delivered))
    # The items of a run whose handoff was refused are recorded for a provider that never saw them.
    refused = {d.run_id for d in _in_state(deliveries, DeliveryState.FAILED)} - {"", *(d.run_id for d in delivered)}
    held, unseen, missed = [], [], set()
    for meta in metas:
        own = meta.provider_thread_id == provider.provider_thread_id and meta.epoch == provider.epoch
        if own and meta.run_id not in refused:
            held.append(meta)
        elif meta.revision > version:
            unseen.append(meta)
        elif meta.position in given:
            held.append(meta)
        else:
            missed.add(meta.position)
    return NativeHistory(held, unseen, ranges_of(metas, missed.__contains__), len(selected))


def check_move(delivery: Delivery, state: DeliveryState, provider: ProviderThread, others: Sequence[Delivery]) -> None:
    """Refuse a move that undoes a fact, or a send that would give the native thread anything twice."""
    name = delivery.handoff_id
    if delivery.state in (DeliveryState.DELIVERED, DeliveryState.SUPERSEDED):
        raise HandoffError(Reason.INVALID_TRANSITION, f"handoff {name} is {delivery.state}: prepare a new one")
    if state is not DeliveryState.PENDING or not delivery.provider_thread_id:
        return
    others = addressed_to(provider, others)
    if pending := _in_state(others, DeliveryState.PENDING):
        raise _uncertain(pending[0])
    if delivery.epoch != provider.epoch or delivery.predecessors != delivered_count(provider, others):
        message = f"the native thread has changed since handoff {name} was prepared: prepare a new one"
        raise HandoffError(Reason.INVALID_TRANSITION, message)


def delivered_count(provider: ProviderThread, deliveries: Sequence[Delivery]) -> int:
    return len(_in_state(addressed_to(provider, deliveries), DeliveryState.DELIVERED))


def notes_held(provider: ProviderThread, deliveries: Sequence[Delivery]) -> str:
    """The hash of the last project notes that the native thread was given."""
    delivered = _in_state(addressed_to(provider, deliveries), DeliveryState.DELIVERED)
    return max(((it.version, it.notes) for it in delivered if it.notes), default=(0, ""))[1]


def rewind_warnings(provider: ProviderThread, rewind: Rewind | None, deliveries: Sequence[Delivery]) -> list[str]:
    """Only the caller can rewind a native thread. A handoff delivered since shows that it has."""
    delivered = _in_state(addressed_to(provider, deliveries), DeliveryState.DELIVERED)
    if rewind is None or rewind.epoch != provider.epoch or any(it.version >= rewind.version for it in delivered):
        return []
    return [
        "this native thread was given turns or handoffs that were then rolled back, and this handoff assumes that they"
        " are gone: remove them from it, or prepare again with replace_native_thread"
    ]


def _in_state(deliveries: Sequence[Delivery], state: DeliveryState) -> list[Delivery]:
    return [delivery for delivery in deliveries if delivery.state is state]


def _uncertain(pending: Delivery) -> HandoffError:
    return HandoffError(
        Reason.DELIVERY_UNCERTAIN,
        f"handoff {pending.handoff_id} is pending, so the target may or may not have it:"
        " record its outcome, or replace the native thread (replace_native_thread)",
        handoff_id=pending.handoff_id,
    )


def was_sent(position: int, deliveries: Sequence[Delivery]) -> bool:
    delivered = _in_state(deliveries, DeliveryState.DELIVERED)
    return any(position in delivery.also_sent or position in delivery.selected for delivery in delivered)
