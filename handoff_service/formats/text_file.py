"""Editing a person's text file, so that what is not edited stays byte for byte."""

import codecs
import errno
import os
import re
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from handoff_service.core.errors import invalid
from handoff_service.core.knowledge.entry import LINE_END
from handoff_service.core.text import text_encoding, well_formed

_MISREAD_LINE_END = re.compile("[\0\u0a00]")  # what UTF-16 has of one when it is read as UTF-8, or in the other order


class TextFile:
    """A file that was read to be edited. `text` keeps its line ends, and bytes that are not UTF-8 as surrogates."""

    def __init__(self, path: Path, *, missing_ok: bool = False) -> None:
        self.path = path
        self._target = Path(os.path.realpath(path))
        self._data = self._read()
        if self._data is None and not missing_ok:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        data = self._data or b""
        self._encoding = text_encoding(data)
        unreadable = invalid(f"{path} is not text, or its encoding cannot be told: save it as UTF-8")
        try:
            self.text = data.decode(self._encoding, "surrogateescape")
        except UnicodeDecodeError:
            raise unreadable from None
        is_one_odd_line = len(LINE_END.split(self.text)) == 1 and not "".join(self.text.split()).isprintable()
        if is_one_odd_line or _MISREAD_LINE_END.search(self.text):
            raise unreadable

    def check_unicode(self, part: str) -> None:
        """In a file of some older encoding, only ASCII can be read or written without a guess."""
        if not part.isascii() and well_formed(self.text) != self.text:
            raise invalid(f"{self.path} is not Unicode text: save it as UTF-8")

    def write(self, text: str) -> None:
        """All or nothing, through a symbolic link, and never over what someone has saved since the file was read."""
        encoding = self._encoding
        if (self._data or b"").startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):  # Python would swap the order
            text, encoding = f"\ufeff{text}", f"{encoding}-be"
        data = text.encode(encoding, "surrogateescape")
        if data == self._data:
            return
        if self._data is not None and not os.access(self._target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))
        partial = self._target.with_name(f".handoff-{secrets.token_hex(6)}")
        try:
            with partial.open("xb") as file:
                if self._data is not None:
                    self._copy_permissions(partial)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if self._read() != self._data:
                raise invalid(f"{self.path} was changed meanwhile, so it is left as it is: run the command again")
            partial.replace(self._target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        finally:
            partial.unlink(missing_ok=True)

    def _read(self) -> bytes | None:
        try:
            mode = self.path.stat().st_mode
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(mode):
            raise invalid(f"{self.path} is not a regular file: name one, such as AGENTS.md")
        return self.path.read_bytes()

    def _copy_permissions(self, partial: Path) -> None:
        status = self._target.stat()
        with suppress(PermissionError, AttributeError):  # only root can give a file away, and Windows has no owners
            os.chown(partial, status.st_uid, status.st_gid)
        partial.chmod(stat.S_IMODE(status.st_mode))
