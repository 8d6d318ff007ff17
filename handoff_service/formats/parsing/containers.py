"""The bytes of a log, whether they lie in a plain file, a Zstandard file or a ZIP archive."""

import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import MIB, Limits
from handoff_service.core.text import one_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZSTD, _ZIP = b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_LONGEST_PATH = 300
_SIZE = "the log's size in bytes"


@dataclass(frozen=True, slots=True)
class LogFile:
    """Bytes that can be read any number of times. `size` is their number when unpacked."""

    name: str
    size: int
    opener: Callable[[], IO[bytes]]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _reading(self.name), self.opener() as file:
            yield file

    def read_within(self, most_bytes: int) -> bytes:
        """For a file that a log can do without: all of it, or nothing if it is larger or cannot be read."""
        if self.size <= most_bytes:
            with suppress(HandoffError), self.open() as file:
                return file.read(self.size)
        return b""


def unreadable(message: str) -> HandoffError:
    return HandoffError(Reason.UNREADABLE_LOG, message)


def open_unpacked(path: Path) -> IO[bytes]:
    """A file's content, which is decompressed as it is read if the file is compressed."""
    return cast(IO[bytes], zstd.open(path)) if _magic(path) == _ZSTD else path.open("rb")


def log_file(path: Path, limits: Limits) -> LogFile:
    """The file as it is now: what an agent appends later is not read."""
    size = _size(path)
    with _reading(str(path)):
        if _magic(path) == _ZSTD:
            with zstd.open(path) as file:
                size = 0
                while size <= limits.log_bytes and (chunk := file.read(MIB)):
                    size += len(chunk)
    limits.check("log_bytes", size, _SIZE)
    return LogFile(str(path), size, partial(open_unpacked, path))


def zip_members(path: Path) -> dict[str, LogFile] | None:
    """The files in a ZIP archive by name, or None if `path` is something else. Nothing is extracted to disk."""
    _size(path)
    with _reading(str(path)):
        if _magic(path) != _ZIP:
            return None
        archive = ZipFile(path)  # closes itself when the last member is dropped
    members = (member for member in archive.infolist() if not member.is_dir())
    return {it.filename: LogFile("the ZIP archive", it.file_size, partial(archive.open, it)) for it in members}


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _size(path: Path) -> int:
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        name = one_line(str(path), _LONGEST_PATH)  # it may be a whole history, given in place of a path
        raise unreadable(f"cannot read {name}: {getattr(error, 'strerror', error)}") from error
    if not stat.S_ISREG(status.st_mode):
        raise unreadable(f"{path} is not a regular file: give the path of one saved log")
    return status.st_size


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not from the system: a caller may cancel with any error
            raise
        raise unreadable(f"cannot read {name}: {error.strerror}") from error
    except (zstd.ZstdError, zlib.error, LZMAError, BadZipFile, EOFError, RuntimeError, UnicodeDecodeError) as error:
        problem = one_line(str(error), 100)
        raise unreadable(f"the compressed file is damaged, cut off or encrypted ({problem}): save it again") from error
