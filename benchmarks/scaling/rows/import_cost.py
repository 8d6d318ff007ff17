"""An import against the least that it has to do, and how soon one into an unknown thread is refused."""

from collections.abc import Iterator
from functools import partial

import grpc

from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row, in_turns, parse_and_tokenise, repeated, store, timed
from handoff_service.v1.threads_pb2 import ImportLogRequest

_ROUNDS = 3
_CHUNK = 1 << 20


def measure(bench: Bench) -> Iterator[Row]:
    with bench.serving(bench.new_database()) as served:
        for what, data in (("the 1× log", bench.log.read_bytes()), ("its bare messages", repeated(bench.history, 1))):
            works = partial(store, served.stub, data), partial(parse_and_tokenise, data)
            imported, least = in_turns(_ROUNDS, *(partial(timed, work) for work in works))
            yield Row(f"import of {what}", imported, "parsing and tokenising", least, 3)

        def refuse() -> None:
            chunks = (log[start : start + _CHUNK] for start in range(0, len(log), _CHUNK))
            try:
                list(served.stub.ImportLog(ImportLogRequest(thread_id="absent", chunk=chunk) for chunk in chunks))
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.NOT_FOUND:
                    return
            raise RuntimeError("an import into an unknown thread was not refused as NOT_FOUND")

        log = bench.large_log
        yield Row("refusing 10× for an unknown thread", timed(refuse), "importing 1×", imported, 0.1)
