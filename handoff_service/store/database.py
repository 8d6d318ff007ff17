"""What a database has to provide. This is all that differs between SQLite and PostgreSQL."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from enum import Enum, auto
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol

Row = Sequence[Any]


PROJECT_CANDIDATES = 1_000
"""A project's search ranks at most this many of the items that hold a term: those of the newest threads."""


class Access(Enum):
    """What a connection is wanted for."""

    READ = auto()
    """Single statements, in no transaction."""
    SNAPSHOT = auto()
    SEARCH = auto()
    """A snapshot that may be long, as is `EXPORT`. Each has a share of the readers, and waits once that is taken."""
    EXPORT = auto()
    WRITE = auto()
    DELETE = auto()
    """A write that removes text. It may use the room that is kept for a full disk, and makes a scrub due."""
    CHECKPOINT = auto()
    """SQLite's one writer, in no transaction."""

    @property
    def writes(self) -> bool:
        return self in (Access.WRITE, Access.DELETE, Access.CHECKPOINT)


class Place(NamedTuple):
    """Where an item is."""

    thread_key: int
    thread_id: str
    position: int


class Project(NamedTuple):
    """The threads of a project, other than the one whose key is `but`."""

    tenant: str
    name: str
    but: int


class TextIndex(Protocol):
    """Items by their terms. Terms are unsigned 32-bit hashes, so the index holds no readable text."""

    async def put(self, thread_key: int, items: Sequence[tuple[int, Sequence[int]]]) -> None:
        """Index `(position, terms)` pairs, replacing what those positions had."""

    async def copy(self, source_key: int, target_key: int, first: int, last: int) -> None:
        """Between two threads of one project."""

    async def delete(self, thread_key: int, first: int, last: int) -> None: ...

    async def match(
        self, thread_key: int, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[int]:
        """Positions of items of `kinds` that are not undone, best first: rarer terms and shorter items rank higher."""

    async def match_project(
        self, project: Project, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[Place]:
        """As `match`, in many threads."""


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


class Transaction(Connection, Protocol):
    """A connection on loan from a pool. `waited` is the seconds for which it last queued."""

    waited: float

    async def restart(self, seconds: float, *, deleting: bool = False) -> None:
        """Commit, leave the database to others for that long, and begin again: if `deleting`, as `Access.DELETE`.

        A read holds up nobody, and goes on as it was.
        """


class Database(Protocol):
    """An open database."""

    @property
    def schema_words(self) -> Mapping[str, str]:
        """This database's SQL for each `{placeholder}` in the migrations."""

    @property
    def wipes_files(self) -> bool:
        """Whether a `scrub` leaves no byte of deleted text in the database's files."""

    def connect(self, access: Access) -> AbstractAsyncContextManager[Transaction]:
        """A connection in a transaction (none for `READ`), committed on a clean exit and otherwise rolled back."""

    async def scrub(self, seconds: float, *, thorough: bool) -> bool:
        """Clear what deletes have left in the files, as far as this database allows. False if some of it must wait.

        It waits that long for readers. Unless `thorough`, it leaves the reading of a large file to a later call.
        """

    async def reclaim(self, *, was_full: bool) -> None:
        """If the disk was full or nearly is, make the space of deleted rows usable without delay."""


def project_marker(tenant: str, project: str) -> int:
    """What stands for a project in the text index. It is stored, so it can never change."""
    return int.from_bytes(blake2b(ascii((tenant, project)).encode(), digest_size=7).digest())


def marks(values: Sequence[object]) -> str:
    """The placeholders for `IN (...)`."""
    return ",".join("?" * len(values))


def batches(values: Sequence[Any], size: int = 500) -> Iterable[Sequence[Any]]:
    """Short enough for any database's limit on parameters."""
    return (values[start : start + size] for start in range(0, len(values), size))
