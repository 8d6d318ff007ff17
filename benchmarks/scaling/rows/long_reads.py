"""Small calls beside exports, searches and stream readers that have stopped reading."""

import time
from collections import deque
from collections.abc import Iterator
from functools import partial

import grpc

from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row
from handoff_service.v1.read_pb2 import ThreadSearchRequest
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from handoff_service.v1.threads_pb2 import ExportThreadRequest


def measure(bench: Bench) -> Iterator[Row]:
    stub, export = bench.shared.stub, ExportThreadRequest(thread_id=bench.large)
    yield from bench.beside("four exports of 10×", *[lambda: deque(stub.ExportThread(export), 0)] * 4)
    search = partial(stub.ThreadSearch, ThreadSearchRequest(thread_id=bench.large, query="zzqxjv"))
    yield from bench.beside("eight searches of 10× for a missing word", *[search] * 8)
    with grpc.insecure_channel(bench.shared.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        streams = [HandoffServiceStub(channel).ExportThread(export) for _ in range(4)]
        for stream in streams:
            next(stream)
        yield from bench.beside("four stalled exports", partial(time.sleep, 0.1))
