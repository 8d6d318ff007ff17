"""The PostgreSQL driver. A connection is made on first use and again once lost, so service resumes after a restart.

No error repeats the URL or the driver's words about it: a password that is not percent-encoded can end up in any part.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager, suppress
from functools import lru_cache
from typing import Any

import asyncpg

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store.database import Access, Database, Row
from handoff_service.store.migrations import MIGRATIONS_TABLE
from handoff_service.store.pool import READERS, Pool
from handoff_service.store.postgres import index
from handoff_service.store.postgres.url import connect_arguments

_WRITERS = 8
_ANSWER_SECONDS = 5
_SCHEMA_WORDS = {
    "serial_key": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "blob": "BYTEA",
    "find_in_body": "position(? IN body)",
    "create_text_index": index.CREATE,
    "add_markers": ";".join(index.ADD_MARKERS),
    # Statistics would say that a thread which is newer than they are has one row, and then any index looks as good.
    "tune_planner": ";".join(
        f"ALTER TABLE {table} ALTER thread_key SET STATISTICS 0" for table in ("items", "item_index", "records")
    ),
    # Other programs' tables may share the schema.
    "list_tables": (
        f"SELECT relname::text FROM pg_class WHERE relname = '{MIGRATIONS_TABLE}' AND pg_table_is_visible(oid)"
    ),
    "lock_schema": "SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('handoff schema'))",
}
# The keepalives free the locks of a server whose machine has vanished. The planner is told to use an index for every
# statement, and not to keep a plan that it made while a table was small.
_SESSION = """
    SET lock_timeout = '60s';
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET enable_seqscan = off; SET jit = off; SET random_page_cost = 1.1; SET plan_cache_mode = force_custom_plan;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
_BEGIN = {
    **dict.fromkeys((Access.SNAPSHOT, Access.SEARCH, Access.EXPORT), "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
    **dict.fromkeys((Access.WRITE, Access.DELETE), "BEGIN ISOLATION LEVEL READ COMMITTED"),
}
_OUR_FAULTS = ("21", "22", "23", "42", "54")
"""The classes of SQLSTATE that blame the statement, which a retry cannot help."""


class _Connection:
    """One connection to PostgreSQL, as the pool's `Driver`."""

    now_ms = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    shared_lock, exclusive_lock = "FOR KEY SHARE", "FOR UPDATE"

    def __init__(self, url: str) -> None:
        self.text_index = index.PostgresTextIndex(self)
        self._url = url
        self._raw: Any = None

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        with _translated():
            rows: Sequence[Row] = await self._raw.fetch(_numbered(sql), *args)
            return rows

    async def execute(self, sql: str, *args: object) -> None:
        with _translated():
            await self._raw.execute(_numbered(sql), *args)

    async def execute_many(self, sql: str, rows: Iterable[Row]) -> None:
        with _translated():
            await self._raw.executemany(_numbered(sql), rows)

    async def begin(self, access: Access) -> None:
        if self._raw is None or self._raw.is_closed():
            self._raw = await _connect(self._url)
        if access in _BEGIN:
            await self.execute(_BEGIN[access])

    async def commit(self, access: Access) -> None:
        with _translated():
            if access in _BEGIN and await self._raw.execute("COMMIT") != "COMMIT":
                raise HandoffError(Reason.STORE_UNAVAILABLE, "PostgreSQL rolled the transaction back: retry")

    async def abandon(self) -> None:
        if self._raw is None:
            return
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._raw.execute("ROLLBACK")
        except Exception:
            self._raw.terminate()

    async def close(self) -> None:
        if self._raw is not None:
            with suppress(Exception):
                await self._raw.close(timeout=_ANSWER_SECONDS)


class _Postgres(Pool):
    """An open PostgreSQL database. Deleted rows leave its files when it vacuums them, which it does by itself."""

    wipes_files = False

    def __init__(self, url: str) -> None:
        writers, readers = ([_Connection(url) for _ in range(count)] for count in (_WRITERS, READERS))
        super().__init__(_SCHEMA_WORDS, writers, readers)

    async def scrub(self, seconds: float, *, thorough: bool) -> bool:
        return True

    async def reclaim(self, *, was_full: bool) -> None:
        """The largest tables go first, since vacuuming one can itself need a little room."""
        for table in ("items", "blobs", "item_index", "records", "threads") if was_full else ():
            with suppress(HandoffError):
                async with self.connect(Access.READ) as connection:
                    await connection.execute(f"VACUUM {table}")


def open_postgres(url: str) -> AbstractAsyncContextManager[Database]:
    return aclosing(_Postgres(url))


async def _connect(url: str) -> Any:
    try:
        raw = await asyncpg.connect(**connect_arguments(url, _ANSWER_SECONDS))
    except HandoffError:
        raise
    except Exception as error:
        raise _refusal(error) from None
    try:
        if raw.get_settings().server_encoding not in ("UTF8", "SQL_ASCII"):
            raise HandoffError(
                Reason.BAD_CONFIG, "the PostgreSQL database is not Unicode: create it with ENCODING UTF8"
            )
        with _translated():
            await raw.set_type_codec("text", schema="pg_catalog", encoder=_encode, decoder=_decode, format="binary")
            await raw.execute(_SESSION)
    except BaseException:
        raw.terminate()
        raise
    return raw


def _encode(text: str) -> bytes:
    """PostgreSQL's text cannot hold NUL, so that is written with U+0001 as an escape."""
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def _decode(data: bytes) -> str:
    return (data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1") if 1 in data else data).decode()


@lru_cache(maxsize=512)
def _numbered(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{piece}" for number, piece in enumerate(rest, 1))


def _refusal(error: Exception) -> HandoffError:
    if isinstance(error, ValueError | LookupError | OverflowError):
        message = "cannot parse the database's URL: write postgresql://USER:PASSWORD@HOST:PORT/NAME, percent-encoded"
        return HandoffError(Reason.BAD_CONFIG, message)
    if isinstance(error, asyncpg.UndefinedObjectError):
        return HandoffError(Reason.BAD_CONFIG, "the database's URL has a parameter that PostgreSQL does not know")
    if isinstance(error, asyncpg.InvalidAuthorizationSpecificationError):
        problem = "it refuses this user or password"
    elif isinstance(error, asyncpg.InvalidCatalogNameError):
        problem = "it has no database of that name: create one"
    elif isinstance(error, asyncpg.TooManyConnectionsError):
        problem = "it has too many connections: raise its max_connections"
    else:
        problem = f"{type(error).__name__}: check that it is running, and the URL's host and port"
    return HandoffError(Reason.STORE_UNAVAILABLE, f"cannot connect to PostgreSQL: {problem}")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError) as error:
        raise _failure(error) from None


def _failure(error: Any) -> Exception:
    """Never with an error's detail, nor the message of a data error: those quote the values that were sent."""
    state = getattr(error, "sqlstate", None) or ""
    if isinstance(error, asyncpg.DiskFullError):
        return HandoffError(Reason.STORE_FULL, "PostgreSQL's disk is full: free some space and retry")
    if isinstance(error, asyncpg.DataCorruptedError | asyncpg.IndexCorruptedError):
        return HandoffError(Reason.STORE_DAMAGED, "PostgreSQL's data is damaged: see its log, and restore a backup")
    if isinstance(error, asyncpg.DuplicateTableError | asyncpg.InvalidSchemaNameError):
        message = f"PostgreSQL says {error.message}: give Handoff a database or a schema of its own"
        return HandoffError(Reason.BAD_CONFIG, message)
    if isinstance(error, asyncpg.InsufficientPrivilegeError):
        return HandoffError(Reason.STORE_UNAVAILABLE, f"PostgreSQL says {error.message}: grant it to Handoff's user")
    if state.startswith(_OUR_FAULTS) or isinstance(error, ValueError):
        said = error.message if state.startswith("42") else type(error).__name__
        return RuntimeError(f"PostgreSQL refused a statement ({state}): {said}")
    problem = getattr(error, "message", None) or "the connection was lost"
    return HandoffError(Reason.STORE_UNAVAILABLE, f"PostgreSQL is unavailable ({problem}): retry")
