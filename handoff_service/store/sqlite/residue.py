"""Wiping what SQLite's `secure_delete` misses.

When SQLite rebuilds a page to balance a tree, copies of rows stay in the page's unallocated region, and deleting the
rows later does not reach them. About one delete in a hundred leaves text that way. SQL can only clear it by VACUUM,
which stops every writer and needs room for a second database. The region has no meaning (sqlite.org/fileformat2.html,
"B-tree Pages"), so it is zeroed here in the file itself.
"""

import os
import struct
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from handoff_service.store import bulk

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""Of each type of b-tree page, by its first byte."""

_MOST_PAGES = 2 << 24
"""Every other page starts with a page's number. Below this, its first byte is no b-tree's."""

_COUNTS = struct.Struct(">3xHH")
_PAGES_AT_ONCE = 64

# Closing any descriptor of a file drops the locks that SQLite holds on it in this process. So each stays open until the
# last store on its file has closed.
_users: Counter[Path] = Counter()
_descriptors: dict[Path, int] = {}


class Pages:
    """A database's file as raw pages. Close it after the last connection to that database."""

    def __init__(self, path: Path) -> None:
        self._path = path
        _users[self._path] += 1

    def close(self) -> None:
        _users[self._path] -= 1
        if not _users[self._path] and self._path in _descriptors:
            os.close(_descriptors.pop(self._path))

    async def with_residue(self) -> list[int]:
        """The offsets of the pages that need wiping. Others may write meanwhile."""
        if self._path not in _descriptors:
            _descriptors[self._path] = os.open(self._path, os.O_RDWR)
        return await bulk.run(self._scan, _descriptors[self._path])

    def wipe(self, offsets: Iterable[int]) -> None:
        """The caller must be the only writer, with the write-ahead log empty."""
        file = _descriptors[self._path]
        size = _page_size(file)
        for offset in offsets if size else ():
            start, end = _unallocated(os.pread(file, size, offset), 0, size)
            os.pwrite(file, bytes(end - start), offset + start)

    def sync(self) -> None:
        os.fsync(_descriptors[self._path])

    @staticmethod
    def _scan(file: int) -> list[int]:
        size, found = _page_size(file), []
        # The first page starts with the file's header, and holds the schema alone.
        for offset in bulk.paced(range(size, os.fstat(file).st_size, size * _PAGES_AT_ONCE) if size else ()):
            data = os.pread(file, size * _PAGES_AT_ONCE, offset)
            for page in range(0, len(data), size):
                start, end = _unallocated(data, page, size)
                if data[start:end] != bytes(end - start):
                    found.append(offset + page)
        return found


def _page_size(file: int) -> int:
    """Zero for a file whose pages cannot be told apart by their first byte, or that keeps bytes for an extension."""
    size, reserved, pointer_maps = struct.unpack(">16xH2xB31xI", os.pread(file, 56, 0))
    size = 65_536 if size == 1 else size
    return 0 if reserved or pointer_maps or os.fstat(file).st_size >= size * _MOST_PAGES else size


def _unallocated(data: bytes, page: int, size: int) -> tuple[int, int]:
    """The bounds in `data` of what lies between the cell pointers and the cells of the page that starts at `page`."""
    if len(data) < page + size or data[page] not in _HEADER_BYTES:
        return 0, 0
    cells, content = _COUNTS.unpack_from(data, page)
    start, end = _HEADER_BYTES[data[page]] + 2 * cells, content or 65_536
    return (page + start, page + end) if start <= end <= size else (0, 0)
