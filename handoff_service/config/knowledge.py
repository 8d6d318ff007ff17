"""The `[knowledge]` table."""

from dataclasses import dataclass

from handoff_service.config.summaries import at_least
from handoff_service.core.serialise import RecordError


@dataclass(frozen=True, slots=True)
class KnowledgeSettings:
    """The `[knowledge]` table of the config file."""

    budget_share: float = 0.15
    max_tokens: int = 4_096
    allow_proposals: bool = False
    curate_every: int = 10
    max_entries: int = 50

    def __post_init__(self) -> None:
        at_least(self, max_tokens=0, curate_every=0, max_entries=1)
        if not 0 <= self.budget_share <= 0.5:
            raise RecordError("needs a budget_share from 0 to 0.5")
