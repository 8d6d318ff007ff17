"""What is remembered of one model's requests in one thread."""

from dataclasses import dataclass, replace

from handoff_service.core.context.calibration import Sample
from handoff_service.core.context.point import LAST_LAYER


@dataclass(frozen=True, slots=True)
class Overflow:
    """A request that the provider refused as too large. It holds until one succeeds.

    `turn` identifies the request, made at the thread's `position`. `estimate` is the size at which it first overflowed.
    """

    turn: str
    position: int
    least_layer: int
    ceiling: int
    estimate: int = 0

    def is_ended_by(self, layer: int, position: int) -> bool:
        """A late report on an earlier request says nothing about this one."""
        return layer >= self.least_layer and position >= self.position


@dataclass(frozen=True, slots=True)
class ModelState:
    """What one model's earlier requests in a thread have taught: its real counts, its window, and its last overflow.

    `stated_window` came from a provider's error, and holds while the configured window is `configured_window`.

    `opening` is a hash of all that the last request had before its tail. Only provider state after `state_after` was
    issued under it. `transient_at` is the thread's revision at the last request that the next could not begin with.
    `continued_turn` is the user message in whose turn compaction last fell due. `attachment_bytes`, if set, is the
    most that a request may hold, since one with more was refused.
    """

    model_key: str
    samples: tuple[Sample, ...] = ()
    stated_window: int = 0
    configured_window: int = 0
    overflow: Overflow | None = None
    opening: str = ""
    state_after: int = 0
    transient_at: int | None = None
    continued_turn: int | None = None
    attachment_bytes: int = 0

    def window_under(self, configured: int) -> int:
        """The stated window, or zero."""
        return self.stated_window if configured == self.configured_window else 0

    def after_accepting(self, tokens: int) -> "ModelState":
        """An accepted request above the stated window disproves it, and the ceiling that was worked out from it."""
        if not 0 < self.stated_window < tokens:
            return self
        overflow = self.overflow and replace(self.overflow, ceiling=self.overflow.estimate)
        return replace(self, stated_window=0, configured_window=0, overflow=overflow)


def after_overflow(
    turn: str, position: int, layer: int, estimate: int, limit: int | None, used: int | None
) -> Overflow:
    """An excess is taken off both ways: as a share, for a denser tokenizer, and whole, for text that we never see."""
    ceiling = estimate
    if limit and used and used > limit:
        scaled = estimate * limit // used
        ceiling = min(scaled, max(estimate - (used - limit), scaled // 2))
    return Overflow(turn, position, min(layer + 1, LAST_LAYER), ceiling, estimate)
