"""The service as the command and the MCP server see it: a running server, or a database opened here."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

from handoff_service.config import Settings
from handoff_service.rpc import dispatch
from handoff_service.rpc.dispatch import METHODS
from handoff_service.usecases.common.access import authenticate
from handoff_service.usecases.common.service import Caller, Service, open_service


class Backend(Protocol):
    """The service as the command and the MCP server call it, whether it runs here or on a server.

    Requests and responses are proto messages, and a failure is a `HandoffError`. `secret` is a key or token to use for
    this call in place of the configured one.
    """

    async def call(self, method: str, request: Any, secret: str | None = None) -> Any: ...

    def stream(self, method: str, request: Any) -> AsyncGenerator[Any]: ...


class Direct:
    """The backend that opens the database and runs the service in this process.

    Whoever can open the database needs no key, but one that is given is honoured.
    """

    def __init__(self, service: Service) -> None:
        self.service = service

    async def call(self, method: str, request: Any, secret: str | None = None) -> Any:
        return await dispatch.call(self.service, await self._caller(secret), METHODS[method], request)

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any]:
        responses = dispatch.stream(self.service, await self._caller(None), METHODS[method], request)
        try:
            async for response in responses:
                yield response
        finally:
            await responses.aclose()

    async def _caller(self, secret: str | None) -> Caller:
        secret = secret if secret is not None else self.service.settings.api_key or None
        return Caller() if secret is None else await authenticate(self.service, secret)


@asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[Backend]:
    if settings.server:
        from handoff_service.rpc.remote import open_remote  # here, so that a command on a database starts without gRPC

        async with open_remote(settings) as remote:
            yield remote
    else:
        async with open_service(settings) as service:
            yield Direct(service)
