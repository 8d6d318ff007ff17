"""Operations on a thread's content that take more than one plain RPC."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import ParamSpec

from handoff_client._binding import Call
from handoff_client._providers import to_json
from handoff_client._status import invalid
from handoff_client._wire import CHUNK_BYTES, Wire, build, identified
from handoff_client.v1 import read_pb2, threads_pb2
from handoff_client.v1.model_pb2 import ProviderThread
from handoff_client.v1.threads_pb2 import AppendRequest, AppendResponse, ImportLogRequest, ImportLogResponse

P = ParamSpec("P")

_LARGEST_PLAIN_APPEND = 3 << 20
_LONGEST_SLICE = 50_000


def appending(request: Callable[P, AppendRequest]) -> Call[P, AppendResponse]:
    async def operation(wire: Wire, /, *args: P.args, **fields: P.kwargs) -> AppendResponse:
        """Store a batch, whole or not at all. A large one is streamed."""
        return await append(wire, request(*args, **fields))

    return Call(operation)


async def record(
    wire: Wire,
    thread_id: str,
    *,
    messages: Sequence[object] = (),
    response: object = None,
    provider_thread_id: str = "",
    native_id: str = "",
    run_id: str = "",
    request_id: str = "",
) -> AppendResponse:
    """Store messages in any provider's shape, and then an SDK's response with its usage.

    `provider_thread_id` names the native thread that holds them already, and so is never handed them.
    The usage counts once that thread has a `native_id`.
    """
    if native_id and not provider_thread_id:
        raise invalid("native_id needs provider_thread_id")
    named = [ProviderThread(provider_thread_id=provider_thread_id, native_id=native_id)] if native_id else []
    request = AppendRequest(
        thread_id=thread_id,
        request_id=request_id,
        run_id=run_id,
        provider_thread_id=provider_thread_id,
        provider_threads=named,
        messages_json=to_json(messages) if messages else "",
        response_json="" if response is None else to_json(response),
    )
    return await append(wire, request)


async def append(wire: Wire, request: AppendRequest) -> AppendResponse:
    if request.ByteSize() <= _LARGEST_PLAIN_APPEND:
        return await wire.call(request, AppendResponse)
    data = identified(request).SerializeToString()

    def pieces() -> Iterator[threads_pb2.AppendStreamRequest]:
        return (threads_pb2.AppendStreamRequest(chunk=chunk) for chunk in _chunks(data))

    (answer,) = [message async for message in wire.stream(pieces, threads_pb2.AppendStreamResponse)]
    return answer.result


async def read_item(wire: Wire, thread_id: str, item_id: str) -> str:
    """The whole text of an item, named by its id or by a reference such as "#42"."""
    request = build(read_pb2.ThreadReadRequest, thread_id=thread_id, item_id=item_id, max_chars_per_item=_LONGEST_SLICE)
    if not item_id:
        raise invalid('give item_id: an id, or a reference such as "#42"')
    slices = []
    while True:
        (piece,) = (await wire.call(request, read_pb2.ThreadReadResponse)).items
        slices.append(piece.text)
        if not piece.HasField("next_text_offset"):
            return "".join(slices)
        request.text_offset = piece.next_text_offset


async def import_log(
    wire: Wire,
    source: str | os.PathLike[str] | bytes,
    *,
    thread_id: str = "",
    project: str = "",
    title: str = "",
    on_progress: Callable[[float], object] | None = None,
) -> ImportLogResponse:
    """Store an agent log, a request body, a message list or an export, given its path or its bytes."""
    content = source if isinstance(source, bytes) else _regular(source)
    if isinstance(content, Path):
        content.open("rb").close()  # gRPC would hide the cause of a failure inside the stream

    head = build(ImportLogRequest, thread_id=thread_id, project=project, title=title)

    def pieces() -> Iterator[ImportLogRequest]:
        yield head
        yield from (ImportLogRequest(chunk=chunk) for chunk in _chunks(content))

    result = ImportLogResponse()
    async with aclosing(wire.stream(pieces, ImportLogResponse)) as reports:
        async for result in reports:
            if on_progress:
                on_progress(result.progress)
    return result


async def export_thread(wire: Wire, thread_id: str, path: str | os.PathLike[str]) -> None:
    """Write Markdown if `path` ends in ".md", else JSON that `import_log` restores. A failure writes nothing."""
    markdown, destination = Path(path).suffix.lower() == ".md", _regular(path)
    format = threads_pb2.EXPORT_FORMAT_MARKDOWN if markdown else threads_pb2.EXPORT_FORMAT_JSON
    request = threads_pb2.ExportThreadRequest(thread_id=thread_id, format=format)
    handle, draft = tempfile.mkstemp(dir=destination.parent, prefix=".handoff-")
    try:
        with open(handle, "wb") as file:
            async with aclosing(wire.stream(request, threads_pb2.ExportThreadResponse)) as pieces:
                async for piece in pieces:
                    file.write(piece.chunk)
        os.replace(draft, destination)
    finally:
        Path(draft).unlink(missing_ok=True)


def _regular(name: str | os.PathLike[str]) -> Path:
    """A pipe cannot be read again for a retry, and a device must not be replaced."""
    path = Path(name)
    if path.exists() and not path.is_file():
        raise invalid(f"{path} is not a regular file: give the path of one")
    return path.resolve()


def _chunks(content: bytes | Path) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield from (content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))
        return
    with content.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
