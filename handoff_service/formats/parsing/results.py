"""Joining a tool's result to its call."""

import re
from typing import Any

from handoff_service.core.thread.items import Attachment, Item, Kind, Status
from handoff_service.formats.parsing.draft import reopen, seal
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, integer, parse_json, section, text

# Agents state an exit code before or after the output. A mention inside the output is not one.
_EXIT_HEADER = re.compile(
    r"Exit code:? (-?\d{1,9})(?:\n|\Z)"
    r"|(?:Chunk ID: \w+\n)?Wall time: [^\n]{1,40}\nProcess exited with code (-?\d{1,9})\n"
)
_EXIT_FOOTER = re.compile(
    r"(?:\A|\n)(?:Command exited with code |Exit Code: )(-?\d{1,9})"
    r"(?:\n(?:Signal|Background PIDs|Process Group PGID): [^\n]*){0,3}\Z"
)
_NEVER_RAN = ("exec_command failed", "apply_patch verification failed", "patch rejected", "exec command rejected")
_POLLED = ("Command: ", "Chunk ID: ")
_SCRIPT_FAILED = "Script failed\nWall time"
_FOOTER_CHARS = 200
_HAVE_EXIT_CODES = (Kind.COMMAND, Kind.FILE_CHANGE)


def complete(
    draft: Any, output: str, status: Status, exit_code: int | None, attachments: tuple[Attachment, ...]
) -> Item:
    """Seal the call in `draft` with its result. An exit code that the log states wins over one found in the text."""
    kind = draft.kind
    if kind in _HAVE_EXIT_CODES:
        if output.startswith('{"output":'):
            output, exit_code = _unwrap(output, exit_code)
        if exit_code is None:
            exit_code = _stated_exit_code(output)
        if draft.command:
            draft.exit_code = exit_code
        failed = bool(exit_code) or output.startswith(_NEVER_RAN)
    else:  # Codex reports the end of a long command to the call that polls it
        failed = output.startswith(_SCRIPT_FAILED) or (output.startswith(_POLLED) and bool(_stated_exit_code(output)))
    if failed and status is Status.COMPLETED:
        status = Status.FAILED
    draft.output, draft.status, draft.attachments = output, status, attachments
    return seal(draft)


def _unwrap(output: str, exit_code: int | None) -> tuple[str, int | None]:
    """Codex wraps some results as JSON inside the string."""
    wrapper = section(parse_json(output, DEFAULT_LIMITS))
    stated = integer(section(wrapper.get("metadata")).get("exit_code"))
    if len(wrapper) == 2 and stated is not None and isinstance(wrapper.get("output"), str):
        return text(wrapper["output"]), stated
    return output, exit_code


def _stated_exit_code(output: str) -> int | None:
    if output.startswith(("Exit code", "Command: ", "Chunk ID: ", "Wall time: ")):
        start = output.find("\nChunk ID: ") + 1 if output.startswith("Command: ") else 0
        if header := _EXIT_HEADER.match(output, start):
            return int(header[1] or header[2])
    tail = output[-_FOOTER_CHARS:]
    footer = _EXIT_FOOTER.search(tail) if "Exit Code: " in tail or tail[-1:].isdigit() else None
    return int(footer[1]) if footer else None


def is_orphan_result(item: Item) -> bool:
    """Whether an imported item is a result whose call was not in the same input."""
    return item.kind is Kind.TOOL_CALL and item.call is not None and not item.call.arguments and not item.reply_id


def with_result(open_item: Item, result: Item) -> Item:
    """`open_item` with the output and status of the orphan `result`."""
    draft, earlier, later = reopen(open_item), open_item.original, result.original
    draft.original = earlier.then(later) if earlier and later else earlier or later
    return complete(draft, result.output, result.status, result.exit_code, result.attachments)
