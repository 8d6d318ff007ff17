"""`AppendStream`: an `AppendRequest` that is too large for one message, sent in chunks."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
from google.protobuf.message import DecodeError

from handoff_service.core.errors import invalid
from handoff_service.rpc.allocator import return_buffers
from handoff_service.rpc.codec import decode
from handoff_service.rpc.sizes import SizeCheck
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.ingest.append import Append, Appended, append
from handoff_service.usecases.threads.export import Chunk
from handoff_service.v1.threads_pb2 import AppendRequest


@dataclass(frozen=True, slots=True)
class _Streamed:
    """The response of `AppendStream`."""

    result: Appended


async def append_stream(service: Service, caller: Caller, chunks: AsyncIterator[Chunk]) -> _Streamed:
    data, limits = bytearray(), service.settings.limits
    check = SizeCheck(AppendRequest.DESCRIPTOR, data, limits)
    try:
        async for piece in chunks:
            limits.check("batch_bytes", len(data) + len(piece.chunk), "the batch's size in bytes")
            data += piece.chunk
            await anyio.to_thread.run_sync(check.advance)
        request = await anyio.to_thread.run_sync(_decoded, data)
    except DecodeError:
        raise invalid("the chunks must join to a serialised AppendRequest") from None
    return _Streamed(await append(service, caller, request))


def _decoded(data: bytearray) -> Append:
    """Empties `data`, so that no more than two copies are held at once."""
    return_buffers(len(data))
    with memoryview(data) as view:
        message = AppendRequest.FromString(view)  # type: ignore[arg-type]
    data.clear()
    return decode(Append, message)
