"""The SQLite driver: one writer and a few readers on a file in WAL mode.

SQLite up to 3.51.2 can corrupt a file when one connection checkpoints at the instant that another commits (the
"WAL-reset bug" of sqlite.org/wal.html), and its own locks allow that. So every commit and checkpoint, in every process,
happens under a lock on a file beside the database.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, aclosing, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiosqlite
import anyio

from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import MIB
from handoff_service.store.database import Access, Database, Row, Transaction, batches
from handoff_service.store.pool import READERS, Pool
from handoff_service.store.sqlite import file, index
from handoff_service.store.sqlite.file import BUSY_SECONDS, LIST_TABLES, is_busy, translated
from handoff_service.store.sqlite.lock_file import LockFile, spend_reserve
from handoff_service.store.sqlite.residue import Pages

_POLL_SECONDS = 0.02
_SCANNED_AT_ONCE_BYTES = 256 * MIB
_WIPED_PAGES = 256
_KEPT_TURN_SHARE, _LONGEST_TURN_SECONDS = 0.2, 0.1
_OPENING_BYTES = 64 * 1024
"""Even to read a database, SQLite makes a small file beside it."""

_SCHEMA_WORDS = {
    "serial_key": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "blob": "BLOB",
    "find_in_body": "instr(body, ?)",
    "create_text_index": index.CREATE,
    "add_markers": ";".join(index.ADD_MARKERS),
    "tune_planner": "SELECT 1",
    "list_tables": LIST_TABLES,
    "lock_schema": "SELECT 1",  # a write transaction already excludes every other writer
}
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",
    f"journal_size_limit = {16 * MIB}",
    "wal_autocheckpoint = 200",  # in pages, and few, since other writes wait for a checkpoint
    "busy_timeout = 3",  # longer waits are in `begin`, where a cancel can reach them
)


class _Reader:
    """A SQLite connection that only reads, as the pool's `Driver`."""

    now_ms = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
    shared_lock = exclusive_lock = ""  # there is one writer

    def __init__(self, path: Path) -> None:
        self.text_index = index.SqliteTextIndex(self)
        self._path = path
        self._raw: Any = None
        self._unfinished = False

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        rows: Sequence[Row] = await self._run(self._raw.execute_fetchall(sql, args))
        return rows

    async def execute(self, sql: str, *args: object) -> None:
        await self.fetch(sql, *args)

    async def execute_many(self, sql: str, rows: Iterable[Row]) -> None:
        await self._run(self._raw.executemany(sql, rows))

    async def begin(self, access: Access) -> None:
        if self._raw is None:
            await self._open()
        if access is not Access.READ:
            await self.execute("BEGIN")

    async def commit(self, access: Access) -> None:
        if access is not Access.READ:
            await self.execute("COMMIT")

    async def abandon(self) -> None:
        if self._raw is None:
            return
        if self._unfinished:
            queue_empty = asyncio.ensure_future(self._raw.cursor())
            while not queue_empty.done():  # a statement that had not begun would miss a single interrupt
                await self._raw.interrupt()
                await asyncio.wait([queue_empty], timeout=_POLL_SECONDS)
        elif self._raw.in_transaction:
            with suppress(HandoffError):
                await self.execute("ROLLBACK")
        # While FTS5 has a handle open an interrupt stays in force, and fails even a ROLLBACK. Closing rolls back too.
        if self._unfinished or self._raw.in_transaction:
            await self.close()

    async def close(self) -> None:
        raw, self._raw, self._unfinished = self._raw, None, False
        if raw is not None:
            await raw.close()

    async def _open(self) -> None:
        with translated(self._path):
            uri = file.uri_of(self._path)
            self._raw = await aiosqlite.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)

    async def _run(self, statement: Awaitable[Any]) -> Any:
        with translated(self._path):
            try:
                return await statement
            except asyncio.CancelledError:
                self._unfinished = True
                raise


class _Writer(_Reader):
    """The one SQLite connection that writes, as the pool's `Driver`.

    The file's `user_version` counts the deletes that have not been scrubbed.
    """

    def __init__(self, path: Path, lock: LockFile) -> None:
        super().__init__(path)
        self._lock = lock
        self._configured = False
        self._blocked_since = self._blocked_until = 0.0

    async def begin(self, access: Access) -> None:
        while True:
            await self._lock.acquire()
            if access is Access.WRITE:
                self._lock.refill()
            else:
                self._lock.spend()
            try:
                await self._configure()
                if self._lock.disk_is_low:  # so that this write starts the log anew, and needs no more room for it
                    with suppress(HandoffError):
                        await self.execute("PRAGMA wal_checkpoint(PASSIVE)")
                if access is not Access.CHECKPOINT:
                    await self.execute("BEGIN IMMEDIATE")
                self._blocked_until = 0.0
                return
            except HandoffError as error:
                if not is_busy(error.__cause__) or self._blocked_for() > BUSY_SECONDS:
                    raise
            self._lock.release()
            await asyncio.sleep(_POLL_SECONDS)

    async def commit(self, access: Access) -> None:
        if access is Access.DELETE:
            ((deletes,),) = await self.fetch("PRAGMA user_version")
            await self.execute(f"PRAGMA user_version = {deletes % 2**30 + 1}")
        if access is not Access.CHECKPOINT:
            await self.execute("COMMIT")
        self._lock.release()

    async def abandon(self) -> None:
        try:
            await super().abandon()
        finally:
            self._lock.release()

    async def _configure(self) -> None:
        if self._raw is None:
            self._configured = False
            await self._open()
        if not self._configured:
            for pragma in _WRITER_PRAGMAS:
                await self.execute(f"PRAGMA {pragma}")
            self._configured = True

    def _blocked_for(self) -> float:
        """Counted across writes, so that those queued behind a locked file do not each wait in turn."""
        now = time.monotonic()
        if now > self._blocked_until:
            self._blocked_since = now
        self._blocked_until = now + BUSY_SECONDS
        return now - self._blocked_since


