"""An item as text. A handoff shows this text and `thread_read` returns it, so the two always agree."""

import json
import re
from collections.abc import Iterable

from handoff_service.core.text import one_line
from handoff_service.core.thread.items import TOOL_KINDS, Attachment, Item, Kind, Status

OUTPUT_LABEL = "quoted output:"
_ECHO = "[the same plan again]"
_SHORTEST_ECHO = 100
_TASK = re.compile(r"^- \[[ x]\] (.+?)(?: \(\w+\))?$", re.MULTILINE)

_CONFIRMATION = re.compile(
    r"(?:The file |File created |Success\. Updated the following files:|Successfully (?:replaced|wrote) "
    r"|Edit applied successfully|Wrote file successfully)[^\n]*+"
    r"(?:\n[AMD] [^\n]*+|\n *+\d++[→\t][^\n]*+)*+\s*+"
)

LABELS = {
    Kind.USER_MESSAGE: "user",
    Kind.ASSISTANT_MESSAGE: "assistant",
    Kind.SYSTEM_MESSAGE: "system message",
    Kind.COMMAND: "command",
    Kind.FILE_CHANGE: "file change",
    Kind.PLAN: "plan",
    Kind.TOOL_CALL: "tool call",
    Kind.ERROR: "error",
    Kind.INTERRUPTION: "interruption",
    Kind.SUMMARY: "summary",
    Kind.REASONING: "reasoning",
    Kind.PROVIDER_STATE: "provider state",
}


def reference(position: int) -> str:
    return f"#{position}"


def span(first: int, last: int) -> str:
    return reference(first) if first == last else f"{reference(first)}-{reference(last)}"


def describe(kind: Kind, status: Status) -> str:
    """The kind in words, with the status only when it is not "completed"."""
    return LABELS[kind] if status is Status.COMPLETED else f"{LABELS[kind]}, {status.replace('_', ' ')}"


def item_text(item: Item) -> str:
    """A message's own text; for tool activity, what was done and then what came back."""
    if item.kind not in TOOL_KINDS and not item.output:
        return item.text
    lines = [*_action(item), item.text]
    if item.output and not _is_confirmation(item):
        lines += [OUTPUT_LABEL, without_echo(item)]
    return "\n".join(filter(None, lines))


def without_echo(item: Item) -> str:
    """The item's output. Where a planning tool gives the whole plan back, a few words stand for that copy."""
    plan = item.text.strip() if item.kind is Kind.PLAN else ""
    if len(plan) <= _SHORTEST_ECHO:
        return item.output
    return _ECHO if _lists_tasks(item.output, plan) else item.output.replace(plan, _ECHO)


def shown_text(item: Item) -> str:
    """`item_text`, and a line that names each attachment."""
    return with_attachments(item_text(item), item)


def with_attachments(text: str, item: Item) -> str:
    if not item.attachments:
        return text
    return "\n".join(filter(None, [text, *map(_attachment_line, item.attachments)]))


def system_prompt(items: Iterable[Item]) -> str:
    """Leading system messages as one, since many templates take no more."""
    return "\n\n".join(item.text for item in items if item.text.strip())


def attachment_name(attachment: Attachment) -> str:
    return one_line(attachment.name or attachment.url or attachment.media_type or "file", 200)


def _attachment_line(attachment: Attachment) -> str:
    return f"[attachment, not replayed: {attachment_name(attachment)}]"


def _lists_tasks(output: str, plan: str) -> bool:
    """Whether `output` is only the plan's to-do list as a JSON array."""
    try:
        return [task["content"] for task in json.loads(output)] == (_TASK.findall(plan) or None)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False


def _is_confirmation(item: Item) -> bool:
    """Whether the output only says that a known change was made, or repeats it. One with a warning says more."""
    return bool(item.change and item.status is Status.COMPLETED and _CONFIRMATION.fullmatch(item.output))


def _action(item: Item) -> list[str]:
    if item.kind is Kind.COMMAND and item.command:
        return [f"$ {item.command}", f"exit code: {'unknown' if item.exit_code is None else item.exit_code}"]
    if item.kind is Kind.FILE_CHANGE and (item.paths or item.change):
        return [*item.paths, item.change]
    if item.call and item.kind in TOOL_KINDS:
        return [f"{item.call.name} {item.call.arguments}".strip()]
    return []


def extra_note(extra: str) -> str:
    """The line of `not_carried` for one of an original's extras."""
    return f"what only the recorded messages hold: {extra}"
