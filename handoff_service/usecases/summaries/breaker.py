"""The limit on a thread's model calls. It is stored, so it holds across servers and restarts."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from math import ceil

from handoff_service.config.summaries import BreakerSettings
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store import Tx
from handoff_service.store.record_types import MODEL_CALLS, ModelCalls
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Service

_HOUR = 3600


@asynccontextmanager
async def counted(service: Service, row: ThreadRow) -> AsyncIterator[None]:
    """Around one model call. Fails with `BREAKER_OPEN` instead of letting one too many start."""
    async with service.store.write() as tx:
        await hold_thread(tx.connection, row.key)
        state = await _load(tx, row)
        if error := _refusal(state, service.settings.summaries.breaker):
            raise error
        await tx.records.put(MODEL_CALLS, row.key, replace(state, calls=state.calls + 1))
    try:
        yield
    except HandoffError:
        await _note_outcome(service, row, failed=True)
        raise
    if state.failures:
        await _note_outcome(service, row, failed=False)


async def is_resting(tx: Tx, row: ThreadRow, limits: BreakerSettings) -> bool:
    """Whether work that nobody asked for should wait. For that, one recent failure is enough."""
    return _refusal(await _load(tx, row), replace(limits, failures_in_a_row=1)) is not None


async def _load(tx: Tx, row: ThreadRow) -> ModelCalls:
    state = await tx.records.get(MODEL_CALLS, row.key, "calls") or ModelCalls()
    return state if time.time() < state.hour_start + _HOUR else replace(state, hour_start=time.time(), calls=0)


async def _note_outcome(service: Service, row: ThreadRow, *, failed: bool) -> None:
    async with service.store.write() as tx:
        await hold_thread(tx.connection, row.key)
        state = await _load(tx, row)
        failures, failure_time = (state.failures + 1, time.time()) if failed else (0, 0.0)
        await tx.records.put(MODEL_CALLS, row.key, replace(state, failures=failures, failure_time=failure_time))


def _refusal(state: ModelCalls, limits: BreakerSettings) -> HandoffError | None:
    if state.calls >= limits.calls_per_hour:
        cause, until = f"has had its {state.calls} model calls for this hour", state.hour_start + _HOUR
    elif state.failures >= limits.failures_in_a_row:
        cause, until = f"had {state.failures} failed model calls in a row", state.failure_time + limits.pause_seconds
    else:
        return None
    seconds = ceil(until - time.time())
    message = f"this thread {cause}: retry in {seconds} s, or change [summaries.breaker]"
    return HandoffError(Reason.BREAKER_OPEN, message, retry_after_seconds=seconds) if seconds > 0 else None
