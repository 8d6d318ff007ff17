"""The SQLite driver: one writer and a few readers on a file in WAL mode.

SQLite up to 3.51.2 can corrupt a file when one connection checkpoints at the instant that another commits (the
"WAL-reset bug" of sqlite.org/wal.html), and its own locks allow that. So every commit and checkpoint, in every process,
happens under a lock on a file beside the database.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiosqlite
import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB
from handoff_service.store import sqlite_index
from handoff_service.store.database import Access, Database, Row
from handoff_service.store.pool import Pool
from handoff_service.store.sqlite_file import BUSY_SECONDS, LIST_TABLES, beside, is_busy, make_ready, translated

TURN_SECONDS = 120.0
"""How long a write waits for another Handoff process, which may be storing a large log."""

_READERS = 4
_POLL_SECONDS = 0.002
_SCRUB_AGAIN_SECONDS = 5
_SCHEMA_WORDS = {
    "serial_key": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "blob": "BLOB",
    "find_in_body": "instr(body, ?)",
    "create_text_index": sqlite_index.CREATE,
    "tune_planner": "SELECT 1",
    "list_tables": LIST_TABLES,
    "lock_schema": "SELECT 1",  # a write transaction already excludes every other writer
}
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",
    f"journal_size_limit = {16 * MIB}",
    "busy_timeout = 100",  # longer waits are in `begin`, where a cancel can reach them
)


class _Reader:
    now_ms = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
    shared_lock = exclusive_lock = ""  # there is one writer

    def __init__(self, path: Path) -> None:
        self.text_index = sqlite_index.SqliteTextIndex(self)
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
                await asyncio.wait([queue_empty], timeout=10 * _POLL_SECONDS)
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
            uri = f"{self._path.as_uri()}?mode=rw"
            self._raw = await aiosqlite.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)

    async def _run(self, statement: Awaitable[Any]) -> Any:
        with translated(self._path):
            try:
                return await statement
            except asyncio.CancelledError:
                self._unfinished = True
                raise


class _Writer(_Reader):
    def __init__(self, path: Path, lock_file: int) -> None:
        super().__init__(path)
        self._lock_file = lock_file
        self._configured = False
        self._blocked_since = self._blocked_until = 0.0
        self._scrub_time: float | None = None

    async def execute(self, sql: str, *args: object) -> None:
        if sql.startswith("DELETE FROM item_index"):  # items are being deleted or pruned
            self._scrub_time = 0.0
        await self.fetch(sql, *args)

    async def begin(self, access: Access) -> None:
        while True:
            await self._take_turn()
            try:
                await self._configure()
                await self.execute("BEGIN IMMEDIATE")
                self._blocked_until = 0.0
                return
            except HandoffError as error:
                if not is_busy(error.__cause__) or self._blocked_for() > BUSY_SECONDS:
                    raise
            self._end_turn()
            await asyncio.sleep(10 * _POLL_SECONDS)

    async def commit(self, access: Access) -> None:
        await self.execute("COMMIT")
        if self._scrub_time is not None and self._scrub_time <= time.monotonic():
            # Deleted text is zeroed in the file, but stays in the log until that is emptied. A reader can put this off.
            self._scrub_time = time.monotonic() + _SCRUB_AGAIN_SECONDS
            with suppress(HandoffError):
                if not (await self.fetch("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
                    self._scrub_time = None
        self._end_turn()

    async def abandon(self) -> None:
        try:
            await super().abandon()
        finally:
            self._end_turn()

    async def _configure(self) -> None:
        if self._raw is None:
            self._configured = False
            await self._open()
        if not self._configured:
            for pragma in _WRITER_PRAGMAS:
                await self.execute(f"PRAGMA {pragma}")
            self._configured = True

    async def _take_turn(self) -> None:
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            with translated(self._path), suppress(BlockingIOError):
                return fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > deadline:
                message = f"another Handoff process is still writing to {self._path.name}: let it finish and retry"
                raise HandoffError(Reason.STORE_UNAVAILABLE, message)
            await asyncio.sleep(_POLL_SECONDS)

    def _end_turn(self) -> None:
        fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _blocked_for(self) -> float:
        """Counted across writes, so that those queued behind a locked file do not each wait in turn."""
        now = time.monotonic()
        if now > self._blocked_until:
            self._blocked_since = now
        self._blocked_until = now + BUSY_SECONDS
        return now - self._blocked_since


@asynccontextmanager
async def open_sqlite(path: Path) -> AsyncIterator[Database]:
    await anyio.to_thread.run_sync(make_ready, path)
    with translated(path):
        lock_file = os.open(beside(path, "lock"), os.O_CREAT | os.O_RDONLY, 0o600)
    try:
        readers = [_Reader(path) for _ in range(_READERS)]
        async with aclosing(Pool(_SCHEMA_WORDS, [_Writer(path, lock_file)], readers)) as pool:
            yield pool
    finally:
        os.close(lock_file)
