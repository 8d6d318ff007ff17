"""How soon a request past a limit is refused, and how much memory a large one takes. It needs Linux."""

import json
import random
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc

from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row
from handoff_service.v1.model_pb2 import ITEM_KIND_COMMAND, Item
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from handoff_service.v1.threads_pb2 import AppendRequest, AppendStreamRequest
from tests.support.service import server_process

_CHUNK = 1 << 20
_ITEM_BYTES = 34_000_000
_LEAST_ITEM_BYTES = 10_000_000
_MOST_GROWTH = 8


def measure(bench: Bench) -> Iterator[object]:
    stub = bench.shared.stub
    thread_id = bench.small_thread(stub)
    head, empty_item = AppendRequest(thread_id=thread_id).SerializeToString(), b"\x3a\x00"
    unary = AppendRequest.FromString(head + empty_item * 600_000)
    yield _refusal("600,000 empty items", lambda: stub.Append(unary))
    yield _refusal("5,000,000 empty items by stream", lambda: _stream(stub, head + empty_item * 5_000_000))
    for count in (100_000, 3_000_000):
        messages = json.dumps([{"role": "user", "content": "x"}] * count)
        data = AppendRequest(thread_id=thread_id, messages_json=messages).SerializeToString()
        yield _refusal(f"{count:,} messages as JSON", lambda data=data: _stream(stub, data))  # type: ignore[misc]
    data = head + _output("x" * 100_000_000)
    yield _refusal("an item of 100 MB", lambda: _stream(stub, data))

    size = max(bench.scaled(_ITEM_BYTES), _LEAST_ITEM_BYTES)
    real = json.dumps(bench.history).encode()
    texts = {
        "a log's text": (real * (size // len(real) + 1))[:size].decode(),
        "words that all differ": random.Random(1).randbytes(size * 4 // 9).hex(" ", 4),
    }
    texts["a log's text with an emoji"] = texts["a log's text"] + "\N{ROCKET}"
    for kind, text in texts.items():
        grown = _memory_to_store(bench, _output(text)) / size
        cells = f"{grown * size / 1e6:,.0f} MB | the item | {size / 1e6:,.0f} MB | {grown:.2f}"
        yield f"| peak memory above idle, {kind} | {cells} | {_MOST_GROWTH}{', missed' * (grown > _MOST_GROWTH)} |"


def _refusal(what: str, call: Callable[[], object]) -> Row:
    start = time.perf_counter()
    try:
        call()
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return Row(f"sending and refusing {what}", time.perf_counter() - start, "a second", 1, 1)
        raise
    raise AssertionError(f"the server took {what}")


def _memory_to_store(bench: Bench, items: bytes) -> int:
    """On a server of its own, since a process keeps memory that it has used."""
    with server_process(bench.new_database()) as server, grpc.insecure_channel(server.address) as channel:
        stub, process = HandoffServiceStub(channel), Path(f"/proc/{server.pid}")

        def peak() -> int:
            return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0])

        head = AppendRequest(thread_id=bench.small_thread(stub), request_id="large").SerializeToString()
        (process / "clear_refs").write_text("5")  # resets the peak
        idle = peak()
        _stream(stub, head + items)
        return peak() - idle


def _output(text: str) -> bytes:
    return AppendRequest(items=[Item(kind=ITEM_KIND_COMMAND, command="cat log", output=text)]).SerializeToString()


def _stream(stub: Any, data: bytes) -> None:
    stub.AppendStream(AppendStreamRequest(chunk=data[at : at + _CHUNK]) for at in range(0, len(data), _CHUNK))
