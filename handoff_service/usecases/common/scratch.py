"""Temporary files, which hold a thread's text while it is imported or exported."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason

_OPEN_FILES = Path("/proc/self/fd")


@contextmanager
def scratch_path() -> Iterator[Path]:
    """A private, empty file. On Linux it has no name of its own, so that not even a crash leaves it behind."""
    unnamed = _OPEN_FILES.is_dir()
    with (tempfile.TemporaryFile if unnamed else tempfile.NamedTemporaryFile)(prefix="handoff-") as file:
        yield _OPEN_FILES / str(file.fileno()) if unnamed else Path(file.name)


@contextmanager
def scratch_space() -> Iterator[None]:
    """Running out of room in the block is `STORE_FULL`."""
    try:
        yield
    except OSError as error:
        # `tempfile` reports that no folder took its trial write as ENOENT, without a file's name.
        no_folder = error.errno == errno.ENOENT and error.filename is None
        if not no_folder and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise HandoffError(Reason.STORE_FULL, "the temporary folder is full: free some space and retry") from error
