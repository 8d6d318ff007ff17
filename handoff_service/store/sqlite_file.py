"""A SQLite database as a file: whose it is, who may read it, and what its failures mean."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store.migrations import MIGRATIONS_TABLE, not_ours, steps_after

LIST_TABLES = "SELECT name FROM sqlite_master"
BUSY_SECONDS = 5.0
"""How long a lock that another program holds is waited for."""

_SMALLEST_DATABASE = 512
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def make_ready(path: Path) -> None:
    """Create the file or vet the one that is there, and keep it to its owner."""
    with translated(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An existing file is never opened here: closing it would drop the locks that SQLite holds in this process.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        with vetted(path):
            pass
        for file in (path, beside(path, "wal"), beside(path, "shm")):
            with suppress(FileNotFoundError, PermissionError):  # only a file's owner can say who reads it
                if (mode := file.stat().st_mode) & 0o077:
                    file.chmod(mode & 0o700)


@contextmanager
def vetted(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection to a file that is empty, or is Handoff's and of no newer release. Any other is left as it is."""
    if not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE:  # SQLite takes one byte for an empty file
        raise not_ours(f"{path.name} is not a database")
    # A writable connection folds a leftover log into the file as it closes; a read-only one leaves a new log behind.
    mode = "ro" if beside(path, "wal").exists() else "rw"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", BUSY_SECONDS, uri=True)) as connection:
        tables = {name for (name,) in connection.execute(LIST_TABLES)}
        applied = connection.execute(f"SELECT name FROM {MIGRATIONS_TABLE}") if MIGRATIONS_TABLE in tables else ()
        steps_after(tables, {name for (name,) in applied})
        yield connection


def copy_database(path: Path, target: Path) -> None:
    """Write one consistent state into the empty file `target`, while others go on reading and writing."""
    with translated(path), vetted(path) as connection:
        connection.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(target),))


def is_busy(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except (sqlite3.DatabaseError, OSError) as error:
        raise _failure(path.name, error) from error


def _failure(name: str, error: Exception) -> HandoffError:
    code = getattr(error, "sqlite_errorcode", None)
    if code in _NO_ROOM or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return HandoffError(Reason.STORE_FULL, "the disk is full or refuses writes: free some space and retry")
    if code == sqlite3.SQLITE_NOTADB:
        return not_ours(f"{name} is not a database")
    if is_busy(error):
        problem = "is locked by another program: end its transaction and retry"
    elif code == sqlite3.SQLITE_CORRUPT:
        problem = "is damaged: restore it from a backup"
    else:
        problem = f"cannot be used ({getattr(error, 'strerror', None) or error}): check the file and its folder"
    return HandoffError(Reason.STORE_UNAVAILABLE, f"the database {name} {problem}")
