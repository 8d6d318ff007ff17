"""Whether a search costs what its own thread or project holds, whatever else the database has."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.scaling.bench import SMALL_THREAD, Bench
from benchmarks.speed import Row, in_turns, timed
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.model import Thread
from handoff_service.store import open_store
from handoff_service.usecases.common.service import DEFAULT_TENANT, now
from handoff_service.usecases.ingest.writer import packed
from handoff_service.v1.read_pb2 import ThreadSearchRequest
from handoff_service.v1.threads_pb2 import ForkThreadRequest

_ROUNDS = 51
_FORKS = 9
_THREADS = 10_000


def measure(bench: Bench) -> Iterator[Row]:
    crowded = bench.shared.stub
    for _ in range(bench.scaled(_FORKS)):  # with the thread itself, a hundred times the history
        crowded.ForkThread(ForkThreadRequest(thread_id=bench.large))
    with bench.serving(bench.new_database()) as (database, _, stub):
        samplers = (partial(_search, it, bench.small_thread(it), "error in the file") for it in (crowded, stub))
        beside, alone = in_turns(_ROUNDS, *samplers)
        yield Row("search of two items beside 100×", beside, "the same alone", alone, 1.5)

        asyncio.run(_fill_project(database, count := bench.scaled(_THREADS)))
        own = bench.small_thread(stub, "many")
        for what, query in (("one thread", "ticket0"), ("every thread", "error"), ("no thread", "zzqxjv qqzzk")):
            project, one = in_turns(_ROUNDS, *(partial(_search, stub, own, query, wide) for wide in (True, False)))
            yield Row(f"search of {count:,} threads for what {what} has", project, "one of them", one, 10)


def _search(stub: Any, thread_id: str, query: str, whole_project: bool = False) -> float:
    request = ThreadSearchRequest(thread_id=thread_id, query=query, whole_project=whole_project)
    return timed(partial(stub.ThreadSearch, request))


async def _fill_project(database: str, count: int) -> None:
    """In one transaction, since a call for each thread would take most of the run."""
    async with open_store(database) as store, store.write() as tx:
        for number in range(count):
            row = await tx.threads.create(DEFAULT_TENANT, Thread(f"t{number}", project="many", last_position=2), now())
            assert row is not None
            texts = enumerate((f"{text} See ticket{number}." for text in SMALL_THREAD), 1)
            items = (Item(Kind.USER_MESSAGE, text, item_id=f"i{number}.{n}", position=n) for n, text in texts)
            await tx.items.put(row.key, [packed(item, Limits())._replace(revision=1) for item in items])
