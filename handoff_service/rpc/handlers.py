"""gRPC handlers for every method: find the caller, dispatch, turn a failure into a status, and record the call."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from time import perf_counter
from typing import Any

import anyio
import grpc
from google.protobuf.message import DecodeError, Message

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.limits import Limits
from handoff_service.rpc import dispatch
from handoff_service.rpc.dispatch import METHODS, Method
from handoff_service.rpc.metrics import MetricsRecorder
from handoff_service.rpc.routes import SERVICES
from handoff_service.rpc.sizes import SizeCheck, check_size
from handoff_service.rpc.status import to_status
from handoff_service.rpc.tracing import Describe, as_generator
from handoff_service.usecases.common.access import authenticate
from handoff_service.usecases.common.service import Caller, Service, small_call

logger = logging.getLogger(__name__)

_UNCHECKED_BYTES = 32 * 1024
"""A smaller request is quick to parse whatever it holds, and its use case checks the limits."""

_FACTORIES: dict[tuple[bool, bool], Any] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}
# Any other result is the caller's own business, and is logged for debugging only.
_LEVELS: dict[str, int] = {
    Reason.INTERNAL: logging.ERROR,
    Reason.UNAUTHENTICATED: logging.INFO,
    Reason.PERMISSION_DENIED: logging.INFO,
    **{reason: logging.WARNING for reason in Reason if reason.startswith("STORE_")},
}


def handlers(
    service: Service, metrics: MetricsRecorder | None, describe: Describe | None
) -> list[grpc.GenericRpcHandler]:
    return [
        grpc.method_handlers_generic_handler(
            described.full_name,
            {rpc.name: _handler(service, metrics, describe, METHODS[rpc.name]) for rpc in described.methods},
        )
        for described in SERVICES
    ]


def _handler(service: Service, metrics: MetricsRecorder | None, describe: Describe | None, method: Method) -> Any:
    """Requests arrive as bytes, so that none is parsed for a caller without a key."""

    async def unary(caller: Caller, request: Any, context: Any) -> Message:
        with small_call():
            response = await dispatch.call(service, caller, method, request)
        if metrics:
            metrics.answered(method.name, caller, request, response)
        if describe:
            describe(method.name, response)
        return response

    async def streaming(caller: Caller, request: Any, context: Any) -> None:
        async with aclosing(dispatch.stream(service, caller, method, request)) as responses:
            async for response in responses:
                await context.write(response)

    answer: Callable[..., Awaitable[Message | None]] = streaming if method.server_streaming else unary
    limits = service.settings.limits

    async def handle(data: Any, context: Any) -> Message | None:
        started, caller, crash = perf_counter(), None, None
        result: str = Reason.CANCELLED
        try:
            caller = await authenticate(service, _bearer(context))
            request = (
                _parsed_stream(method, data, limits) if method.client_streaming else await _parsed(method, data, limits)
            )
            response = await answer(caller, request, context)
            result = "OK"
            return response
        except HandoffError as error:
            result, status = error.reason, to_status(error)
        except Exception as error:
            result, crash = Reason.INTERNAL, error
            status = to_status(HandoffError(Reason.INTERNAL, "internal error: see the server's log"))
        finally:
            seconds = perf_counter() - started
            _log(method, caller, result, seconds, crash)
            if metrics:
                metrics.ended(method.name, result, seconds)
        context.set_code(status.code)  # for a span, which thus gets no message: one can quote a request
        await context.abort_with_status(status)
        return None

    factory = _FACTORIES[method.client_streaming, method.server_streaming]
    return factory(
        as_generator(handle) if method.server_streaming else handle,
        response_serializer=method.response_class.SerializeToString,
    )


async def _parsed(method: Method, data: bytes, limits: Limits) -> Message:
    try:
        if len(data) > _UNCHECKED_BYTES:
            await anyio.to_thread.run_sync(SizeCheck(method.request_class.DESCRIPTOR, data, limits).advance)
        request = method.request_class.FromString(data)
    except DecodeError:
        raise invalid(f"the request is not a valid {method.request_class.DESCRIPTOR.name}") from None
    check_size(request, len(data), limits)
    return request


async def _parsed_stream(method: Method, pieces: AsyncIterator[bytes], limits: Limits) -> AsyncIterator[Message]:
    async for data in pieces:
        yield await _parsed(method, data, limits)


def _log(method: Method, caller: Caller | None, result: str, seconds: float, crash: Exception | None) -> None:
    level = _LEVELS.get(result, logging.DEBUG)
    if logger.isEnabledFor(level):
        who = {"tenant": caller.tenant, "key_id": caller.key_id} if caller else {}
        fields = {"method": method.name, "result": result, "milliseconds": round(seconds * 1000, 1), **who}
        logger.log(level, "call", extra=fields, exc_info=crash)


def _bearer(context: Any) -> str | None:
    for key, value in context.invocation_metadata() or ():
        if key == "authorization":
            scheme, _, secret = value.partition(" ")
            return secret.strip() if scheme.lower() == "bearer" else ""
    return None
