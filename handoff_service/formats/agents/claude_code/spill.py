"""Tool results that Claude Code found too long for its log, and saved in `SESSION/tool-results/` beside it."""

import re
from pathlib import Path

from handoff_service.core.limits import Limits
from handoff_service.core.text import one_line, printable, text_encoding, well_formed
from handoff_service.formats.parsing.containers import log_file
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source

_FOLDER = "tool-results"
_NAMED = re.compile(rb'tool-results[/\\]+([^/\\"]{1,255})')
_PREVIEW = re.compile(r"<persisted-output>\s*[^\n]{0,200}? saved to: [^\n]{0,4096}?([^/\\\r\n]{1,255})\r?\n")


def companions(log: Path, limits: Limits) -> dict[str, Path]:
    """The files of that folder which the log names. The folder follows from the log's own place, never from a path
    inside the log, and links are not followed."""
    session = log.parent.parent if log.parent.name == "subagents" else log.with_name(log.stem)
    folder = session / _FOLDER
    try:
        paths = [] if folder.is_symlink() else [it for it in folder.iterdir() if it.is_file() and not it.is_symlink()]
    except OSError:
        return {}
    named: set[str] = set()
    with log_file(log, limits).open() as file:
        for line in file if paths else ():
            named.update(name.decode(errors="replace") for name in _NAMED.findall(line))
    return {path.name: path for path in paths if path.name in named}


class SpilledResults:
    """Puts whole results in the place of their previews."""

    def __init__(self, source: Source, info: LogInfo) -> None:
        self._files, self._limits, self._info = dict(source.companions), source.limits, info

    def whole(self, output: str) -> str:
        preview = _PREVIEW.match(output)
        if preview is None or not output[: preview.start(1)].endswith((f"{_FOLDER}/", f"{_FOLDER}\\")):
            return output
        file = self._files.pop(preview[1], None)
        if file and file.size <= self._limits.item_bytes // 2:
            with file.open() as opened:
                data = opened.read(file.size)
            return well_formed(data.decode(text_encoding(data), "replace"))
        self._info.lacks_files = True
        problem = "is too large" if file else f"was not found in {_FOLDER}/ beside the log"
        self._info.warn(f"only a preview of a result is kept: {printable(one_line(preview[1], 60))} {problem}")
        return output
