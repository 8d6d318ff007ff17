"""The one place where a `HandoffError` becomes a gRPC status, and back."""

from datetime import timedelta
from typing import Any

import grpc
from google.protobuf.any_pb2 import Any as AnyMessage
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_status import rpc_status

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.text import one_line, printable

DOMAIN = "handoff"

_DETAILS_KEY = "grpc-status-details-bin"
_REASONS = {
    StatusCode.INVALID_ARGUMENT: (Reason.INVALID_ARGUMENT, Reason.UNREADABLE_LOG, Reason.REQUEST_ID_REUSED),
    StatusCode.RESOURCE_EXHAUSTED: (Reason.LIMIT_EXCEEDED, Reason.RATE_LIMITED, Reason.STORE_FULL, Reason.BREAKER_OPEN),
    StatusCode.NOT_FOUND: tuple(reason for reason in Reason if reason.endswith("_NOT_FOUND")),
    StatusCode.ALREADY_EXISTS: (Reason.THREAD_EXISTS,),
    StatusCode.ABORTED: (Reason.JOB_RUNNING, Reason.SUMMARISER_FAILED),
    StatusCode.CANCELLED: (Reason.CANCELLED,),
    StatusCode.UNAUTHENTICATED: (Reason.UNAUTHENTICATED,),
    StatusCode.PERMISSION_DENIED: (Reason.PERMISSION_DENIED,),
    StatusCode.UNAVAILABLE: (Reason.STORE_UNAVAILABLE, Reason.SERVER_UNAVAILABLE),
    StatusCode.DATA_LOSS: (Reason.STORE_DAMAGED,),
    StatusCode.INTERNAL: (Reason.INTERNAL,),
}
_CODES = {reason: code for code, reasons in _REASONS.items() for reason in reasons}


def code_of(reason: Reason) -> StatusCode:
    """Every other reason says that the request is sound and the state is not ready for it."""
    return _CODES.get(reason, StatusCode.FAILED_PRECONDITION)


def to_status(error: HandoffError) -> grpc.Status:
    """Texts are cut short, because a status travels in a header of at most 8 KiB."""
    metadata = {key: one_line(value, 200) for key, value in error.metadata.items()}
    details = [_packed(error_details_pb2.ErrorInfo(reason=error.reason.value, domain=DOMAIN, metadata=metadata))]
    if seconds := error.metadata.get("retry_after_seconds"):
        details.append(_packed(error_details_pb2.RetryInfo(retry_delay=timedelta(seconds=float(seconds)))))
    message = printable(error.message).encode(errors="replace")[:1000].decode(errors="ignore")
    status: grpc.Status = rpc_status.to_status(
        status_pb2.Status(code=code_of(error.reason).value[0], message=message, details=details)
    )
    return status


def from_rpc_error(error: grpc.RpcError, address: str, advice: str) -> HandoffError:
    """`advice` is for when nothing answers."""
    trailers: Any = error.trailing_metadata() or ()  # pairs in both gRPC clients, whatever their stubs say
    packed = dict(tuple(trailers)).get(_DETAILS_KEY, b"")
    info = error_details_pb2.ErrorInfo()
    if any(detail.Unpack(info) for detail in status_pb2.Status.FromString(packed).details):
        reason = Reason.__members__.get(info.reason, Reason.INTERNAL)
        return HandoffError(reason, error.details() or info.reason, **info.metadata)
    if error.code() in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):  # a server that is stopping gives either
        return HandoffError(Reason.SERVER_UNAVAILABLE, f"cannot reach a server at {address}: {advice}")
    if error.code() is StatusCode.RESOURCE_EXHAUSTED:
        return HandoffError(Reason.LIMIT_EXCEEDED, f"the request is too large for one call: {error.details()}")
    return HandoffError(Reason.INTERNAL, f"the server at {address} answered {error.code().name}: {error.details()}")


def _packed(message: Message) -> AnyMessage:
    packed = AnyMessage()
    packed.Pack(message)
    return packed
