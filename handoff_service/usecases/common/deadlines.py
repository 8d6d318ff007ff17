"""A table of times that the processes of one server share."""

import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

_ROWS = 8_192
_SLOTS_IN_A_ROW = 8
_SLOT = struct.Struct("8sd")
_ROW_BYTES = _SLOTS_IN_A_ROW * _SLOT.size


class Deadlines:
    """A time on the monotonic clock for each name, in memory of a fixed size. The earliest makes room for a new name.

    Processes that pass descriptors of one `file` see the same table.
    """

    def __init__(self, file: int | None = None) -> None:
        self._file = file
        if file is not None:
            os.ftruncate(file, _ROWS * _ROW_BYTES)
        self._memory = mmap.mmap(-1 if file is None else file, _ROWS * _ROW_BYTES)

    def __getitem__(self, name: str) -> float:
        """Zero for a name that is not there."""
        return self._find(name)[2]

    def __setitem__(self, name: str, deadline: float) -> None:
        offset, digest, _ = self._find(name)
        self._memory[offset : offset + _SLOT.size] = _SLOT.pack(digest, deadline)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps the other processes out. The block must not await. A process that is killed lets go."""
        if self._file is not None:
            fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            if self._file is not None:
                fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _find(self, name: str) -> tuple[int, bytes, float]:
        """The offset of the name's slot, or of the one that it would take, then its hash and its time."""
        digest = blake2b(name.encode(), digest_size=8).digest()
        start = int.from_bytes(digest) % _ROWS * _ROW_BYTES
        digests, times = zip(*_SLOT.iter_unpack(self._memory[start : start + _ROW_BYTES]), strict=True)
        if digest in digests:
            return start + _SLOT.size * (slot := digests.index(digest)), digest, times[slot]
        return start + _SLOT.size * times.index(min(times)), digest, 0.0
