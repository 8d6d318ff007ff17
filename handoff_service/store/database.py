"""What a database has to provide. This is all that differs between SQLite and PostgreSQL."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from enum import Enum, auto
from typing import Any, Protocol

Row = Sequence[Any]


class Access(Enum):
    READ = auto()
    SNAPSHOT = auto()
    WRITE = auto()


class TextIndex(Protocol):
    """Items by their terms. Terms are unsigned 32-bit hashes, so the index holds no readable text."""

    async def put(self, thread_key: int, items: Sequence[tuple[int, Sequence[int]]]) -> None:
        """Index `(position, terms)` pairs, replacing what those positions had."""

    async def copy(self, source_key: int, target_key: int, last_position: int) -> None: ...

    async def delete(self, thread_key: int, first: int, last: int) -> None: ...

    async def match(
        self, thread_key: int, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[int]:
        """Positions of items of `kinds` that are not undone, best first: rarer terms and shorter items rank higher."""


class Connection(Protocol):
    """Statements mark their parameters with `?`, and text may hold any character, NUL included."""

    @property
    def text_index(self) -> TextIndex: ...

    @property
    def now_ms(self) -> str:
        """SQL for the milliseconds since 1970 by the database's clock, which every server shares."""

    @property
    def shared_lock(self) -> str:
        """Ends a SELECT whose rows no other transaction may delete until this one ends."""

    @property
    def exclusive_lock(self) -> str:
        """Ends a SELECT that waits for every other transaction's lock on its rows."""

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]: ...

    async def execute(self, sql: str, *args: object) -> None: ...

    async def execute_many(self, sql: str, rows: Iterable[Row]) -> None: ...


class Database(Protocol):
    @property
    def schema_words(self) -> Mapping[str, str]:
        """This database's SQL for each `{placeholder}` in the migrations."""

    def connect(self, access: Access) -> AbstractAsyncContextManager[Connection]:
        """A connection in a transaction (none for `READ`), committed on a clean exit and otherwise rolled back."""


def marks(values: Sequence[object]) -> str:
    """The placeholders for `IN (...)`."""
    return ",".join("?" * len(values))


def batches(values: Sequence[Any], size: int = 500) -> Iterable[Sequence[Any]]:
    """Short enough for any database's limit on parameters."""
    return (values[start : start + size] for start in range(0, len(values), size))
