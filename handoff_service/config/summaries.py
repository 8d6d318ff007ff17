"""The `[summaries]` table.

`summary_tokens` is in the summariser's tokens, and is lowered for a small window so that three summaries fit in a
chunk. The other sizes are in o200k tokens. The tail of `keep_recent_tokens` grows to hold open items and a whole reply.
"""

from dataclasses import dataclass, field

from handoff_service.core.endpoint import Endpoint
from handoff_service.core.serialise import RecordError


@dataclass(frozen=True, slots=True)
class BreakerSettings:
    """The `[summaries.breaker]` table of the config file: limits on one thread's model calls."""

    calls_per_hour: int = 200
    failures_in_a_row: int = 5
    pause_seconds: int = 60

    def __post_init__(self) -> None:
        at_least(self, calls_per_hour=1, failures_in_a_row=1, pause_seconds=0)


@dataclass(frozen=True, slots=True)
class RetentionSettings:
    """The `[summaries.retention]` table of the config file. A limit that is not set does not apply."""

    max_age_days: int | None = None
    max_thread_bytes: int | None = None

    def __post_init__(self) -> None:
        at_least(self, max_age_days=0, max_thread_bytes=0)

    @property
    def enabled(self) -> bool:
        return self.max_age_days is not None or self.max_thread_bytes is not None


@dataclass(frozen=True, slots=True)
class SummarySettings:
    """The `[summaries]` table of the config file."""

    chat: Endpoint | None = None
    utility: Endpoint | None = None
    background: bool = True
    background_tokens: int = 32_000
    keep_recent_tokens: int = 8_000
    summary_tokens: int = 2_000
    consolidate_at: int = 4
    archive_folder: str = ""
    breaker: BreakerSettings = field(default_factory=BreakerSettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)

    def __post_init__(self) -> None:
        at_least(self, background_tokens=1, keep_recent_tokens=0, summary_tokens=64, consolidate_at=2)


def at_least(settings: object, **lowest: int) -> None:
    for name, least in lowest.items():
        value = getattr(settings, name)
        if value is not None and value < least:
            raise RecordError(f"needs a {name} of at least {least}")
