"""Stopping a gRPC server once the calls that it is running have ended."""

import asyncio
from typing import Any

import grpc

_FLUSH_SECONDS = 2
"""How long connections stay open after the last call has ended, for its answer to arrive."""


class RunningCalls(grpc.GenericRpcHandler):
    """The calls that a server has begun. As the server's first handler it sees each one, and answers none."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> None:
        if task := asyncio.current_task():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def drain(self, server: grpc.aio.Server, seconds: float) -> None:
        """Take no new calls, and give the running ones `seconds` to end.

        gRPC can lose a call that arrives just as it stops: no handler gets it, yet `server.stop` waits for it to the
        last second. So once the calls that did begin have ended, any others fail with UNAVAILABLE.
        """
        stopping = asyncio.create_task(server.stop(seconds))
        while not stopping.done():
            if self._tasks:
                await asyncio.wait([stopping, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
                continue
            await asyncio.wait([stopping], timeout=_FLUSH_SECONDS)
            if not self._tasks:
                await server.stop(None)
                break
        await stopping
