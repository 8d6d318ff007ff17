"""gRPC health that follows the store. A check reads the last result, so it costs the store nothing."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

import anyio
from grpc_health.v1.health import aio
from grpc_health.v1.health_pb2 import HealthCheckResponse

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.tracing import as_generator
from handoff_service.usecases.common.deadlines import Deadlines

_POLL_SECONDS = 2.0
_FAILING = "the store is failing"
_FAULT_SECONDS = 15
"""How long the other workers believe one that found a fault, and has not checked again."""

logger = logging.getLogger(__name__)


def works_everywhere(deadlines: Deadlines) -> bool:
    """Whether no worker has lately seen the store fail. Only one that tried to write knows of a full disk."""
    return deadlines[_FAILING] < monotonic()


class Health(aio.HealthServicer):  # type: ignore[misc]
    """The gRPC health service, which reports whether the store works."""

    def __init__(
        self, check_store: Callable[[], Awaitable[None]], service_names: Sequence[str], deadlines: Deadlines
    ) -> None:
        super().__init__()
        self.store_works = self._works_here = True
        self._deadlines = deadlines
        self._check_store = check_store
        self._names = ("", *service_names)
        self._watches: set[anyio.CancelScope] = set()

    async def refresh(self) -> None:
        fault = await self._fault()
        if fault and self._works_here:
            logger.error("the store is failing", extra={"reason": fault.value})
        elif not fault and not self._works_here:
            logger.info("the store works again")
        if fault or not self._works_here:
            with self._deadlines.locked():
                self._deadlines[_FAILING] = monotonic() + _FAULT_SECONDS if fault else 0
        self._works_here = fault is None
        self.store_works = self._works_here and works_everywhere(self._deadlines)
        for name in self._names:
            await self.set(name, HealthCheckResponse.SERVING if self.store_works else HealthCheckResponse.NOT_SERVING)

    async def poll(self) -> None:
        while True:
            await anyio.sleep(_POLL_SECONDS)
            await self.refresh()

    async def stop(self) -> None:
        """A watch never ends by itself, and would hold up the shutdown."""
        await self.enter_graceful_shutdown()
        await anyio.sleep(0.05 if self._watches else 0)  # for them to send the last status
        for watch in self._watches:
            watch.cancel()

    @as_generator
    async def Watch(self, request: Any, context: Any) -> None:
        with anyio.CancelScope() as watch:
            self._watches.add(watch)
            try:
                await super().Watch(request, context)
            finally:
                self._watches.discard(watch)

    async def _fault(self) -> Reason | None:
        try:
            await self._check_store()
        except HandoffError as error:
            return error.reason
        except Exception:
            logger.exception("the store's check crashed")
            return Reason.INTERNAL
        return None
