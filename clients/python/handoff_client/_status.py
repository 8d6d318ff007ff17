"""Turning a gRPC status into an error."""

from typing import Any

from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from handoff_client import errors

_CLASSES: dict[StatusCode, type[errors.HandoffError]] = {
    StatusCode.INVALID_ARGUMENT: errors.InvalidRequestError,
    StatusCode.NOT_FOUND: errors.NotFoundError,
    StatusCode.FAILED_PRECONDITION: errors.StateError,
    StatusCode.ALREADY_EXISTS: errors.StateError,
    StatusCode.ABORTED: errors.StateError,
    StatusCode.UNAUTHENTICATED: errors.AccessError,
    StatusCode.PERMISSION_DENIED: errors.AccessError,
    StatusCode.RESOURCE_EXHAUSTED: errors.LimitError,
    StatusCode.UNAVAILABLE: errors.UnavailableError,
    StatusCode.DEADLINE_EXCEEDED: errors.DeadlineError,
}


def error_of(failure: Any) -> errors.HandoffError:
    """`failure` is a sync or an async `grpc.RpcError`. One that gRPC itself made has its code's name as the reason."""
    code, message = failure.code(), failure.details() or ""
    kind = _CLASSES.get(code, errors.HandoffError)
    packed = dict(tuple(failure.trailing_metadata() or ())).get("grpc-status-details-bin", b"")
    info = error_details_pb2.ErrorInfo()
    if any(detail.Unpack(info) for detail in status_pb2.Status.FromString(packed).details):
        return kind(info.reason, message, info.metadata)
    if code is StatusCode.UNAVAILABLE:
        return kind("SERVER_UNAVAILABLE", f"check the address and `tls`, and that the server runs ({message})")
    if code is StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        return kind(
            "LIMIT_EXCEEDED", f"the request is too large for one call: send less, or record it first ({message})"
        )
    return kind(code.name, message)


def invalid(message: str) -> errors.HandoffError:
    return errors.InvalidRequestError("INVALID_ARGUMENT", message)
