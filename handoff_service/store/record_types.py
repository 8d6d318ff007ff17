"""Every type of record that a thread can have. The types' names and their fields are part of the stored format."""

from dataclasses import dataclass, field
from typing import Any

from handoff_service.core.context.checkpoint import Checkpoint
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.handoff.delivery import Delivery, Rewind
from handoff_service.core.handoff.native import DeliveryTotals
from handoff_service.core.summaries.coverage import Summary
from handoff_service.core.thread.model import Attempt, ProviderThread, ProviderTurn, Run, Thread
from handoff_service.store.tables.records import RecordType

INNER = "inner"


@dataclass(frozen=True, slots=True)
class SavedResponse:
    """The response to a write, kept under its `request_id`. `fingerprint` is a hash of the request."""

    request_id: str
    fingerprint: str
    response_json: str


@dataclass(frozen=True, slots=True)
class ImportedSource:
    """A log that a thread holds, as far as the item `tip_id`.

    `ids_agree` says whether its items are stored under the ids that reading the log gives. It is None in what an
    earlier release stored, which read some logs in another way.
    """

    source_id: str
    tip_id: str
    ids_agree: bool | None = None


@dataclass(frozen=True, slots=True)
class ForkOrigin:
    """Where a fork came from. A thread is named with its time of creation, since a later one may have the same id.

    `root` is the first thread of the line of forks, if that is not the parent. It links them when some are deleted.
    """

    parent_create_time: str
    root: str = ""

    def parent(self, fork: Thread) -> str:
        return f"{self.parent_create_time}/{fork.parent_thread_id}"


@dataclass(frozen=True, slots=True)
class StoredCompactionPoint:
    """The compaction point in force for one `shape`: a hash of the model, the format, the sizes and the checkpoint.

    `seal` changes if an item that the point depends on does. A point that `awaits_turn` was made for a user message
    that was not stored yet. One that is `due` is replaced by the next context, whatever its size.
    """

    shape: str
    cut: CompactionPoint = field(default_factory=CompactionPoint)
    seal: tuple[int, ...] = (0, 0)
    awaits_turn: bool = False
    due: bool = False
    summary_asked: bool = False


@dataclass(frozen=True, slots=True)
class StoredCheckpoint:
    """A checkpoint with the provider's own blocks. `version` is the thread's when the checkpoint's items were read."""

    checkpoint: Checkpoint
    output_json: str
    version: int


@dataclass(frozen=True, slots=True)
class StoredSummary:
    """A summary. An `inner` one was consolidated, and holds again if a cut falls inside the one that took it in."""

    summary: Summary
    inner: bool = False


@dataclass(frozen=True, slots=True)
class CachedReply:
    """What the summariser wrote for one prompt. `key` is a hash of the model and of all that it was given."""

    key: str
    text: str
    first_position: int
    last_position: int


@dataclass(frozen=True, slots=True)
class ModelCalls:
    """A thread's recent calls to a model, for its circuit breaker.

    Times are seconds since the epoch. `failures` counts those since the last success.
    """

    hour_start: float = 0.0
    calls: int = 0
    failures: int = 0
    failure_time: float = 0.0


@dataclass(frozen=True, slots=True)
class CuratorProgress:
    """How far the curator has got: up to position `read`, in a run that began when the thread ended at `tried`."""

    read: int = 0
    tried: int = 0
    bad_replies: int = 0


RUNS = RecordType("run", Run, lambda run: run.run_id, sequence=lambda run: run.ordinal)
ATTEMPTS = RecordType("attempt", Attempt, lambda attempt: attempt.attempt_id)
PROVIDER_THREADS = RecordType("provider_thread", ProviderThread, lambda provider: provider.provider_thread_id)
TURNS = RecordType(
    "turn",
    ProviderTurn,
    lambda turn: turn.turn_id,
    # Only these turns can count as native usage, so only they are filed under their provider thread.
    topic=lambda turn: turn.provider_thread_id if turn.attempt_id and turn.usage else "",
    sequence=lambda turn: round(turn.report_time.timestamp() * 1e6) if turn.report_time else 0,
)
REWINDS = RecordType("rewind", Rewind, lambda rewind: rewind.provider_thread_id)
DELIVERIES = RecordType("handoff", Delivery, lambda it: it.handoff_id, topic=lambda it: it.provider_thread_id)
DELIVERY_TOTALS = RecordType("handoff_totals", DeliveryTotals, lambda it: f"{it.epoch}:{it.provider_thread_id}")
SAVED_RESPONSES = RecordType("receipt", SavedResponse, lambda saved: saved.request_id)
SOURCES = RecordType("source", ImportedSource, lambda source: source.source_id)
ORIGIN = RecordType("origin", ForkOrigin, lambda _: "origin")
MODEL_STATES = RecordType("context_memory", ModelState, lambda state: state.model_key)
CUTS = RecordType("context_cut", StoredCompactionPoint, lambda it: it.shape, sequence=lambda it: it.cut.through)
CHECKPOINTS = RecordType(
    "checkpoint",
    StoredCheckpoint,
    lambda it: it.checkpoint.identity.key,
    sequence=lambda it: round(it.checkpoint.create_time.timestamp() * 1e6),
)
SUMMARIES = RecordType(
    "summary",
    StoredSummary,
    lambda it: it.summary.summary_id,
    topic=lambda it: INNER if it.inner else "",
    sequence=lambda it: it.summary.first_position,
)
REPLIES = RecordType("summary_reply", CachedReply, lambda reply: reply.key)
MODEL_CALLS = RecordType("model_calls", ModelCalls, lambda _: "calls")
CURATOR_PROGRESS = RecordType("curator", CuratorProgress, lambda _: "progress")

RECORD_TYPES: dict[str, RecordType[Any]] = {
    it.name: it for it in list(globals().values()) if isinstance(it, RecordType)
}
"""The types above by name, so that a restored record can be checked against its own."""
