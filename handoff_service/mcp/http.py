"""MCP over streamable HTTP. Every request brings its own token or key, and the server's own key is never used."""

import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from handoff_service.config import Settings
from handoff_service.config.listen import Address
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.backend import Backend
from handoff_service.v1.read_pb2 import ThreadSearchRequest

_PATH = "/mcp"
_LARGEST_BODY = 256 * 1024
# Any Host will do, as behind a proxy: a page that rebinds a name to this address still has no token.
_ORIGINS = TransportSecuritySettings(
    validate_host=False, allowed_origins=[f"http://{host}:*" for host in ("127.0.0.1", "localhost", "[::1]")]
)
_STATUSES = {Reason.UNAUTHENTICATED: 401, Reason.RATE_LIMITED: 429}


async def serve_http(
    server: Server[Any], backend: Backend, address: Address, settings: Settings, on_ready: Callable[[str], None]
) -> None:
    """Serve until a signal comes. `on_ready` gets the URL."""
    app = server.streamable_http_app(
        streamable_http_path=_PATH,
        stateless_http=True,  # so that no session can outlive its token
        json_response=True,
        max_request_body_size=_LARGEST_BODY,
        transport_security=_ORIGINS,
    )
    tls = settings.tls
    config = uvicorn.Config(
        _Guard(app, backend),
        ws="none",
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=round(settings.shutdown_seconds),
        ssl_certfile=Path(os.path.expanduser(tls.cert_file)) if tls.serves else None,
        ssl_keyfile=Path(os.path.expanduser(tls.key_file)) if tls.serves else None,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise HandoffError(Reason.BAD_CONFIG, f"cannot use tls.cert_file and tls.key_file: {error}") from None
    with _bound(address) as listener:
        bound = Address(address.host, listener.getsockname()[1])
        on_ready(f"{'https' if tls.serves else 'http'}://{bound}{_PATH}")
        await uvicorn.Server(config).serve([listener])


def _bound(address: Address) -> socket.socket:
    if not address.path:
        with suppress(OSError):
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            return socket.create_server((address.host, address.port), family=family)
    raise HandoffError(Reason.BAD_CONFIG, f"cannot listen on {address}: give a free HOST:PORT")


class _Guard:
    """ASGI middleware that refuses a request without a valid key or token, and puts a valid one in its state."""

    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                scope["state"] = {**scope.get("state", {}), "secret": await self._secret(Headers(scope=scope))}
            except HandoffError as error:
                status = _STATUSES.get(error.reason, 503)
                headers = {"WWW-Authenticate": "Bearer"} if error.reason is Reason.UNAUTHENTICATED else {}
                app = JSONResponse({"error": error.reason, "error_description": error.message}, status, headers)
        await app(scope, receive, send)

    async def _secret(self, headers: Headers) -> str:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        secret = secret.strip()
        if not (scheme.lower() == "bearer" and secret and secret.isascii() and secret.isprintable()):
            raise HandoffError(Reason.UNAUTHENTICATED, "send a read token or a key as 'Authorization: Bearer ...'")
        try:  # an empty search costs little more than the check of its secret
            await self._backend.call("ThreadSearch", ThreadSearchRequest(), secret)
        except HandoffError as error:
            if error.reason is not Reason.INVALID_ARGUMENT:  # a key, unlike a token, implies no thread
                raise
        return secret
