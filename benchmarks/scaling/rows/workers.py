"""Prepares by eight clients, on one worker and on two. The clients run on the same cores."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import grpc

from benchmarks.recall.strategies import MODEL
from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row, in_turns, repeated, store
from handoff_service.v1.handoff_pb2 import PrepareHandoffRequest, Target
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub

_CLIENTS = 8
_PREPARES = 200
_ROUNDS = 5
_LEAST_GAIN = 1.7


def measure(bench: Bench) -> Iterator[Row]:
    database = bench.new_database()
    with bench.serving(database) as one, bench.serving(database, "--workers", "2") as two:
        threads = [store(one.stub, repeated(bench.history, 1)) for _ in range(2)]
        samplers = [partial(_per_prepare, it.address, threads, bench.scaled(_PREPARES)) for it in (one, two)]
        alone, together = in_turns(_ROUNDS, *samplers)
    yield Row("a prepare under load, two workers", together, "one worker", alone, round(1 / _LEAST_GAIN, 3))


def _per_prepare(address: str, threads: list[str], prepares: int) -> float:
    """The clients take their calls from one pool, each on a connection of its own."""
    target = Target(model=MODEL, format="openai-chat")
    requests = [PrepareHandoffRequest(thread_id=it, target=target, user_text="Fix the failing test.") for it in threads]
    left = iter(range(prepares))

    def client(stub: HandoffServiceStub) -> None:
        for number in left:
            stub.PrepareHandoff(requests[number % len(requests)])

    with ExitStack() as stack, ThreadPoolExecutor(_CLIENTS) as pool:
        channels = (grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) for _ in range(_CLIENTS))
        stubs = [HandoffServiceStub(stack.enter_context(channel)) for channel in channels]
        for stub in stubs:  # which fills each worker's cache
            list(map(stub.PrepareHandoff, requests))
        start = time.perf_counter()
        list(pool.map(client, stubs))
        return (time.perf_counter() - start) / prepares
