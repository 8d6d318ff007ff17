"""How much Handoff accepts from a caller."""

from dataclasses import dataclass

from handoff_service.core.errors import HandoffError, Reason

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Limits:
    """The `[limits]` table of the config file: the most that Handoff accepts."""

    log_bytes: int = 1024 * MIB
    item_bytes: int = 40 * MIB
    thread_items: int = 2_000_000
    batch_records: int = 10_000
    batch_bytes: int = 128 * MIB
    json_depth: int = 100
    query_chars: int = 2_000
    calls_per_minute: int = 60_000

    @property
    def archived_file_bytes(self) -> int:
        """The most that one item takes of the files in an export's archive. It leaves as much for the item's text."""
        return self.item_bytes // 2

    def check(self, name: str, actual: int, what: str) -> None:
        """Refuse `actual` if it is past the limit called `name`. `what` names the thing measured."""
        limit: int = getattr(self, name)
        if actual > limit:
            raise HandoffError(
                Reason.LIMIT_EXCEEDED,
                f"{what} is over the limit ({actual:,} > {limit:,}): send less, or raise limits.{name}",
                name=name,
                limit=limit,
                actual=actual,
            )