class _ReadOnly(Pool):
    """An open SQLite database whose file cannot be written."""

    wipes_files = True

    def __init__(self, path: Path) -> None:
        super().__init__(_SCHEMA_WORDS, [], [_Reader(path) for _ in range(READERS)])
        self._path = path

    def connect(self, access: Access) -> AbstractAsyncContextManager[Transaction]:  # type: ignore[override]
        if access.writes:
            raise file.read_only(self._path.name)
        return super().connect(access)

    async def scrub(self, seconds: float, *, thorough: bool) -> bool:
        return True

    async def reclaim(self, *, was_full: bool) -> None:
        pass


class _Writable(Pool):
    """An open SQLite database that can be written.

    Deleted text is zeroed at once, but stays in the write-ahead log and in `residue` until a scrub.
    """

    wipes_files = True

    def __init__(self, path: Path, lock: LockFile, pages: Pages) -> None:
        super().__init__(_SCHEMA_WORDS, [_Writer(path, lock)], [_Reader(path) for _ in range(READERS)])
        self._path, self._lock, self._pages = path, lock, pages
        self._scrubbing = asyncio.Lock()
        self._last_scrub = (0.0, False)
        """When it began, and whether it left nothing to do."""

    async def scrub(self, seconds: float, *, thorough: bool) -> bool:
        """The deletes that arrive during one scrub share the next, or they would queue without end on a busy server."""
        asked = time.monotonic()
        async with self._scrubbing:
            began, is_clean = self._last_scrub
            may_give_up = not thorough and (time.monotonic() > asked + seconds or self._is_large())
            if began <= asked or not (is_clean or may_give_up):
                began = time.monotonic()
                is_clean = await self._scrub(asked + seconds, seconds, thorough)
                self._last_scrub = began, is_clean
            return is_clean

    async def reclaim(self, *, was_full: bool) -> None:
        """A delete frees its rows' pages at once, but only marks its terms in the index."""
        merging = was_full or self._lock.disk_is_low
        with suppress(HandoffError):
            while merging:
                async with self.connect(Access.DELETE) as connection:
                    merging = await index.merge_some(connection)

    async def _scrub(self, deadline: float, seconds: float, thorough: bool) -> bool:
        async with self.connect(Access.READ) as connection:
            ((deletes,),) = await connection.fetch("PRAGMA user_version")
        if not deletes:
            return True
        if not await self._empty_log(deadline):
            return False
        with translated(self._path):
            if not thorough and self._is_large():
                return False
            for offsets in batches(await self._pages.with_residue(), _WIPED_PAGES):
                if not await self._empty_log(time.monotonic() + seconds, partial(self._pages.wipe, offsets)):
                    return False
            await anyio.to_thread.run_sync(self._pages.sync)
        async with self.connect(Access.WRITE) as connection:
            if (await connection.fetch("PRAGMA user_version"))[0][0] == deletes:
                await connection.execute("PRAGMA user_version = 0")
        return True

    def _is_large(self) -> bool:
        with translated(self._path):
            return self._path.stat().st_size > _SCANNED_AT_ONCE_BYTES

    async def _empty_log(self, deadline: float, then: Callable[[], None] = lambda: None) -> bool:
        """False if a reader still needs the log at the deadline. `then` runs before anyone can write again."""
        with ExitStack() as waiting:
            while True:
                async with self.connect(Access.CHECKPOINT) as connection:
                    if await _truncate_log(connection):
                        # Other connections drop their cached pages when they see that the log was started anew.
                        await connection.execute("PRAGMA shrink_memory")
                        then()  # on the event loop: a thread could outlive a cancel, and so the lock
                        return True
                if time.monotonic() > deadline:
                    return False
                waiting.enter_context(self.without_new_long_reads())
                await asyncio.sleep(_POLL_SECONDS)


async def _truncate_log(connection: Transaction) -> bool:
    """A turn that was long waited for is kept a little, so that short reads can end. False if one still goes on."""
    deadline = time.monotonic() + min(connection.waited * _KEPT_TURN_SHARE, _LONGEST_TURN_SECONDS)
    while (await connection.fetch("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
        if time.monotonic() > deadline:
            return False
    return True


@asynccontextmanager
async def open_sqlite(path: Path) -> AsyncIterator[Database]:
    spend_reserve(path, below=_OPENING_BYTES)
    await anyio.to_thread.run_sync(file.make_ready, path)
    with ExitStack() as files:
        if file.is_read_only(path):
            pool: _ReadOnly | _Writable = _ReadOnly(path)
        else:
            lock = files.enter_context(closing(LockFile(path)))
            pool = _Writable(path, lock, files.enter_context(closing(Pages(path))))
        async with aclosing(pool):
            yield pool
