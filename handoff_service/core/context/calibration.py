"""Correcting estimates by the usage that a provider reported.

Tool definitions that the service never sees become overhead, and a denser or looser tokenizer becomes scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import NamedTuple

_MOST_SAMPLES = 8
_LEAST_SPREAD = 500
_LARGEST_SCALE = 4.0
_LEAST_O200K_RATIO = 0.75
"""No tokenizer is much denser than o200k. A server that reports less has cut the prompt in silence."""


class Sample(NamedTuple):
    """Our estimate of one request's tokens, and the provider's count of them."""

    context_id: str
    estimated: int
    reported: int


@dataclass(frozen=True, slots=True)
class Calibration:
    """A correction to our estimates: the provider's count is `estimate * scale + overhead_tokens`."""

    scale: float = 1.0
    overhead_tokens: int = 0

    def corrected(self, estimate: int) -> int:
        return ceil(round(estimate * self.scale, 6)) + self.overhead_tokens

    def estimate_within(self, tokens: int) -> int:
        """The largest estimate that the provider would count as no more than `tokens`."""
        return floor((tokens - self.overhead_tokens) / self.scale)


def with_sample(samples: Sequence[Sample], new: Sample) -> tuple[Sample, ...]:
    """A second report on one context takes the place of the first."""
    if new in samples:
        return tuple(samples)
    return (*(sample for sample in samples if sample.context_id != new.context_id), new)[-_MOST_SAMPLES:]


def calibrate(samples: Sequence[Sample], safety_factor: float) -> Calibration:
    """A line through the newest sample, with the slope to the one that differs most from it in size.

    Until two differ enough, an excess is read as overhead and a shortfall as scale.
    """
    if not samples:
        return Calibration()
    newest = samples[-1]
    ratio = newest.reported / max(newest.estimated, 1)
    other = max(samples, key=lambda sample: abs(sample.estimated - newest.estimated))
    spread = newest.estimated - other.estimated
    slope = 1.0
    if abs(spread) >= max(_LEAST_SPREAD, newest.estimated // 10):
        slope = (newest.reported - other.reported) / spread
    scale = max(min(slope, ratio, _LARGEST_SCALE), _LEAST_O200K_RATIO / safety_factor)
    return Calibration(scale, max(0, round(newest.reported - newest.estimated * scale)))
