"""Durable state. The tables are written once, in SQL that both SQLite and PostgreSQL run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing, suppress
from importlib.util import find_spec

import anyio

from handoff_service.core.errors import HandoffError, Reason, missing_extra
from handoff_service.store import bulk
from handoff_service.store.claims import Claims, abandoned
from handoff_service.store.database import Access, Database, Transaction
from handoff_service.store.location import file_of
from handoff_service.store.migrations import migrate, missing_steps
from handoff_service.store.sqlite.driver import open_sqlite
from handoff_service.store.tables import leases
from handoff_service.store.tables.blobs import Blobs
from handoff_service.store.tables.items import Items
from handoff_service.store.tables.keys import Keys
from handoff_service.store.tables.records import Records
from handoff_service.store.tables.threads import ThreadRow, Threads

_CHECK_SECONDS = 8
_CLOSING_SECONDS = 5
_FAULTS = (Reason.STORE_UNAVAILABLE, Reason.STORE_FULL, Reason.STORE_DAMAGED)


class Tx:
    """One transaction, with an attribute for each table that it can read or write."""

    def __init__(self, connection: Transaction) -> None:
        self.connection = connection
        self.claims = Claims(connection)
        self.threads = Threads(connection, self.claims)
        self.items = Items(connection)
        self.blobs = Blobs(connection)
        self.records = Records(connection)
        self.keys = Keys(connection)


class Store:
    """A database and its transactions. A driver's failure leaves as a `HandoffError` with a `STORE_` reason."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._writes_failing = False
        self._undoing: set[asyncio.Task[None]] = set()

    async def check(self) -> None:
        """Fail unless the database answers, is of this release, and has taken a write since it last refused one."""
        with anyio.move_on_after(_CHECK_SECONDS):
            async with self.database.connect(Access.READ) as connection:
                await missing_steps(connection, self.database.schema_words)
            if self._writes_failing:
                async with self.write() as tx:
                    await leases.claim(tx.connection, "check", "check", 0)
                    await leases.release(tx.connection, "check", "check")
            return
        raise HandoffError(Reason.STORE_UNAVAILABLE, f"the database did not answer in {_CHECK_SECONDS} s: retry")

    @asynccontextmanager
    async def read(self, *, snapshot: bool = True) -> AsyncIterator[Tx]:
        """With `snapshot`, every statement sees the same state; without it, a call saves two round trips."""
        async with self.database.connect(Access.SNAPSHOT if snapshot else Access.READ) as connection:
            yield Tx(connection)

    @asynccontextmanager
    async def long_read(self, access: Access) -> AsyncIterator[Tx]:
        """A snapshot from the share of the readers that `SEARCH` or `EXPORT` has."""
        bulk.demote()
        async with self.database.connect(access) as connection:
            yield Tx(connection)

    @asynccontextmanager
    async def write(self, *, deleting: bool = False) -> AsyncIterator[Tx]:
        """All or nothing, and durable once it ends. Call `threads.lock` before changing anything of a thread's.

        A long write calls `claims.pause` between its batches. One that is `deleting` text calls `scrub` afterwards.
        """
        tx = None
        try:
            async with self.database.connect(Access.DELETE if deleting else Access.WRITE) as connection:
                yield (tx := Tx(connection))
        except BaseException as error:
            self._writes_failing |= isinstance(error, HandoffError) and error.reason in _FAULTS
            if tx and tx.claims.name:
                undoing = asyncio.create_task(self._undo_quietly(tx.claims.name))
                self._undoing.add(undoing)
                undoing.add_done_callback(self._undoing.discard)
            raise
        finally:
            if tx:
                tx.claims.close()
        self._writes_failing = False

    async def delete_thread(self, tenant: str, row: ThreadRow) -> None:
        """Remove a thread with all that belongs to it, on a full disk too."""
        was_failing = self._writes_failing
        try:
            async with self.write(deleting=True) as tx:
                if (locked := await tx.threads.lock(tenant, row.thread.thread_id)).key == row.key:
                    await tx.threads.delete(locked)
        except HandoffError as error:
            if error.reason is not Reason.STORE_FULL:
                raise
            was_failing = True
            async with self.write(deleting=True) as tx:
                await tx.claims.delete_at_once(row.key)
        await self.database.reclaim(was_full=was_failing)

    async def undo_abandoned(self, name: str = "") -> None:
        """Remove what dead writers left half done, and what was written under the claims of this name."""
        async with self.read(snapshot=False) as tx:
            if not await abandoned(tx.connection, name):
                return
        # Not through `write`: if this fails, the claims expire and the next call tries again.
        async with self.database.connect(Access.DELETE) as connection:
            with closing(Claims(connection)) as claims:
                await claims.undo_abandoned(name)

    async def scrub(self, seconds: float, *, thorough: bool = True) -> bool:
        """Clear what deletes have left in the database's files. False if readers or a fault put some of that off."""
        with suppress(HandoffError):
            return await self.database.scrub(seconds, thorough=thorough)
        return False

    async def aclose(self) -> None:
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            await asyncio.gather(*self._undoing)

    async def _undo_quietly(self, name: str) -> None:
        with suppress(HandoffError):
            await self.undo_abandoned(name)


@asynccontextmanager
async def open_store(location: str) -> AsyncIterator[Store]:
    """Open a database, creating or migrating it as needed. `location` is a file's path or a PostgreSQL URL."""
    async with _open_database(location) as database:
        await migrate(database)
        async with aclosing(Store(database)) as store:
            yield store


def _open_database(location: str) -> AbstractAsyncContextManager[Database]:
    if path := file_of(location):
        return open_sqlite(path)
    if find_spec("asyncpg") is None:
        raise missing_extra("postgres", "a PostgreSQL database")
    from handoff_service.store.postgres.driver import open_postgres

    return open_postgres(location)
