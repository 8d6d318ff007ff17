"""Calling a running server, for the command and the MCP server."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import grpc
from anyio import to_thread

from handoff_service.config import Settings
from handoff_service.config.listen import connects_with_tls, parse_address
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.dispatch import METHODS
from handoff_service.rpc.sockets import open_channel
from handoff_service.rpc.status import from_rpc_error

_PLAIN_ADVICE = "start `handoff serve`, or if it uses TLS, set tls.ca_file"
_TLS_ADVICE = (
    "check that it runs, and that its certificate names this host and comes from tls.ca_file;"
    " for a server without TLS, set insecure = true and no tls.ca_file"
)


class Remote:
    """The backend that calls a running server.

    Uploads use the `blocking` channel on a thread: if one is refused in mid-write, grpc.aio reports INTERNAL in place
    of the server's status.
    """

    def __init__(self, channel: grpc.aio.Channel, blocking: grpc.Channel, settings: Settings, advice: str) -> None:
        self._channel, self._blocking = channel, blocking
        self._settings = settings
        self._advice = advice

    async def call(self, method: str, request: Any, secret: str | None = None) -> Any:
        if METHODS[method].client_streaming:
            async with aclosing(self.stream(method, request, secret)) as responses:
                return await anext(responses)
        try:
            return await self._start(method, request, secret)
        except grpc.RpcError as error:
            raise from_rpc_error(error, self._settings.server, self._advice) from None

    async def stream(self, method: str, request: Any, secret: str | None = None) -> AsyncGenerator[Any]:
        upload = _Upload(request) if METHODS[method].client_streaming else None
        responses = self._start(method, upload or request, secret)
        try:
            if upload is None:
                async for response in responses:
                    yield response
                return
            while (response := await to_thread.run_sync(next, responses, None, abandon_on_cancel=True)) is not None:
                yield response
        except grpc.RpcError as error:
            if upload and upload.failure:
                raise upload.failure from None
            raise from_rpc_error(error, self._settings.server, self._advice) from None
        finally:
            responses.cancel()

    def _start(self, name: str, request: Any, secret: str | None) -> Any:
        method = METHODS[name]
        opener: Any = self._channel.unary_stream if method.server_streaming else self._channel.unary_unary
        start = (self._blocking.stream_stream if method.client_streaming else opener)(
            method.path, method.request_class.SerializeToString, method.response_class.FromString
        )
        secret = secret if secret is not None else self._settings.api_key or None
        if secret and not (secret.isascii() and secret.isprintable()):  # it cannot travel in a header
            raise HandoffError(Reason.UNAUTHENTICATED, "the key has a character that no key has: copy it again")
        return start(request, metadata=() if secret is None else (("authorization", f"Bearer {secret}"),))


class _Upload:
    """A caller's async stream of requests, as the iterator that gRPC's own thread reads. `failure` is its error."""

    def __init__(self, requests: AsyncIterator[Any]) -> None:
        self.failure: Exception | None = None
        self._requests, self._loop = requests, asyncio.get_running_loop()

    def __next__(self) -> Any:
        try:
            request = asyncio.run_coroutine_threadsafe(self._next(), self._loop).result()
        except Exception as error:
            self.failure = error
            raise
        if request is None:
            raise StopIteration
        return request

    async def _next(self) -> Any:
        return await anext(self._requests, None)


@asynccontextmanager
async def open_remote(settings: Settings) -> AsyncIterator[Remote]:
    address = parse_address(settings.server)
    tls = connects_with_tls(address, settings)
    connect = partial(open_channel, address, settings.tls if tls else None)
    with connect(grpc) as blocking:
        async with connect() as channel:
            yield Remote(channel, blocking, settings, _TLS_ADVICE if tls else _PLAIN_ADVICE)
