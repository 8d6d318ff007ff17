"""Work that outlives a call, and leases that keep it to one server at a time."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store import Store
from handoff_service.store.tables import leases

LEASE_SECONDS = 15.0
"""How long a job stays claimed after its server dies."""

logger = logging.getLogger(__name__)


class Jobs:
    """Runs background work in this process, and takes the leases that keep a job to one server."""

    def __init__(self, store: Store, *, enabled: bool) -> None:
        self.enabled = enabled
        self._store = store
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` in the background, unless a job of this name is running here. A failure is only logged."""
        if self.enabled and name not in self._tasks:
            self._tasks[name] = asyncio.create_task(self._run(name, work))

    async def idle(self) -> None:
        while self._tasks:
            await asyncio.wait(list(self._tasks.values()))

    async def stop(self) -> None:
        self.enabled = False
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        """Hold `name` against every server on this store, or fail with `JOB_RUNNING`.

        The body is stopped once another server could take the lease, even if the store cannot be asked.
        """
        holder = secrets.token_hex(8)
        expiry = await self._claim(name, holder)
        if expiry is None:
            raise HandoffError(Reason.JOB_RUNNING, "this job is running already: wait for it to end, then retry")
        try:
            with anyio.CancelScope(deadline=expiry) as body:
                renewal = asyncio.create_task(self._renew(name, holder, body))
                try:
                    yield
                finally:
                    renewal.cancel()
            if body.cancelled_caught:
                raise HandoffError(Reason.JOB_RUNNING, "this job lost its lease, and may be running elsewhere: retry")
        finally:
            with anyio.move_on_after(LEASE_SECONDS, shield=True), suppress(HandoffError):  # or else it expires
                async with self._store.write() as tx:
                    await leases.release(tx.connection, name, holder)

    async def _claim(self, name: str, holder: str) -> float | None:
        """Until when the lease is surely ours, by the event loop's clock."""
        async with self._store.write() as tx:
            expiry = anyio.current_time() + LEASE_SECONDS
            return expiry if await leases.claim(tx.connection, name, holder, LEASE_SECONDS) else None

    async def _renew(self, name: str, holder: str, body: anyio.CancelScope) -> None:
        while not body.cancel_called:
            await asyncio.sleep(LEASE_SECONDS / 5)
            with suppress(HandoffError):
                body.deadline = await self._claim(name, holder) or anyio.current_time()

    async def _run(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except HandoffError as error:
            if error.reason is not Reason.JOB_RUNNING:
                logger.warning("job failed", extra={"job": name, "reason": error.reason.value})
        except Exception:
            logger.exception("job crashed", extra={"job": name})
        finally:
            del self._tasks[name]
