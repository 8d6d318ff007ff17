"""The sizes that a context is held to.

The tool output that the next reply can afford is `window - used - max(8,000, window / 4)`, where the 8,000 is at most
half of a small window.
"""

from dataclasses import dataclass
from typing import NamedTuple

from handoff_service.core.budget.formula import Budget, WindowSource, scaled_reserve
from handoff_service.core.context.calibration import Calibration

LEAST_TRIGGER_SHARE = 0.1
_USUAL_HEADROOM = 8_000
_RESULT_SHARE = 1 / 10
_REPLY_SHARE = 1 / 5
_LARGEST_RESULT = 25_000


class OutputCaps(NamedTuple):
    """The most tokens for one tool result, and for all the results of one reply. Zero is no cap."""

    result: int = 0
    reply: int = 0


@dataclass(frozen=True, slots=True)
class ContextBudget:
    """The sizes of one context, as a response reports them. The proto documents each field."""

    window: int
    window_source: WindowSource
    trigger: int
    used_tokens: int
    estimated_tokens: int
    calibration: Calibration
    tool_output_tokens: int
    max_result_tokens: int
    max_reply_tokens: int


@dataclass(frozen=True, slots=True)
class ContextLimits:
    """The sizes that a context is held to: it is cut past the `trigger`, and refused past the `limit`.

    Both are estimates before calibration, as is every size in planning. `kept_free` is what the caller asked to keep
    free, and `ceiling` the largest estimate that an overflow left likely to fit.
    """

    budget: Budget
    trigger_share: float
    kept_free: int
    given_caps: OutputCaps
    calibration: Calibration
    ceiling: int | None = None

    @property
    def limit(self) -> int:
        """No larger request is returned."""
        return self.calibration.estimate_within(self.budget.window - self.kept_free)

    @property
    def trigger(self) -> int:
        usual = min(self.calibration.estimate_within(int(self.budget.window * self.trigger_share)), self.limit)
        return usual if self.ceiling is None else min(usual, int(self.ceiling * self.trigger_share))

    @property
    def half_trigger(self) -> int:
        """Half as the provider counts it, overhead included."""
        return self.calibration.estimate_within(self.calibration.corrected(self.trigger) // 2)

    def caps(self, layer: int) -> OutputCaps:
        """The caller's caps hold at any layer, and those that follow the window from layer 1."""
        if not layer:
            return self.given_caps
        result, reply = self.given_caps
        window = self.budget.window
        result = result or max(1, min(int(window * _RESULT_SHARE), _LARGEST_RESULT))
        return OutputCaps(result, reply or max(int(window * _REPLY_SHARE), result))

    def report(self, estimate: int, layer: int) -> ContextBudget:
        window, used, caps = self.budget.window, self.calibration.corrected(estimate), self.caps(layer)
        return ContextBudget(
            window=window,
            window_source=self.budget.window_source,
            trigger=self.calibration.corrected(self.trigger),
            used_tokens=used,
            estimated_tokens=estimate,
            calibration=self.calibration,
            tool_output_tokens=max(0, window - used - max(scaled_reserve(window, _USUAL_HEADROOM), self.kept_free)),
            max_result_tokens=caps.result,
            max_reply_tokens=caps.reply,
        )
