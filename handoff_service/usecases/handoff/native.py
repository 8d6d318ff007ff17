"""What the store knows of a target's native thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from handoff_service.core.budget.usage import UsageReport, carry_over, native_usage
from handoff_service.core.handoff.native import DeliveryTotals
from handoff_service.core.thread.model import ModelSelection, ProviderThread, Usage
from handoff_service.store import Tx
from handoff_service.store.record_types import (
    ATTEMPTS,
    DELIVERIES,
    DELIVERY_TOTALS,
    PROVIDER_THREADS,
    REWINDS,
    RUNS,
    TURNS,
)

_FIRST_PAGE = 8


@dataclass(frozen=True, slots=True)
class NativeThread:
    """The conversation that a target keeps itself: whose it is, what it was given, and its last report of usage."""

    provider: ProviderThread
    totals: DeliveryTotals
    reading: UsageReport | None = None
    warnings: Sequence[str] = ()

    def usage(self, selection: ModelSelection, known_window: int | None, reuse_telemetry: bool) -> Usage | None:
        if self.reading is None:
            return None
        return carry_over(
            self.reading.usage,
            same_native_thread=True,  # a reading is only ever of the current one
            same_selection=self.reading.selection in (None, selection),
            reuse_telemetry=reuse_telemetry,
            known_window=known_window,
        )


def replaced(provider: ProviderThread) -> ProviderThread:
    """The provider thread once its native thread has been swapped for a new, empty one."""
    return replace(provider, native_id=None, usage=None, usage_native_id="", epoch=provider.epoch + 1)


async def load_native_thread(tx: Tx, thread_key: int, provider_thread_id: str, *, fresh: bool) -> NativeThread:
    """With `fresh`, the thread that would replace the current one."""
    stored = await tx.records.get(PROVIDER_THREADS, thread_key, provider_thread_id)
    provider = stored or ProviderThread(provider_thread_id)
    if fresh:
        return NativeThread(replaced(provider), DeliveryTotals(provider_thread_id, provider.epoch + 1))
    totals = await delivery_totals(tx, thread_key, provider_thread_id, provider.epoch)
    warnings = totals.rewind_warnings(await tx.records.get(REWINDS, thread_key, provider_thread_id))
    return NativeThread(provider, totals, await _reading(tx, thread_key, provider), warnings)


async def delivery_totals(tx: Tx, thread_key: int, provider_thread_id: str, epoch: int) -> DeliveryTotals:
    """As stored, or else added up from the handoffs' records: after a rollback, or in a database of format 1."""
    empty = DeliveryTotals(provider_thread_id, epoch)
    if stored := await tx.records.get(DELIVERY_TOTALS, thread_key, DELIVERY_TOTALS.record_id(empty)):
        return stored
    deliveries = await tx.records.all(DELIVERIES, thread_key, provider_thread_id)
    return reduce(DeliveryTotals.after, (it for it in deliveries if it.epoch == epoch), empty)


async def _reading(tx: Tx, thread_key: int, provider: ProviderThread) -> UsageReport | None:
    """Turns are read newest first, and only until one counts."""
    without_snapshot, read = replace(provider, usage=None), 0
    while provider.native_id and (
        turns := await tx.records.newest(TURNS, thread_key, read + _FIRST_PAGE, provider.provider_thread_id, read)
    ):
        attempts = await tx.records.get_many(ATTEMPTS, thread_key, (turn.attempt_id for turn in turns))
        runs = await tx.records.get_many(RUNS, thread_key, (attempt.run_id for attempt in attempts.values()))
        if reading := native_usage(without_snapshot, turns, attempts, runs):
            return reading
        read += len(turns)
    return native_usage(provider, (), {}, {})
