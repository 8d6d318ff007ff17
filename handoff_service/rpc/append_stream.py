"""`AppendStream`: an `AppendRequest` that is too large for one message, sent in chunks."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
from google.protobuf.message import DecodeError

from handoff_service.core.errors import invalid
from handoff_service.rpc.codec import decode
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.ingest.append import Append, Appended, append
from handoff_service.usecases.threads.export import Chunk
from handoff_service.v1.threads_pb2 import AppendRequest


@dataclass(frozen=True, slots=True)
class _Streamed:
    """The response of `AppendStream`."""

    result: Appended


async def append_stream(service: Service, caller: Caller, chunks: AsyncIterator[Chunk]) -> _Streamed:
    data = bytearray()
    async for piece in chunks:
        service.settings.limits.check("batch_bytes", len(data) + len(piece.chunk), "the batch's size in bytes")
        data += piece.chunk
    try:
        request = await anyio.to_thread.run_sync(lambda: decode(Append, AppendRequest.FromString(bytes(data))))
    except DecodeError:
        raise invalid("the chunks must join to a serialised AppendRequest") from None
    data.clear()
    return _Streamed(await append(service, caller, request))
