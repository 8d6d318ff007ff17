"""The limits that a request's bytes show, checked as they arrive. Parsing can take fifty times their room.

A request may be gRPC's usual 4 MiB, and beside that a new turn's attachments.
"""

from collections.abc import Generator
from typing import Any

from google.protobuf.message import DecodeError

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB, Limits
from handoff_service.v1.model_pb2 import Item
from handoff_service.v1.threads_pb2 import AppendRequest

_REQUEST_BYTES = 4 * MIB
_PARTS_IN_A_RECORD = 50
_COMMAS_IN_A_PART = 10
_JSON_BYTES_AT_ONCE = MIB // 4
_LONGEST_VARINT_BITS = 70
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 3: 0, 4: 0, 5: 4}
"""By wire type. The start and the end of a group have no value."""

_ITEM_CONTENT = frozenset({"text", "output", "command", "change", "paths", "data_json", "data", "url"})


def largest_request(limits: Limits) -> int:
    """The most that the transport is to take in one message."""
    return min(_REQUEST_BYTES + limits.item_bytes, 2**31 - 1)


def check_size(request: Any, size: int, limits: Limits) -> None:
    """`size` is that of the message `request` as it arrived."""
    turn = getattr(request, "request", request)  # a report holds the request that it is about
    attached = sum(attachment.ByteSize() for attachment in getattr(turn, "attachments", ()))
    if size - attached > _REQUEST_BYTES:
        message = f"the request is too large ({size:,} > {_REQUEST_BYTES:,} bytes): record it first, in a stream"
        raise HandoffError(Reason.LIMIT_EXCEEDED, message, limit=_REQUEST_BYTES, actual=size)
    limits.check("item_bytes", attached, "the size in bytes of the new turn's attachments")


class SizeCheck:
    """Walks the fields of a serialised message, and refuses it at the first that passes a limit.

    It counts a batch's records, each item's bytes, and the parts that parsing would make an object of: fields at any
    depth, and the arrays and objects of JSON that is sent as a string. `data` may grow between calls of `advance`.
    """

    def __init__(self, descriptor: Any, data: bytes | bytearray, limits: Limits) -> None:
        self._data, self._limits = data, limits
        self._at = self._records = self._item_bytes = 0
        self._parts = 0.0
        self._most_parts = _PARTS_IN_A_RECORD * max(limits.batch_records, Limits().batch_records)
        self._walk = self._message(descriptor, 2**63, in_item=False)

    def advance(self) -> None:
        """Check what has arrived. Raises `DecodeError` for bytes that are no message."""
        next(self._walk, None)

    def _message(self, descriptor: Any, end: int, *, in_item: bool) -> Generator[None, None, None]:
        """As each method here, it yields when it needs more data."""
        while self._at < end:
            number, wire_type = divmod((yield from self._varint()), 8)
            self._add_parts(1)
            if wire_type in _FIXED_BYTES:
                self._at += _FIXED_BYTES[wire_type]
                continue
            if wire_type not in (_VARINT, _LENGTH_DELIMITED):
                raise DecodeError
            length = yield from self._varint()
            if wire_type == _LENGTH_DELIMITED:
                if (after := self._at + length) > end:
                    raise DecodeError
                if number < 2**29 and (field := descriptor.fields_by_number.get(number)):
                    yield from self._field(field, after, in_item=in_item)
                self._at = after

    def _field(self, field: Any, end: int, *, in_item: bool) -> Generator[None, None, None]:
        if inner := field.message_type:
            if field.containing_type is AppendRequest.DESCRIPTOR:
                self._records, self._item_bytes = self._records + 1, 0
                self._limits.check("batch_records", self._records, "the number of records in the batch")
            yield from self._message(inner, end, in_item=in_item or inner is Item.DESCRIPTOR)
        elif in_item:
            if field.name in _ITEM_CONTENT:
                self._item_bytes += end - self._at
            size = end - self._at if field.name == "arguments" else self._item_bytes  # which a command may repeat
            self._limits.check("item_bytes", size, "an item's size in bytes")
        elif field.name.endswith("_json"):
            yield from self._json(end)

    def _json(self, end: int) -> Generator[None, None, None]:
        in_string, escape = False, b""
        while self._at < end:
            while not (piece := self._data[self._at : min(end, self._at + _JSON_BYTES_AT_ONCE)]):
                yield
            self._at += len(piece)
            text = (escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
            escape = b"\\" if text.endswith(b"\\") else b""
            stretches = text.split(b'"')
            bare = b"".join(stretches[in_string::2])
            in_string ^= len(stretches) % 2 == 0
            self._add_parts(bare.count(b"{") + bare.count(b"[") + bare.count(b",") / _COMMAS_IN_A_PART)

    def _varint(self) -> Generator[None, None, int]:
        value = 0
        for shift in range(0, _LONGEST_VARINT_BITS, 7):
            while self._at >= len(self._data):
                yield
            byte = self._data[self._at]
            self._at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise DecodeError

    def _add_parts(self, count: float) -> None:
        self._parts += count
        if self._parts > self._most_parts:
            message = f"the request has over {self._most_parts:,} fields and JSON values"
            raise HandoffError(
                Reason.LIMIT_EXCEEDED,
                f"{message}: send less, or raise limits.batch_records",
                name="batch_records",
                limit=self._most_parts,
                actual=round(self._parts),
            )
