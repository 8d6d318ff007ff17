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


def is_read_only(path: Path) -> bool:
    """Whether a database exists that this process cannot write, as on a read-only mount."""
    return os.path.isfile(path) and not (
        os.access(path, os.W_OK) and (os.access(path.parent, os.W_OK) or beside(path, "wal").exists())
    )


def uri_of(path: Path) -> str:
    """To read a database, SQLite makes a log beside it, unless it is told that the file cannot change."""
    if not is_read_only(path):
        return f"{path.as_uri()}?mode=rw"
    log = beside(path, "wal")
    return f"{path.as_uri()}?mode=ro{'' if log.exists() and log.stat().st_size else '&immutable=1'}"


def read_only(name: str) -> HandoffError:
    advice = "to write to it, or to upgrade it from an earlier release, copy it with `handoff backup`"
    message = f"the database {name} is read-only, by its mount or its permissions: {advice}"
    return HandoffError(Reason.STORE_READ_ONLY, message)


def make_ready(path: Path) -> None:
    """Create the file or vet the one that is there, and keep it to its owner."""
    with translated(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An existing file is never opened here: closing it would drop the locks that SQLite holds in this process.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        with vetted(path):
            pass
        for file in () if is_read_only(path) else (path, beside(path, "wal"), beside(path, "shm")):
            with suppress(FileNotFoundError, PermissionError):  # only a file's owner can say who reads it
                if (mode := file.stat().st_mode) & 0o077:
                    file.chmod(mode & 0o700)


@contextmanager
def vetted(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection to a file that is empty, or is Handoff's and of no newer release. Any other is left as it is."""
    if not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE:  # SQLite takes one byte for an empty file
        raise not_ours(f"{path.name} is not a database")
    # A writable connection folds a leftover log into the file as it closes; a read-only one leaves a new log behind.
    uri = uri_of(path).replace("?mode=rw", "?mode=ro") if beside(path, "wal").exists() else uri_of(path)
    with closing(sqlite3.connect(uri, BUSY_SECONDS, uri=True)) as connection:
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
        raise _failure(path, error) from error


def _failure(path: Path, error: Exception) -> HandoffError:
    name, code = path.name, getattr(error, "sqlite_errorcode", 0)
    if code in _NO_ROOM or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return HandoffError(Reason.STORE_FULL, "the disk is full or refuses writes: free some space and retry")
    if code == sqlite3.SQLITE_NOTADB:
        return not_ours(f"{name} is not a database")
    if code & 0xFF == sqlite3.SQLITE_CORRUPT:
        return HandoffError(Reason.STORE_DAMAGED, f"the database {name} is damaged: restore it from a backup")
    if code == sqlite3.SQLITE_CANTOPEN and is_read_only(path) and beside(path, "wal").exists():
        advice = f"copy it, with {name}-wal, to a folder that can be written"
        return HandoffError(Reason.STORE_READ_ONLY, f"the database {name} is read-only and was not closed: {advice}")
    if getattr(error, "errno", None) == errno.EROFS:
        return HandoffError(Reason.STORE_READ_ONLY, f"the database {name} is on a read-only mount: name another")
    if is_busy(error):
        problem = "is locked by another program: end its transaction and retry"
    else:
        problem = f"cannot be used ({getattr(error, 'strerror', None) or error}): check the file and its folder"
    return HandoffError(Reason.STORE_UNAVAILABLE, f"the database {name} {problem}")
