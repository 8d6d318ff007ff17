"""A log's attachments, kept in a scratch file so that only those which are sent take memory."""

import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from os import SEEK_END
from typing import IO

from handoff_service.core.limits import MIB
from handoff_service.core.request.attachments import with_data
from handoff_service.core.thread.items import Attachment, Item
from handoff_service.models.media import with_hashes

_IN_MEMORY_BYTES = 16 * MIB


class Spill:
    """Holds attachments' bytes by their hash, as the store does. Its file has no name, and goes when it does."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int]] = {}

    def take(self, item: Item) -> Item:
        """`item` with its attachments measured, and without the bytes of any but text files."""
        return replace(item, attachments=tuple(map(self._write, with_hashes(item).attachments)))

    def read(self, hashes: Iterable[str]) -> dict[str, bytes]:
        contents = {}
        for name in self._places.keys() & hashes:
            start, size = self._places[name]
            self._file.seek(start)
            contents[name] = self._file.read(size)
        return contents

    def fill(self, item: Item) -> Item:
        """`item` with its attachments' bytes again."""
        contents = self.read(it.content_hash for it in item.attachments) if item.attachments else None
        return (
            replace(item, attachments=tuple(with_data(it, contents) for it in item.attachments)) if contents else item
        )

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - closed with this object
        weakref.finalize(self, file.close)
        return file

    def _write(self, attachment: Attachment) -> Attachment:
        if attachment.is_text or not attachment.data:
            return attachment
        if attachment.content_hash not in self._places:
            self._places[attachment.content_hash] = (self._file.seek(0, SEEK_END), self._file.write(attachment.data))
        return replace(attachment, data=b"")
