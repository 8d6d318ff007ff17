"""gRPC health that follows the store. A check reads the last result, so it costs the store nothing."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
from grpc_health.v1.health import aio
from grpc_health.v1.health_pb2 import HealthCheckResponse

from handoff_service.core.errors import HandoffError, Reason

_POLL_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Health(aio.HealthServicer):  # type: ignore[misc]
    """The gRPC health service, which reports whether the store works."""

    def __init__(self, check_store: Callable[[], Awaitable[None]], service_names: Sequence[str]) -> None:
        super().__init__()
        self.store_works = True
        self._check_store = check_store
        self._names = ("", *service_names)
        self._watches: set[anyio.CancelScope] = set()

    async def refresh(self) -> None:
        fault = await self._fault()
        if fault and self.store_works:
            logger.error("the store is failing", extra={"reason": fault.value})
        elif not fault and not self.store_works:
            logger.info("the store works again")
        self.store_works = fault is None
        for name in self._names:
            await self.set(name, HealthCheckResponse.NOT_SERVING if fault else HealthCheckResponse.SERVING)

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
