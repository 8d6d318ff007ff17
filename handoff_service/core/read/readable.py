"""The text of an item that reads and searches can see."""

from typing import NamedTuple

from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.projection import attachment_name, item_text


class Readable(NamedTuple):
    """An item's text, which offsets refer to, its attachments' names, and the arguments of a command's call."""

    text: str
    attachments: tuple[str, ...]
    arguments: str


def readable(item: Item) -> Readable:
    """All that a read or a search may return or match. Summaries, notes and the record of the work come as items."""
    arguments = item.call.arguments if item.call and item.kind is Kind.COMMAND else ""
    return Readable(item_text(item), tuple(map(attachment_name, item.attachments)), arguments)
