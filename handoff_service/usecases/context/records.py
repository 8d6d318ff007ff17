"""What contexts store. The shelves' names are part of the stored format."""

from dataclasses import dataclass, field

from handoff_service.core.context.checkpoint import Checkpoint
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.render import CompactionPoint
from handoff_service.store.records import RecordType


@dataclass(frozen=True, slots=True)
class StoredCompactionPoint:
    """The cut in force for one `shape`: a hash of the model, the format, the sizes and the checkpoint.

    `seal` changes if an item that the cut depends on does. A cut that `awaits_turn` was made for a user message that
    was not stored yet. One that is `due` is replaced by the next context, whatever its size.
    """

    shape: str
    cut: CompactionPoint = field(default_factory=CompactionPoint)
    seal: tuple[int, ...] = (0, 0)
    awaits_turn: bool = False
    due: bool = False
    summary_asked: bool = False


@dataclass(frozen=True, slots=True)
class StoredCheckpoint:
    """`version` is the thread's when the checkpoint's items were read."""

    checkpoint: Checkpoint
    output_json: str
    version: int


MODEL_STATES = RecordType("context_memory", ModelState, lambda state: state.model_key)
CUTS = RecordType("context_cut", StoredCompactionPoint, lambda kept: kept.shape, sequence=lambda kept: kept.cut.through)
CHECKPOINTS = RecordType(
    "checkpoint",
    StoredCheckpoint,
    lambda kept: kept.checkpoint.identity.key,
    sequence=lambda kept: round(kept.checkpoint.create_time.timestamp() * 1e6),
)
