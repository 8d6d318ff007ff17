"""Many clients of mixed calls, on one server with SQLite and on two with PostgreSQL: `python -m benchmarks.load`.

Each client has a key and calls without a pause, on a server drawn anew for each call. It carries a thread for a number
of turns, deletes it and starts another. Exits with 1 if a call fails or a read differs from what was written,
and then prints each failure, and the faults in the servers' logs with their stacks.
"""

import argparse
import asyncio
import random
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

import psutil

from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import MIB
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.rpc.dispatch import METHODS
from handoff_service.usecases.common.access import create_key
from handoff_service.usecases.common.service import Scope, open_service
from tests.support.postgres import postgres_server
from tests.support.service import server_process

MIX = {"Append": 30, "ThreadRead": 40, "ThreadSearch": 10, "PrepareHandoff": 10, "PrepareContext": 10}
SERVERS = {"SQLite": 1, "PostgreSQL": 2}
_MOST_TURNS = 40
_MEMORY_SAMPLES = 6
# The caches are small enough to fill early, so that memory which goes on growing is a leak.
_SETTINGS = {"HANDOFF_REQUIRE_KEYS": "true", "HANDOFF_CACHE_BYTES": str(4 * MIB)}
_RACING = (sys.executable, "-c", "import sys; sys.setswitchinterval(1e-6); import handoff_service.__main__")
_TARGET = {"model": "claude-sonnet-4-5", "format": "anthropic"}
_WORDS = [f"{stem}{number}" for stem in ("cart", "price", "retry", "parse", "cache") for number in range(200)]


@dataclass
class Result:
    seconds: float = 0
    latencies: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: Counter[str] = field(default_factory=Counter)
    causes: list[str] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)


class Client:
    def __init__(self, number: int, backends: Sequence[Backend], result: Result) -> None:
        self._random, self._backends, self._result = random.Random(number), backends, result
        self._method = ""
        self._request_ids = (f"{number}-{n}" for n in count())

    async def run(self, end: float) -> None:
        while perf_counter() < end:
            try:
                await self._converse(end)
            except HandoffError as error:
                self._result.errors[error.reason] += 1
                self._result.causes.append(f"{self._method}: {error.message} [{error.reason}]")

    async def _converse(self, end: float) -> None:
        thread_id = (await self._call("CreateThread", request_id=next(self._request_ids))).thread.thread_id
        texts: list[str] = []
        await self._append(thread_id, texts)
        turns = self._random.randint(2, _MOST_TURNS)
        while len(texts) < 3 * turns and perf_counter() < end:
            (method,) = self._random.choices(list(MIX), list(MIX.values()))
            if method == "Append":
                await self._append(thread_id, texts)
            elif method == "ThreadRead":
                index = self._random.randrange(len(texts))
                read = await self._call(method, thread_id=thread_id, item_id=f"#{index + 1}")
                if texts[index] not in read.items[0].text:
                    self._result.errors["wrong text"] += 1
            elif method == "ThreadSearch":
                if not (await self._call(method, thread_id=thread_id, query=texts[-1].split()[0])).items:
                    self._result.errors["no hit"] += 1
            else:
                view = await self._call(method, thread_id=thread_id, target=_TARGET, user_text=self._text(15))
                if texts[-1] not in view.payload:
                    self._result.errors["stale view"] += 1
        await self._call("DeleteThread", thread_id=thread_id)

    async def _append(self, thread_id: str, texts: list[str]) -> None:
        asked, output, answered = self._text(20), self._text(200), self._text(60)
        items = [
            {"kind": "ITEM_KIND_USER_MESSAGE", "text": asked},
            {"kind": "ITEM_KIND_COMMAND", "command": "make test", "output": output},
            {"kind": "ITEM_KIND_ASSISTANT_MESSAGE", "text": answered},
        ]
        await self._call("Append", thread_id=thread_id, request_id=next(self._request_ids), items=items)
        texts += asked, output, answered

    def _text(self, words: int) -> str:
        return " ".join(self._random.choices(_WORDS, k=words))

    async def _call(self, method: str, **fields: object) -> Any:
        self._method = method
        request, start = METHODS[method].request_class(**fields), perf_counter()
        response = await self._random.choice(self._backends).call(method, request)
        self._result.latencies[method].append(perf_counter() - start)
        return response


async def run_load(database: str, servers: int, clients: int, seconds: float, *, racing: bool = False) -> Result:
    """With `racing`, the servers' threads are switched as often as can be."""
    async with open_service(Settings(db=database)) as service:
        secrets = [(await create_key(service, f"tenant-{n % 8}", list(Scope)))[1] for n in range(clients)]
    result = Result()
    async with AsyncExitStack() as stack:
        start_server = partial(server_process, database, env=_SETTINGS, **{"program": _RACING} if racing else {})
        processes = [stack.enter_context(start_server()) for _ in range(servers)]
        crowd = []
        for number, secret in enumerate(secrets):
            connections = (open_backend(Settings(server=process.address, api_key=secret)) for process in processes)
            crowd.append(Client(number, [await stack.enter_async_context(each) for each in connections], result))
        start = perf_counter()
        async with asyncio.TaskGroup() as tasks:
            for client in crowd:
                tasks.create_task(client.run(start + seconds))
            for _ in range(_MEMORY_SAMPLES):
                await asyncio.sleep(seconds / _MEMORY_SAMPLES)
                result.megabytes.append(max(psutil.Process(each.pid).memory_info().rss for each in processes) / 1e6)
        result.seconds = perf_counter() - start
        faults = [line for process in processes for line in process.log().splitlines() if '"level": "error"' in line]
        result.causes += faults
        result.errors.update("logged" for _ in faults)
    return result


def row(store: str, result: Result) -> str:
    times = [time for of_method in result.latencies.values() for time in of_method]
    cells = (
        f"{store}, {SERVERS[store]}",
        f"{len(times) / result.seconds:,.0f}",
        _percentile(times, 0.5),
        _percentile(times, 0.99),
        _percentile(result.latencies["ThreadRead"], 0.99),
        ", ".join(f"{number} {reason}" for reason, number in result.errors.items()) or "0",
        " ".join(f"{megabytes:.0f}" for megabytes in result.megabytes),
    )
    return f"| {' | '.join(cells)} |"


def _percentile(times: Sequence[float], share: float) -> str:
    return f"{1000 * sorted(times)[int(share * len(times))]:,.0f} ms" if times else "none"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--store", choices=list(SERVERS), help="only this one")
    parser.add_argument("--racing", action="store_true", help="switch the servers' threads very often, to find races")
    arguments = parser.parse_args()
    memory = f"MB of the largest server, every {arguments.seconds / _MEMORY_SAMPLES:.3g} s"
    print(f"| Store, servers | Calls/s | p50 | p99 | p99 of reads | Errors | {memory} |\n{'|---' * 7}|", flush=True)
    errors = 0
    for store in [arguments.store] if arguments.store else SERVERS:
        with ExitStack() as stack:
            if store == "SQLite":
                database = f"{stack.enter_context(tempfile.TemporaryDirectory())}/load.db"
            else:
                database = stack.enter_context(postgres_server()).url()
            result = asyncio.run(
                run_load(database, SERVERS[store], arguments.clients, arguments.seconds, racing=arguments.racing)
            )
        print(row(store, result), flush=True)
        print(*result.causes, sep="\n", end="\n" * bool(result.causes), file=sys.stderr)
        errors += result.errors.total()
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
