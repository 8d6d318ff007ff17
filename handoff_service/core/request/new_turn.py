"""The one rule for which message is a request's new turn, so that no view sends it twice."""

from collections.abc import Sequence
from dataclasses import replace

from handoff_service.core.thread.items import PRIVATE_KINDS, Attachment, Item, Kind
from handoff_service.core.thread.meta import ItemMeta

_PASSED_OVER = PRIVATE_KINDS | {Kind.SYSTEM_MESSAGE}


def unanswered_request(metas: Sequence[ItemMeta]) -> int | None:
    """The position of the user message that ends a thread, if one does. System messages may follow it."""
    last = next((meta for meta in reversed(metas) if meta.kind not in _PASSED_OVER), None)
    return last.position if last and last.kind is Kind.USER_MESSAGE else None


def new_turn(
    text: str, attachments: tuple[Attachment, ...], unanswered: Item | None, last_position: int
) -> Item | None:
    """The user message that the target is to answer, or None if it is to carry on.

    That is the thread's `unanswered` message, unless the caller's `text` is a different one, which then follows the
    thread's `last_position`.
    """
    text = text if text.strip() else ""
    if unanswered and text in ("", unanswered.text):
        return replace(unanswered, attachments=attachments) if attachments else unanswered
    if text or attachments:
        return Item(Kind.USER_MESSAGE, text, attachments=attachments, position=last_position + 1)
    return None
