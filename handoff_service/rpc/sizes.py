"""How large a request may be: gRPC's usual 4 MiB, and beside that a new turn's attachments."""

from typing import Any

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB, Limits

_REQUEST_BYTES = 4 * MIB


def largest_request(limits: Limits) -> int:
    """The most that the transport is to take in one message."""
    return min(_REQUEST_BYTES + limits.item_bytes, 2**31 - 1)


def check_size(request: Any, size: int, limits: Limits) -> None:
    """`size` is that of the message `request` as it arrived."""
    turn = getattr(request, "request", request)  # a report holds the request that it is about
    attached = sum(attachment.ByteSize() for attachment in getattr(turn, "attachments", ()))
    if size - attached > _REQUEST_BYTES:
        message = f"the request is over the limit ({size:,} > {_REQUEST_BYTES:,} bytes): record it first, in a stream"
        raise HandoffError(Reason.LIMIT_EXCEEDED, message, limit=_REQUEST_BYTES, actual=size)
    limits.check("item_bytes", attached, "the size in bytes of the new turn's attachments")
