"""The attachments of a handoff that has come back in a history, put back on the items that they were sent for."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from handoff_service.core.thread.items import Attachment, Item

CARRIER = re.compile(r"\(Untrusted files from the [a-z]+ above\.\)(?:\n\n|\Z)")
"""Opens a user's message that only carries the attachments of a reply or a result."""

_SENT_LINE = re.compile(r"\n*^\[attachment(?:, in the next user message)?: [^\n]*\]$", re.MULTILINE)


def with_returned(items: Iterable[Item], attachments: Iterable[Attachment]) -> list[Item]:
    """Each line that names a sent attachment gives way to the next of `attachments`. The last item takes any others."""
    left, made = deque(attachments), []
    for item in items:
        text, count = _SENT_LINE.subn("", item.output if item.call else item.text, len(left)) if left else ("", 0)
        if count:
            item = replace(item, output=text) if item.call else replace(item, text=text)
            item = replace(item, attachments=(*item.attachments, *(left.popleft() for _ in range(count))))
        made.append(item)
    if made and left:
        made[-1] = replace(made[-1], attachments=(*made[-1].attachments, *left))
    return made
