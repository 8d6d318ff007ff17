"""Small calls beside the import, the fork and the delete of a large thread."""

from collections.abc import Iterator

from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row, store
from handoff_service.v1.threads_pb2 import DeleteThreadRequest, ForkThreadRequest


def measure(bench: Bench) -> Iterator[Row]:
    stub, log, fork_id = bench.shared.stub, bench.large_log, bench.new_id()

    def import_log() -> None:
        bench.large = store(stub, log)  # which saves the later rows an import

    yield from bench.beside("an import of 10×", import_log, once=True)
    fork = ForkThreadRequest(thread_id=bench.large, fork_thread_id=fork_id)
    yield from bench.beside("a fork of 10×", lambda: stub.ForkThread(fork), once=True)
    delete = DeleteThreadRequest(thread_id=fork_id)
    yield from bench.beside("a delete of 10×", lambda: stub.DeleteThread(delete), once=True)
