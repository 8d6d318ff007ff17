"""What the rows share: databases, servers, a large thread, and small calls that are timed beside a job."""

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import grpc

from benchmarks.recall.cases import Message
from benchmarks.recall.strategies import MODEL
from benchmarks.speed import LONGER, Row, repeated, store, timed
from handoff_service.v1 import handoff_pb2, model_pb2, read_pb2, threads_pb2
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from tests.support.postgres import Postgres, postgres_server
from tests.support.service import server_process

STORES = ("SQLite", "PostgreSQL")

_ROUNDS = 200
_PAUSE_SECONDS = 0.003
_MOST_SLOWDOWN = 10


class Served(NamedTuple):
    """A running server, and a client of it."""

    database: str
    address: str
    stub: Any


class Bench(ExitStack):
    """One store's run. `history` is the base thread, from the file `log`. All that it starts ends with its block."""

    def __init__(self, store: str, history: list[Message], log: Path, size: float) -> None:
        super().__init__()
        self.store, self.history, self.log = store, history, log
        self._size, self._names = size, count()

    def scaled(self, number: int) -> int:
        return max(1, round(number * self._size))

    def new_database(self) -> str:
        if self.store == "SQLite":
            return f"{self.enter_context(tempfile.TemporaryDirectory())}/scaling.db"
        return self._postgres.new_database()

    @contextmanager
    def serving(self, database: str, *arguments: str) -> Iterator[Served]:
        with server_process(database, *arguments) as server, grpc.insecure_channel(server.address) as channel:
            yield Served(database, server.address, HandoffServiceStub(channel))

    @cached_property
    def shared(self) -> Served:
        """For the rows that need no database of their own."""
        return self.enter_context(self.serving(self.new_database()))

    @cached_property
    def large_log(self) -> bytes:
        return repeated(self.history, LONGER)

    @cached_property
    def large(self) -> str:
        """The id of a thread ten times as long as `history`, on the shared server."""
        return store(self.shared.stub, self.large_log)

    def new_id(self) -> str:
        return f"scaling-{next(self._names)}"

    def small_thread(self, stub: Any, project: str = "") -> str:
        """The id of a new thread of two items."""
        stub.CreateThread(threads_pb2.CreateThreadRequest(thread_id=(thread_id := self.new_id()), project=project))
        stub.Append(threads_pb2.AppendRequest(thread_id=thread_id, items=list(map(_message, SMALL_THREAD))))
        return thread_id

    def beside(self, what: str, *jobs: Callable[[], object], once: bool = False) -> Iterator[Row]:
        """The p99 of each small call while the jobs run, each `once` or else again and again, against idle.

        Idle is the best of a take before and one after, since what an earlier job left to do would flatter the ratio.
        """
        self._small_calls((warm := Event()).is_set, warm, rounds=10)
        before, enough = self._idle(), Event()

        def repeat(job: Callable[[], object]) -> None:
            job()
            while not (once or enough.is_set()):
                job()

        with ThreadPoolExecutor(len(jobs)) as threads:
            running = [threads.submit(repeat, job) for job in jobs]
            try:
                busy = self._small_calls(lambda: all(it.done() for it in running), enough)
            finally:
                enough.set()
        for job in running:
            job.result()
        for name, after in self._idle().items():
            idle = min(before[name], after)
            yield Row(f"p99 of a small {name} beside {what}", busy[name], "idle", idle, _MOST_SLOWDOWN)

    @cached_property
    def _postgres(self) -> Postgres:
        return self.enter_context(postgres_server())

    def _idle(self) -> dict[str, float]:
        return self._small_calls((enough := Event()).is_set, enough)

    @cached_property
    def _calls(self) -> dict[str, Callable[[], object]]:
        stub, target = self.shared.stub, handoff_pb2.Target(model=MODEL, format="openai-chat")
        steady, growing = self.small_thread(stub), self.small_thread(stub)
        prepare = handoff_pb2.PrepareHandoffRequest(thread_id=steady, target=target, user_text="Go on.")
        return {
            "read": partial(stub.ThreadRead, read_pb2.ThreadReadRequest(thread_id=steady, item_id="#1")),
            "append": partial(stub.Append, threads_pb2.AppendRequest(thread_id=growing, items=[_message("More.")])),
            "prepare": partial(stub.PrepareHandoff, prepare),
        }

    def _small_calls(self, is_over: Callable[[], bool], enough: Event, rounds: int = _ROUNDS) -> dict[str, float]:
        """The p99 of each. `enough` is set after that many rounds."""
        samples: dict[str, list[float]] = {name: [] for name in self._calls}
        for done in count(1):
            for name, call in self._calls.items():
                samples[name].append(timed(call))
                time.sleep(_PAUSE_SECONDS)
            if done >= self.scaled(rounds):
                enough.set()
            if is_over():
                break
        return {name: sorted(times)[int(0.99 * len(times))] for name, times in samples.items()}


SMALL_THREAD = ("Fix the error in this file.", "Then run the tests.")


def _message(text: str) -> model_pb2.Item:
    return model_pb2.Item(kind=model_pb2.ITEM_KIND_USER_MESSAGE, text=text)
