"""A copy of a SQLite database, taken while it is in use. The copy appears whole or not at all."""

import os
import tempfile
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.store.location import file_of
from handoff_service.store.sqlite.file import beside, copy_database


def back_up(location: str, target: Path, *, overwrite: bool) -> int:
    """The copy's size in bytes. The database is not migrated, so this is safe to do before an upgrade."""
    source = file_of(location)
    if source is None:
        raise invalid("PostgreSQL has its own tool for this: run `pg_dump --format=custom --file=FILE URL`")
    if not source.exists():
        raise HandoffError(Reason.BAD_CONFIG, f"there is no database at {source}: name one with --db")
    target = Path(os.path.realpath(target))
    _check_target(source, target, overwrite)
    with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".handoff-", suffix=".partial", delete=False) as file:
        partial = Path(file.name)
        try:
            copy_database(source, partial)
            os.fsync(file.fileno())
            if not overwrite:
                target.touch(0o600, exist_ok=False)  # fails if a file has come since the check
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    return target.stat().st_size


def _check_target(source: Path, target: Path, overwrite: bool) -> None:
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise invalid(f"cannot write {target}: name a file in a folder that exists")
    if target in (source, *(beside(source, suffix) for suffix in ("wal", "shm", "lock"))):
        raise invalid(f"{target} is the database's own file: name another")
    if beside(target, "wal").exists():  # SQLite would replay that log over the copy
        raise invalid(f"{target} is a database that is open, or was not closed: name another file")
    if target.exists() and not overwrite:
        raise invalid(f"{target} exists: name another file, or pass --force to replace it")
