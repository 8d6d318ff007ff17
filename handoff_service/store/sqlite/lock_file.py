"""The file beside a database by which Handoff's processes take turns, and which keeps room on the disk for a delete."""

import asyncio
import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB
from handoff_service.store.sqlite.file import beside, translated

TURN_SECONDS = 120.0
"""How long a write waits for another Handoff process."""

_POLL_SECONDS = 0.000_5
_LEAST_RESERVE = MIB // 4
_MOST_RESERVE = 8 * MIB
_LOG_BYTES = MIB
_REFILL_SECONDS = 0.05


class LockFile:
    """The `-lock` file, by which Handoff's processes take turns to write to one SQLite database.

    Its content is zeros that keep disk space in reserve, since even a delete first writes to the log.
    """

    def __init__(self, database: Path) -> None:
        self.disk_is_low = False
        self._database = database
        self._refill_time = 0.0
        with translated(database):
            self._file = os.open(beside(database, "lock"), os.O_CREAT | os.O_RDWR, 0o600)

    def close(self) -> None:
        os.close(self._file)

    async def acquire(self) -> None:
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            with translated(self._database), suppress(BlockingIOError):
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > deadline:
                name = self._database.name
                message = f"another Handoff process is still writing to {name}: let it finish and retry"
                raise HandoffError(Reason.STORE_UNAVAILABLE, message)
            await asyncio.sleep(_POLL_SECONDS)

    def release(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def refill(self) -> None:
        """Grow the reserve towards the database's size, but leave the disk room for the log."""
        if time.monotonic() < self._refill_time:
            return
        self._refill_time = time.monotonic() + _REFILL_SECONDS
        with suppress(OSError):
            free, held = shutil.disk_usage(self._database).free, os.fstat(self._file).st_size
            self.disk_is_low = free < _LOG_BYTES
            stored = self._database.stat().st_size + beside(self._database, "wal").stat().st_size
            missing = min(_LEAST_RESERVE + stored, _MOST_RESERVE) - held
            if (more := min(missing, free - _LOG_BYTES, MIB)) > 0:
                os.pwrite(self._file, bytes(more), held)

    def spend(self) -> None:
        self.disk_is_low = spend_reserve(self._database)
        self._refill_time = time.monotonic() + _REFILL_SECONDS


def spend_reserve(database: Path, below: int = _MOST_RESERVE) -> bool:
    """Give a database's reserve to the disk, if that has fewer bytes free than `below`."""
    with suppress(OSError):
        if shutil.disk_usage(database).free < below:
            os.truncate(beside(database, "lock"), 0)
            return True
    return False
