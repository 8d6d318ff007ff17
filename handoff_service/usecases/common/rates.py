"""The limit on calls per key: a bucket that holds a minute's calls, and refills evenly."""

import math

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.usecases.common.deadlines import Deadlines

_ROUNDING_SECONDS = 1e-6


class Rates:
    """The rate limiter: a token bucket for each API key, kept in `deadlines` as the time at which it is full again."""

    def __init__(self, calls_per_minute: int, deadlines: Deadlines | None = None) -> None:
        self._limit = calls_per_minute
        self._full_at = deadlines or Deadlines()

    def spend(self, key_id: str, clock: float) -> None:
        """Count a call at `clock` seconds, or refuse it. A refusal costs the key nothing."""
        with self._full_at.locked():
            full_at = max(self._full_at[key_id], clock) + 60 / self._limit
            if (seconds := math.ceil(full_at - clock - 60 - _ROUNDING_SECONDS)) <= 0:
                self._full_at[key_id] = full_at
                return
        raise HandoffError(
            Reason.RATE_LIMITED,
            f"this key is over {self._limit:,} calls a minute: retry in {seconds} s, or raise limits.calls_per_minute",
            limit=self._limit,
            retry_after_seconds=seconds,
        )
