"""Running an RPC, from proto to proto. The server and the command's direct mode both come through here."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import anyio
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.codec import decode, encode
from handoff_service.rpc.routes import ROUTES, SERVICES, Route
from handoff_service.usecases.common.service import Caller, Service

_DECODED_ON_THE_LOOP_BYTES = 32 * 1024


@dataclass(frozen=True, slots=True)
class Method:
    """One RPC: its proto types, and the route that serves it."""

    name: str
    service_name: str
    request_class: type[Message]
    response_class: type[Message]
    client_streaming: bool
    server_streaming: bool
    route: Route

    @property
    def path(self) -> str:
        return f"/{self.service_name}/{self.name}"


# An RPC without a route fails here, on import, so none can be served without an access rule.
METHODS = {
    rpc.name: Method(
        rpc.name,
        service.full_name,
        GetMessageClass(rpc.input_type),
        GetMessageClass(rpc.output_type),
        rpc.client_streaming,
        rpc.server_streaming,
        ROUTES[rpc.name],
    )
    for service in SERVICES
    for rpc in service.methods
}


async def call(service: Service, caller: Caller, method: Method, request: Any) -> Message:
    """`request` is a message, or an async iterator of them for a client stream."""
    argument = await _admit(caller, method, request)
    return encode(method.response_class, await method.route.use_case(service, caller, argument))


async def stream(service: Service, caller: Caller, method: Method, request: Any) -> AsyncGenerator[Message]:
    argument = await _admit(caller, method, request)
    async with aclosing(method.route.use_case(service, caller, argument)) as responses:
        async for response in responses:
            yield encode(method.response_class, response)


async def _admit(caller: Caller, method: Method, request: Any) -> Any:
    route = method.route
    if caller.thread_id and route.open_to_tokens and not request.thread_id:
        request.thread_id = caller.thread_id
    if caller.thread_id and not (route.open_to_tokens and request.thread_id == caller.thread_id):
        raise HandoffError(Reason.PERMISSION_DENIED, "a read token only reads and searches its own thread")
    if route.scope not in caller.scopes:
        raise HandoffError(Reason.PERMISSION_DENIED, f"{method.name} needs a key with the {route.scope} scope")
    if method.client_streaming:
        return _decoded_stream(route.request_type, request)
    if request.ByteSize() > _DECODED_ON_THE_LOOP_BYTES:
        return await anyio.to_thread.run_sync(decode, route.request_type, request)
    return decode(route.request_type, request)


async def _decoded_stream(cls: type, messages: AsyncIterator[Message]) -> AsyncIterator[Any]:
    async for message in messages:
        yield decode(cls, message)
