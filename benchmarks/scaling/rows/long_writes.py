"""Small calls beside the import, the fork and the delete of a large thread."""

from collections.abc import Iterator

from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row, store
from handoff_service.v1.threads_pb2 import DeleteThreadRequest, ForkThreadRequest


def measure(bench: Bench) -> Iterator[Row]:
    stub, log, made = bench.shared.stub, bench.large_log, list[str]()

    def fork() -> None:
        made.append(stub.ForkThread(ForkThreadRequest(thread_id=made[0])).thread.thread_id)

    yield from bench.beside("an import of 10×", lambda: made.append(store(stub, log)), times=1)
    yield from bench.beside("a fork of 10×", fork, times=1)
    yield from bench.beside(
        "a delete of 10×", lambda: stub.DeleteThread(DeleteThreadRequest(thread_id=made.pop())), times=2
    )
