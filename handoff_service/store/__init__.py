"""Durable state. The tables are written once, in SQL that both SQLite and PostgreSQL run."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.util import find_spec

import anyio

from handoff_service.core.errors import HandoffError, Reason, missing_extra
from handoff_service.store import leases
from handoff_service.store.blobs import Blobs
from handoff_service.store.database import Access, Connection, Database
from handoff_service.store.items import Items
from handoff_service.store.keys import Keys
from handoff_service.store.location import file_of
from handoff_service.store.migrations import migrate, missing_steps
from handoff_service.store.records import Records
from handoff_service.store.sqlite import open_sqlite
from handoff_service.store.threads import Threads

_CHECK_SECONDS = 8


class Tx:
    """The tables, on one connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.threads = Threads(connection)
        self.items = Items(connection)
        self.blobs = Blobs(connection)
        self.records = Records(connection)
        self.keys = Keys(connection)


class Store:
    """A driver's failure leaves here as a `HandoffError` whose reason starts with `STORE_`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._writes_failing = False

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
    async def write(self) -> AsyncIterator[Tx]:
        """All or nothing, and durable once it ends. Call `threads.lock` before changing anything of a thread's."""
        try:
            async with self.database.connect(Access.WRITE) as connection:
                yield Tx(connection)
        except HandoffError as error:
            self._writes_failing |= error.reason.startswith("STORE_")
            raise
        self._writes_failing = False


@asynccontextmanager
async def open_store(location: str) -> AsyncIterator[Store]:
    """Open a database, creating or migrating it as needed. `location` is a file's path or a PostgreSQL URL."""
    async with _open_database(location) as database:
        await migrate(database)
        yield Store(database)


def _open_database(location: str) -> AbstractAsyncContextManager[Database]:
    if path := file_of(location):
        return open_sqlite(path)
    if find_spec("asyncpg") is None:
        raise missing_extra("postgres", "a PostgreSQL database")
    from handoff_service.store.postgres import open_postgres

    return open_postgres(location)
