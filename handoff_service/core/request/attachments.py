"""Attachments in a conversation: holding them to a target's limits, counting them, and naming those left out.

An attachment that reaches a renderer with its content is sent, and one without is named.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import count
from typing import NamedTuple

from handoff_service.core.budget.media_limits import MediaLimits, MediaLoad, MediaSupport
from handoff_service.core.request.conversation import Conversation, Message, Recorded, Step, ToolUses, portable
from handoff_service.core.text import json_bytes
from handoff_service.core.thread.items import Attachment, Item, Role
from handoff_service.core.thread.projection import attachment_name

_REFILL_SHARE = 0.9
"""The oldest attachments go a few at a time, so that most requests still begin as the last one did."""

_MOST_NAMED = 3


class Refusal(StrEnum):
    """Why an attachment that the target could read is not sent."""

    TOO_LARGE = "too large for the target"
    TOO_MANY = "over the target's limits for one request"
    NO_ROOM = "too large for the window"


class SentAttachments(NamedTuple):
    """What a request's attachments came to: their `bytes` beside its `text_bytes`, and those that a limit left out."""

    bytes: int = 0
    text_bytes: int = 0
    refused: Sequence[tuple[Attachment, Refusal]] = ()

    @property
    def dropped(self) -> int:
        """How many of the oldest made way for newer ones."""
        return sum(why is Refusal.TOO_MANY for _, why in self.refused)


def named_only(attachment: Attachment) -> Attachment:
    return Attachment(attachment.name or attachment.url, attachment.media_type)


def keeping(item: Item, indexes: Iterable[int] = ()) -> Item:
    """`item` with the content of only the attachments at `indexes`."""
    kept = set(indexes)
    files = tuple(it if n in kept or not it.has_content else named_only(it) for n, it in enumerate(item.attachments))
    return item if files == item.attachments else replace(item, attachments=files)


def set_apart(item: Item) -> tuple[Item, tuple[Attachment, ...]]:
    """`item` with only the attachments that its text names, and the others, which have content to send."""
    sent = tuple(it for it in item.attachments if it.has_content)
    named = tuple(it for it in item.attachments if not it.has_content)
    return (replace(item, attachments=named) if sent else item), sent


def with_data(attachment: Attachment, contents: Mapping[str, bytes]) -> Attachment:
    """`attachment` with its stored bytes, or its name alone if `contents` lacks them."""
    if attachment.data or not attachment.content_hash:
        return attachment
    data = contents.get(attachment.content_hash)
    return replace(attachment, data=data) if data else named_only(attachment)


def attachments_in(steps: Iterable[Step | Recorded]) -> Iterator[Attachment]:
    for step in portable(steps):
        if isinstance(step, Message):
            yield from step.attachments
        elif isinstance(step, ToolUses):
            yield from (it for use in step.uses for it in use.attachments)


def unloaded_hashes(steps: Iterable[Step | Recorded]) -> set[str]:
    return {it.content_hash for it in attachments_in(steps) if it.content_hash and not it.data}


def with_contents(conversation: Conversation, contents: Mapping[str, bytes]) -> Conversation:
    steps = (_changed_within(step, lambda it: with_data(it, contents)) for step in conversation.steps)
    return replace(conversation, steps=tuple(steps))


def without_content(steps: Iterable[Step]) -> tuple[Step, ...]:
    """The steps as they are counted as text. An attachment's content has a price of its own."""
    return tuple(
        _changed(step, _left_out if isinstance(step, Message) and step.role is Role.USER else _emptied)
        for step in steps
    )


def within_limits(
    conversation: Conversation, media: MediaSupport, *, ends_on_turn: bool = False
) -> tuple[Conversation, SentAttachments]:
    """Name what the target cannot take, and then the oldest attachments until the rest are within its limits."""
    if not any(attachments_in(conversation.steps)):
        return conversation, SentAttachments()
    text_bytes = _text_bytes(conversation)
    limits, new_turn = media.beside(text_bytes), conversation.steps[-1] if ends_on_turn else None
    numbers, load = count(), MediaLoad()
    kept: deque[tuple[int, Attachment]] = deque()
    refused: list[tuple[Attachment, Refusal]] = []
    for step in conversation.steps:
        older = len(kept)
        for it, number in zip(attachments_in([step]), numbers, strict=False):
            if not (it.has_content and media.reads(it) and (media.replay or step is new_turn)):
                continue
            if limits.takes(it):
                kept.append((number, it))
                load = load.plus(limits.load(it))
            else:
                refused.append((it, Refusal.TOO_LARGE))
        share = 1.0 if limits.hold(load) else _REFILL_SHARE
        while not limits.hold(load, share if older > 0 else 1.0):
            _, oldest = kept.popleft()
            load, older = load.plus(limits.load(oldest), -1), older - 1
            refused.append((oldest, Refusal.TOO_MANY))
    sent, numbers = {number for number, _ in kept}, count()
    steps = (
        _changed_within(step, lambda it: it if next(numbers) in sent else named_only(it)) for step in conversation.steps
    )
    return replace(conversation, steps=tuple(steps)), SentAttachments(load.bytes, text_bytes, refused)


def refusal(attachment: Attachment, limits: MediaLimits, load: MediaLoad) -> Refusal | None:
    """Why it cannot join a request that holds `load` already."""
    if not limits.takes(attachment):
        return Refusal.TOO_LARGE
    return None if limits.hold(load.plus(limits.load(attachment))) else Refusal.TOO_MANY


def refusal_warnings(refused: Sequence[tuple[Attachment, Refusal]]) -> tuple[str, ...]:
    warnings = []
    for reason in Refusal:
        if names := [attachment_name(it) for it, why in refused if why is reason]:
            distinct = list(dict.fromkeys(names))
            listed = ", ".join(distinct[:_MOST_NAMED]) + (" and others" if distinct[_MOST_NAMED:] else "")
            warnings.append(f"attachments {reason} are named but not sent ({len(names):,}): {listed}")
    return tuple(warnings)


def _changed_within(step: Step | Recorded, change: Callable[[Attachment], Attachment]) -> Step | Recorded:
    if isinstance(step, Recorded):
        return replace(step, steps=tuple(_changed(it, change) for it in step.steps))
    return _changed(step, change)


def _changed(step: Step, change: Callable[[Attachment], Attachment | None]) -> Step:
    def changed(attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        return tuple(filter(None, map(change, attachments)))

    if isinstance(step, Message) and step.attachments:
        return replace(step, attachments=changed(step.attachments))
    if isinstance(step, ToolUses) and any(use.attachments for use in step.uses):
        return replace(step, uses=tuple(replace(use, attachments=changed(use.attachments)) for use in step.uses))
    return step


def _left_out(attachment: Attachment) -> Attachment | None:
    return None if attachment.has_content else attachment


def _emptied(attachment: Attachment) -> Attachment | None:
    """As if its bytes were not loaded, so that a message which is added to carry it is still counted."""
    if attachment.is_text:
        return _left_out(attachment)
    return (
        replace(attachment, data=b"", content_hash="-", size_bytes=attachment.size) if attachment.data else attachment
    )


def _text_bytes(conversation: Conversation) -> int:
    texts = [conversation.system, *(tool.description + tool.parameters_json for tool in conversation.tools)]
    for step in portable(conversation.steps):
        if isinstance(step, ToolUses):
            texts += (text for use in step.uses for text in (use.call.arguments, use.result))
        else:
            texts.append(step.text if isinstance(step, Message) else step.data_json)
    return sum(map(json_bytes, texts))
