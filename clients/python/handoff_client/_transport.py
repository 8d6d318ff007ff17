"""The only code that differs between the sync and the async client: how to wait for gRPC."""

import asyncio
import time
from typing import Any

import grpc

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),  # a payload or an item may be far over the default 4 MiB
    # gRPC's own pause before it reconnects grows to two minutes, which would outlast every retry.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


class Transport:
    """The sync client's channel. It blocks, so a coroutine that uses it never suspends and needs no event loop."""

    can_await = False

    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        self._address, self._credentials = address, credentials
        self._blocking = self._connect(grpc)  # no connection is made until a call needs one

    def channel(self, uploads: bool) -> Any:
        return self._blocking

    async def result(self, outcome: Any) -> Any:
        return outcome

    async def read(self, call: Any) -> Any:
        """A stream's next message, or None at its end."""
        return next(call, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self._blocking.close()

    def _connect(self, api: Any) -> Any:
        if self._credentials is None:
            return api.insecure_channel(self._address, _OPTIONS)
        return api.secure_channel(self._address, self._credentials, _OPTIONS)


class AsyncTransport(Transport):
    """The async client's channels.

    Uploads run on a thread: when one ends in mid-write, grpc.aio reports INTERNAL in place of the real status.
    """

    can_await = True
    _loop: asyncio.AbstractEventLoop | None = None

    def channel(self, uploads: bool) -> Any:
        """An async channel belongs to one event loop, and a client is often made before the loop that uses it."""
        if uploads:
            return self._blocking
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._async, self._loop = self._connect(grpc.aio), loop
        return self._async

    async def result(self, outcome: Any) -> Any:
        return await outcome

    async def read(self, call: Any) -> Any:
        if not isinstance(call, grpc.aio.UnaryStreamCall):
            return await asyncio.to_thread(next, call, None)
        message = await call.read()
        return None if message is grpc.aio.EOF else message

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await super().close()
        if self._loop is asyncio.get_running_loop():
            await self._async.close()
