"""Lending connections out, one transaction at a time."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from time import monotonic
from typing import Protocol

import anyio

from handoff_service.store.database import Access, Connection, Row, TextIndex, Transaction

READERS = 8
_SHARES = {Access.EXPORT: 2, Access.SEARCH: 3}
"""The most readers that long reads take, which leaves some to every other call."""


class Driver(Connection, Protocol):
    """One connection to a database, which the pool uses for one transaction after another."""

    async def begin(self, access: Access) -> None: ...

    async def commit(self, access: Access) -> None: ...

    async def abandon(self) -> None:
        """Stop what is running, roll back, and be fit for the next `begin`. Never fails."""

    async def close(self) -> None: ...


class Pool:
    """A `Database`'s connections. Readers and writers are apart, so that waiting writers never hold up a read."""

    def __init__(self, schema_words: Mapping[str, str], writers: Sequence[Driver], readers: Sequence[Driver]) -> None:
        self.schema_words = schema_words
        self._all = [*readers, *writers]
        self._writers, self._readers = _Idle(writers), _Idle(readers)
        self._shares = {access: asyncio.Semaphore(count) for access, count in _SHARES.items()}
        self._long_writes = asyncio.Lock()
        self._long_reads_may_start = asyncio.Event()
        self._long_reads_may_start.set()

    @asynccontextmanager
    async def connect(self, access: Access) -> AsyncIterator[Transaction]:
        async with self._shares.get(access) or nullcontext():
            if access in self._shares:
                await self._long_reads_may_start.wait()
            loan = _Loan(self._writers if access.writes else self._readers, access, self._long_writes)
            try:
                await loan.begin()
                yield loan
                await loan.commit()
            finally:
                loan.abandon()

    @contextmanager
    def without_new_long_reads(self) -> Iterator[None]:
        self._long_reads_may_start.clear()
        try:
            yield
        finally:
            self._long_reads_may_start.set()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*self._writers.recoveries, *self._readers.recoveries)
            for driver in self._all:
                await driver.close()


class _Idle:
    """The connections that are free. The last one in is lent first, so that a quiet service keeps to a warm one."""

    def __init__(self, drivers: Sequence[Driver]) -> None:
        self.recoveries: set[asyncio.Task[None]] = set()
        self._drivers = list(drivers)
        self._free = asyncio.Semaphore(len(drivers))  # which serves its waiters in order

    async def get(self) -> Driver:
        await self._free.acquire()
        return self._drivers.pop()

    def put(self, driver: Driver) -> None:
        self._drivers.append(driver)
        self._free.release()

    def recover(self, driver: Driver) -> None:
        """Roll back in a task of its own, which no second cancel can cut short."""
        recovery = asyncio.create_task(driver.abandon())
        self.recoveries.add(recovery)
        recovery.add_done_callback(self.recoveries.discard)
        recovery.add_done_callback(lambda _: self.put(driver))


class _Loan:
    """A `Transaction` on whichever connection is lent to it."""

    def __init__(self, idle: _Idle, access: Access, long_writes: asyncio.Lock) -> None:
        self._idle, self._access, self._long_writes = idle, access, long_writes
        self._lent = self._has_turn = False
        self.waited = 0.0

    async def begin(self) -> None:
        asked = monotonic()
        self._driver = driver = await self._idle.get()
        self._lent = True
        self.text_index: TextIndex = driver.text_index
        self.now_ms, self.shared_lock, self.exclusive_lock = driver.now_ms, driver.shared_lock, driver.exclusive_lock
        await driver.begin(self._access)
        self.waited = monotonic() - asked

    async def commit(self) -> None:
        await self._driver.commit(self._access)
        self._lent = False
        self._idle.put(self._driver)
        self._end_turn()

    def abandon(self) -> None:
        if self._lent:
            self._idle.recover(self._driver)
        self._end_turn()

    async def restart(self, seconds: float, *, deleting: bool = False) -> None:
        if not self._access.writes:
            return
        await self.commit()
        await asyncio.sleep(seconds)
        # Long writes queue apart, so that a small one waits for one step however many of them there are.
        self._has_turn = await self._long_writes.acquire()
        self._access = Access.DELETE if deleting else self._access
        await self.begin()

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        return await self._driver.fetch(sql, *args)

    async def execute(self, sql: str, *args: object) -> None:
        await self._driver.execute(sql, *args)

    async def execute_many(self, sql: str, rows: Iterable[Row]) -> None:
        await self._driver.execute_many(sql, rows)

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._long_writes.release()
