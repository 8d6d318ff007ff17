"""What is left of an erased item, and how its content is recognised elsewhere."""

import re
from collections.abc import Callable, Iterable
from heapq import nlargest

from handoff_service.core.text import one_line
from handoff_service.core.thread.items import TOOL_KINDS, Item, Status, ToolCall
from handoff_service.core.thread.redact import Secret, is_distinctive

MARKER = "[erased]"
TITLE_CHARS = 80
"""An import with no title takes this much of the first user message."""

_TOKEN = re.compile(r"(?<![A-Za-z0-9_+-])[A-Za-z0-9_+-]{10,400}+(?![A-Za-z0-9_+-])")
_MIXED = re.compile(r"\d[A-Za-z]|[A-Za-z]\d|[A-Za-z][_-]\d{4}")
_ESCAPE = re.compile(r"\\[nrt]")
_WORD = re.compile(r"\w+")
_MOST_SECRETS = 50
_SECRET_START = 12
_QUOTED_WORDS = 5
_QUOTED_CHARS = 20


def erased(item: Item) -> Item:
    """The item with `MARKER` for its content. A call keeps its name and id, so that requests stay well formed."""
    call = item.call and ToolCall(item.call.name, "{}", item.call.call_id)
    return Item(
        item.kind,
        text="" if call and item.kind in TOOL_KINDS else MARKER,
        status=Status.INTERRUPTED if item.status is Status.IN_PROGRESS else item.status,
        call=call,
        output=MARKER if call else "",
        reply_id=item.reply_id,
        item_id=item.item_id,
        position=item.position,
        run_id=item.run_id,
        provider_thread_id=item.provider_thread_id,
    )


class Traces:
    """Recognises what some items said, in titles, summaries and notes that were made from them.

    `secrets` are those that `scan` finds in them, and then their distinctive tokens, longest first. `attachments` are
    the hashes of their attachments' bytes.
    """

    def __init__(self, *items: Item, scan: Callable[[str], Iterable[Secret]] = lambda _: ()) -> None:
        text = "\n".join(map(self.text_of, items))
        tokens = (token for token in _TOKEN.findall(_ESCAPE.sub(" ", text)) if _MIXED.search(token))
        found = (secret.value for secret in scan(text) if is_distinctive(secret.value))
        self.secrets = list(dict.fromkeys([*found, *nlargest(_MOST_SECRETS, dict.fromkeys(tokens), key=len)]))
        self.attachments = [it.content_hash for item in items for it in item.attachments if it.content_hash]
        self._words = _words(text)
        self._titles = {one_line(item.text, TITLE_CHARS) for item in items} - {""}

    @staticmethod
    def text_of(item: Item) -> str:
        """All the text that an item holds, shown or not."""
        parts = [item.text, item.command, item.output, item.change, *item.paths]
        parts += [item.call.arguments] if item.call else []
        parts += [part for it in item.attachments for part in (it.name, it.url, it.plain_text)]
        return "\n".join(filter(None, parts))

    def has_secret(self, text: str) -> bool:
        return any(secret in text for secret in self.secrets)

    def is_quoted_in(self, text: str) -> bool:
        """Whether `text` holds a secret, some words in a row, or the whole of a short item."""
        words = _words(text)
        if self.has_secret(text) or (self._words.strip() and self._words in words):
            return True
        each = words.split()
        runs = (" ".join(each[start : start + _QUOTED_WORDS]) for start in range(len(each) - _QUOTED_WORDS + 1))
        return any(f" {run} " in self._words for run in runs)

    def is_in_title(self, title: str) -> bool:
        """A title may be cut anywhere, even within a secret."""
        words = _words(title).rstrip()
        return (
            title in self._titles
            or (len(words) > _QUOTED_CHARS and words in self._words)
            or any(secret[:_SECRET_START] in title for secret in self.secrets)
        )


def _words(text: str) -> str:
    """With a space before and after each."""
    return f" {' '.join(_WORD.findall(text))} "
