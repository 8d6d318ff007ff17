"""Routes for storing threads, handing them off and reading them back."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
from google.protobuf.message import DecodeError

from handoff_service.core.errors import invalid
from handoff_service.rpc.codec import decode
from handoff_service.rpc.route import Route
from handoff_service.usecases.common.classify import classify
from handoff_service.usecases.common.service import Caller, Scope, Service
from handoff_service.usecases.handoff.deliver import record_delivery
from handoff_service.usecases.handoff.prepare import prepare_handoff
from handoff_service.usecases.ingest.append import Append, Appended, append
from handoff_service.usecases.ingest.import_log import import_log
from handoff_service.usecases.read.thread_read import thread_read
from handoff_service.usecases.threads import branches
from handoff_service.usecases.threads import manage as threads
from handoff_service.usecases.threads.export import Chunk, export_thread
from handoff_service.v1.threads_pb2 import AppendRequest


@dataclass(frozen=True, slots=True)
class _Streamed:
    result: Appended


async def _append_stream(service: Service, caller: Caller, chunks: AsyncIterator[Chunk]) -> _Streamed:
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


ROUTES = {
    "CreateThread": Route(threads.create_thread, Scope.WRITE),
    "GetThread": Route(threads.get_thread, Scope.READ),
    "ListThreads": Route(threads.list_threads, Scope.READ),
    "DeleteThread": Route(threads.delete_thread, Scope.DELETE),
    "Append": Route(append, Scope.WRITE),
    "AppendStream": Route(_append_stream, Scope.WRITE),
    "ListItems": Route(threads.list_items, Scope.READ),
    "ForkThread": Route(branches.fork_thread, Scope.WRITE),
    "MergeBack": Route(branches.merge_back, Scope.WRITE),
    "RollBack": Route(branches.roll_back, Scope.WRITE),
    "ImportLog": Route(import_log, Scope.WRITE),
    "ExportThread": Route(export_thread, Scope.READ),
    "PrepareHandoff": Route(prepare_handoff, Scope.WRITE),
    "RecordDelivery": Route(record_delivery, Scope.WRITE),
    "ClassifyError": Route(classify, Scope.READ),
    "ThreadRead": Route(thread_read, Scope.READ, open_to_tokens=True),
}
