"""An AGENTS.md on the caller's own machine. No RPC leads here."""

from pathlib import Path

from handoff_service.formats.agents_md import section_text, with_section
from handoff_service.formats.text_file import TextFile


class LocalFile:
    """An AGENTS.md on the caller's machine. `section` is all of it that a server needs to see."""

    def __init__(self, path: Path, *, missing_ok: bool = False) -> None:
        self._file = TextFile(path, missing_ok=missing_ok)
        self.section = section_text(self._file.text)
        self._file.check_unicode(self.section)

    def save(self, exported: str) -> None:
        """Put the section of `exported` in place of the file's."""
        section = section_text(exported)
        self._file.check_unicode(section)
        self._file.write(with_section(self._file.text, section))
