"""The record of a handoff, and of what became of it."""

from dataclasses import dataclass
from enum import StrEnum

from handoff_service.core.handoff.account import Account


class DeliveryState(StrEnum):
    """How far a handoff has got on its way to the target."""

    PREPARED = "prepared"
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    SUPERSEDED = "superseded"


class DeliveryMode(StrEnum):
    """How the caller gave a handoff to the target: in the request, or through the target's own way to add history."""

    INLINE = "inline"
    INJECTED = "injected"


@dataclass(frozen=True, slots=True)
class Delivery:
    """The record of one handoff. It holds no text.

    It spoke for the thread at `version`, up to `last_position`, and followed `predecessors` delivered handoffs to the
    same native thread. `also_sent` went as the system prompt or the new turn. `notes` is a hash of the project notes
    that it carried, and `marker` started its labels. A record of release 0.1.0 has `selected` in place of an `account`.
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
    marker: str = ""
    account: Account | None = None

    @property
    def sent_whole(self) -> tuple[int, ...]:
        """The positions of the items that it sent whole, as history."""
        return tuple(self.account.sent_whole(self.last_position)) if self.account else self.selected


@dataclass(frozen=True, slots=True)
class Rewind:
    """A note that the rollback at the thread's `version` undid something which a native thread may have had."""

    provider_thread_id: str
    epoch: int
    version: int
