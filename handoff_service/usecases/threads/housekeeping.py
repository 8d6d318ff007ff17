"""What a server does on a timer, whether or not anyone calls it."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.terms import forget_words
from handoff_service.usecases.common.service import Service
from handoff_service.usecases.summaries.retention import apply_retention_everywhere

TIDY_SECONDS = 1.0
RETENTION_SECONDS = 60.0

_WORDS_SECONDS = 600.0
_SCRUB_SECONDS = 0.2
_IDLE_PER_BUSY_SECOND = 10

logger = logging.getLogger(__name__)


async def keep_house(service: Service) -> None:
    """Runs until cancelled. Any number of servers may run it on one store."""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_repeat, TIDY_SECONDS, partial(_forget_removed, service, {}))
        tasks.start_soon(_repeat, TIDY_SECONDS, service.store.undo_abandoned)
        tasks.start_soon(_repeat, TIDY_SECONDS, partial(service.store.scrub, _SCRUB_SECONDS))
        tasks.start_soon(_repeat, _WORDS_SECONDS, _forget_words)
        if service.settings.summaries.retention.enabled:
            tasks.start_soon(_repeat, RETENTION_SECONDS, partial(apply_retention_everywhere, service))


async def _repeat(seconds: float, work: Callable[[], Awaitable[object]]) -> None:
    """Work that takes long is done less often."""
    await anyio.sleep(TIDY_SECONDS)
    while True:
        began = monotonic()
        try:
            await work()
        except HandoffError as error:  # a failing store is logged by the health check
            if not error.reason.startswith("STORE_") and error.reason is not Reason.JOB_RUNNING:
                logger.warning("housekeeping failed", extra={"reason": error.reason.value})
        except Exception:
            logger.exception("housekeeping crashed")
        await anyio.sleep(max(seconds, min(_IDLE_PER_BUSY_SECOND * (monotonic() - began), 60 * seconds)))


async def _forget_words() -> None:
    """Nothing says which thread a remembered word came from, so none is kept for long."""
    forget_words()


async def _forget_removed(service: Service, known: dict[int, int]) -> None:
    """Drop from memory the threads that any process has deleted, or erased from since `known` was last filled.

    No call is ever served such text, since each checks the thread's version first.
    """
    if not (cached := service.cached_threads()):
        return
    async with service.store.read(snapshot=False) as tx:
        current = await tx.threads.erase_versions(sorted(cached))
    for key in cached:
        if current.get(key) != known.get(key, 0):
            service.forget(key)
    known.clear()
    known.update(current)
