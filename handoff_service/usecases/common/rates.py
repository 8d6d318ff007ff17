"""The limit on calls per key: a bucket that holds a minute's calls, and refills evenly."""

import math

from cachetools import LRUCache

from handoff_service.core.errors import HandoffError, Reason

_REMEMBERED_KEYS = 50_000


class Rates:
    """The rate limiter: a token bucket for each API key."""

    def __init__(self, calls_per_minute: int) -> None:
        self._limit = calls_per_minute
        self._buckets: LRUCache[str, tuple[float, float]] = LRUCache(_REMEMBERED_KEYS)

    def spend(self, key_id: str, clock: float) -> None:
        """Count a call at `clock` seconds, or refuse it. A refusal costs the key nothing."""
        left, then = self._buckets.get(key_id) or (self._limit, clock)
        left = min(self._limit, left + (clock - then) * self._limit / 60)
        if left < 1:
            seconds = math.ceil((1 - left) * 60 / self._limit)
            raise HandoffError(
                Reason.RATE_LIMITED,
                f"this key is over {self._limit:,} calls a minute:"
                f" retry in {seconds} s, or raise limits.calls_per_minute",
                limit=self._limit,
                retry_after_seconds=seconds,
            )
        self._buckets[key_id] = (left - 1, clock)
