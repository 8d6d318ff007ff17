"""The sync and the async client."""

import copy
from dataclasses import replace
from typing import ClassVar, Self

from handoff_client._binding import Async, Sync, finish
from handoff_client._calls import Calls
from handoff_client._endpoint import Tls, address, credentials, secret
from handoff_client._transport import AsyncTransport, Transport
from handoff_client._wire import Wire


class _Connected(Calls):
    """What the two clients share: their options and their connection."""

    _open: ClassVar[type[Transport]]

    def __init__(
        self,
        server: str | None = None,
        *,
        key: str | None = None,
        tls: Tls | None = None,
        timeout: float = 60,
        stream_timeout: float = 1800,
        retries: int = 5,
    ) -> None:
        """`server` defaults to HANDOFF_SERVER, and `key`, an API key or a read token, to HANDOFF_API_KEY.

        `tls` is True for the public authorities, the path of an authority's certificate, or gRPC credentials. By
        default it is on for any other machine. Timeouts are in seconds, for a call with all its retries.
        """
        server = address(server)
        self._wire = Wire(self._open(server, credentials(server, tls)), secret(key), timeout, stream_timeout, retries)

    def with_timeout(self, seconds: float) -> Self:
        """A client on the same connection, with this deadline for every call."""
        twin = copy.copy(self)
        twin._wire = replace(self._wire, timeout=seconds, stream_timeout=seconds)
        return twin


class Client(_Connected, Sync):
    """A client that blocks until each call is answered. Threads may share one."""

    _open = Transport

    def close(self) -> None:
        finish(self._wire.transport.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


class AsyncClient(_Connected, Async):
    """The same calls as `Client`, for asyncio."""

    _open = AsyncTransport

    async def close(self) -> None:
        await self._wire.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()
