"""Making one RPC: its request id, key, deadline and retries."""

import random
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from handoff_client._status import error_of, invalid
from handoff_client._transport import Transport
from handoff_client.v1 import knowledge_pb2, service_pb2, summaries_pb2

R = TypeVar("R", bound=Message)

Request = Message | Callable[[], Iterator[Message]]
"""One message, or a function that starts a stream of them afresh for each try."""

CHUNK_BYTES = 1 << 20

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 2.0
# Each RPC has a response type of its own, which therefore names it.
_METHODS = {
    method.output_type.full_name: method
    for module in (service_pb2, summaries_pb2, knowledge_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


@dataclass(frozen=True, slots=True)
class Wire:
    """A connection with its key, deadlines and number of retries, through which every operation makes its RPCs."""

    transport: Transport
    key: str = field(repr=False)
    timeout: float
    stream_timeout: float
    retries: int

    async def call(self, request: Message, response: type[R]) -> R:
        tries = _Tries(self, request, response)
        while True:
            try:
                result: R = await self.transport.result(tries.start())
            except grpc.RpcError as failure:
                await tries.pause_or_raise(failure)
            else:
                return result

    async def stream(self, request: Request, response: type[R]) -> AsyncGenerator[R, None]:
        """Retried only until its first message, which would otherwise come twice. Closing it cancels the RPC."""
        tries = _Tries(self, request, response)
        while True:
            call = tries.start()
            try:
                while (message := await self.transport.read(call)) is not None:
                    tries.left = 0
                    yield message
                return
            except grpc.RpcError as failure:
                await tries.pause_or_raise(failure)
            finally:
                call.cancel()


class _Tries:
    """The tries of one call. They share a request id and a deadline."""

    def __init__(self, wire: Wire, request: Request, response: type[Message]) -> None:
        self._wire, self._response = wire, response
        self._request = identified(request) if isinstance(request, Message) else request
        self._method = method = _METHODS[response.DESCRIPTOR.full_name]
        streams = method.client_streaming or method.server_streaming
        self._deadline = time.monotonic() + (wire.stream_timeout if streams else wire.timeout)
        self._pause = _FIRST_PAUSE
        self.left = wire.retries

    def start(self) -> Any:
        wire, method, request = self._wire, self._method, self._request
        uploads = method.client_streaming  # on the wire, a single answer is a stream of one
        shape = "stream_stream" if uploads else "unary_stream" if method.server_streaming else "unary_unary"
        rpc = getattr(wire.transport.channel(uploads), shape)(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=lambda message: message.SerializeToString(),
            response_deserializer=self._response.FromString,
        )
        return rpc(
            request if isinstance(request, Message) else request(),
            timeout=self._deadline - time.monotonic(),
            metadata=(("authorization", f"Bearer {wire.key}"),) if wire.key else (),
        )

    async def pause_or_raise(self, failure: Any) -> None:
        pause = self._pause * random.uniform(0.8, 1.2)
        in_time = time.monotonic() + pause < self._deadline
        if failure.code() is not grpc.StatusCode.UNAVAILABLE or self.left <= 0 or not in_time:
            raise error_of(failure) from None
        self.left -= 1
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        await self._wire.transport.sleep(pause)


def build(request: Callable[..., R], /, *args: Any, **fields: Any) -> R:
    """Protobuf refuses half of a surrogate pair, so it is replaced as the server would replace it."""
    texts = {name: value for name, value in fields.items() if isinstance(value, str) and not value.isascii()}
    whole = {name: text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for name, text in texts.items()}
    try:
        return request(*args, **fields | whole)
    except (TypeError, ValueError) as error:
        raise invalid(f"a field has the wrong name, type or value: {error}") from error


def identified(request: R) -> R:
    """Give a write a request id if it has none, so that the server stores it once however often it is sent.

    The prefix tells the server that only this call's retries will repeat the id, so it need keep no payload.
    """
    if getattr(request, "request_id", None) == "":
        request.MergeFrom(build(type(request), request_id=f"auto:{uuid.uuid4().hex}"))
    return request
