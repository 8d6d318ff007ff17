"""What the store knows of a target's native thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from handoff_service.core.budget.usage import UsageReport, carry_over, native_usage
from handoff_service.core.handoff.delivery import Delivery, rewind_warnings
from handoff_service.core.thread.model import ModelSelection, ProviderThread, Usage
from handoff_service.store import Tx
from handoff_service.store.record_types import ATTEMPTS, DELIVERIES, PROVIDER_THREADS, REWINDS, RUNS, TURNS

_FIRST_PAGE = 8


@dataclass(frozen=True, slots=True)
class NativeThread:
    provider: ProviderThread
    deliveries: Sequence[Delivery] = ()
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
    return replace(provider, native_id=None, usage=None, usage_native_id="", epoch=provider.epoch + 1)


async def load_native_thread(tx: Tx, thread_key: int, provider_thread_id: str, *, fresh: bool) -> NativeThread:
    """With `fresh`, the thread that would replace the current one."""
    stored = await tx.records.get(PROVIDER_THREADS, thread_key, provider_thread_id)
    provider = stored or ProviderThread(provider_thread_id)
    if fresh:
        return NativeThread(replaced(provider))
    deliveries = await tx.records.all(DELIVERIES, thread_key, provider_thread_id)
    warnings = rewind_warnings(provider, await tx.records.get(REWINDS, thread_key, provider_thread_id), deliveries)
    return NativeThread(provider, deliveries, await _reading(tx, thread_key, provider), warnings)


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
