"""The request and response of `PrepareHandoff`. The proto documents each field."""

from dataclasses import dataclass

from handoff_service.core.budget.counter import Accounting
from handoff_service.core.budget.formula import Budget
from handoff_service.core.handoff.delivery import DeliveryState
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import SelectionReason
from handoff_service.core.thread.items import Attachment, Kind, Role, Status
from handoff_service.core.thread.meta import Range
from handoff_service.core.thread.model import RunStatus
from handoff_service.core.thread.redact import Redaction
from handoff_service.usecases.common.target import Target


@dataclass(frozen=True, slots=True)
class PrepareHandoff:
    """The request: which thread to hand to which target, and within what limits."""

    thread_id: str
    target: Target
    request_id: str = ""
    user_text: str = ""
    attachments: tuple[Attachment, ...] = ()
    system: str = ""
    run_id: str = ""
    policy: Policy = Policy.RELEVANT
    accounting: Accounting = Accounting.MEASURED
    token_cap: int = 0
    lift_token_cap: bool = False
    reserve: int | None = None
    native_estimate: int | None = None
    reuse_telemetry: bool = False
    replace_native_thread: bool = False
    include_text: bool = False
    include_history: bool = False
    read_token_seconds: int = 0


@dataclass(frozen=True, slots=True)
class HistoricalMessage:
    """One item that was sent whole, with the reason and its cost."""

    thread_id: str
    item_id: str
    position: int
    kind: Kind
    role: Role
    why: SelectionReason
    tokens: int
    status: Status = Status.COMPLETED
    run_id: str = ""
    run_status: RunStatus | None = None
    provider_thread_id: str = ""
    text: str = ""


@dataclass(frozen=True, slots=True)
class PreparedHandoff:
    """The response: the target's request as JSON in `payload`, and an account of what it holds and lacks."""

    thread_id: str
    handoff_id: str
    payload: str
    budget: Budget
    state: DeliveryState = DeliveryState.PREPARED
    history: str = ""
    delta: bool = False
    items: tuple[HistoricalMessage, ...] = ()
    omitted: tuple[Range, ...] = ()
    previewed: tuple[int, ...] = ()
    pointed: tuple[int, ...] = ()
    never_given: tuple[Range, ...] = ()
    warnings: tuple[str, ...] = ()
    not_carried: tuple[str, ...] = ()
    read_token: str = ""
    redaction: Redaction | None = None
