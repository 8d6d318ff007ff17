"""The one rule for which message is a request's new turn, so that no view sends it twice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from handoff_service.core.thread.items import PRIVATE_KINDS, Attachment, Item, Kind
from handoff_service.core.thread.meta import ItemMeta

T = TypeVar("T", Item, ItemMeta)

_PASSED_OVER = PRIVATE_KINDS | {Kind.SYSTEM_MESSAGE}


def last_said(things: Sequence[T]) -> T | None:
    """The last item that is neither a system message nor reasoning."""
    return next((it for it in reversed(things) if it.kind not in _PASSED_OVER), None)


def unanswered_request(metas: Sequence[ItemMeta]) -> int | None:
    """The position of the user message that ends a thread, if one does. System messages may follow it."""
    last = last_said(metas)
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
