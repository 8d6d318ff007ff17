"""What a read asks for and returns: one item in slices, or a page of items."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.read.readable import Readable
from handoff_service.core.read.slices import DEFAULT_SLICE, MAX_SLICE, slice_of
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Role, Status, role_of
from handoff_service.core.thread.model import Run
from handoff_service.core.thread.projection import reference
from handoff_service.core.work.record import WorkRecord
from handoff_service.core.work.text import RECORD_ID, whole_record_text

_NAMED_ATTACHMENTS = 20


class View(StrEnum):
    """Which items a page holds."""

    ACTIVITY = "activity"
    MESSAGES = "messages"

    @property
    def kinds(self) -> list[Kind]:
        if self is View.MESSAGES:
            return [Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE]
        return [kind for kind in Kind if kind not in PRIVATE_KINDS]


@dataclass(frozen=True, slots=True)
class ThreadRead:
    """A request for one item, or without `item_id` for a page."""

    thread_id: str
    item_id: str = ""
    text_offset: int = 0
    max_chars_per_item: int = 0
    view: View = View.ACTIVITY
    after_position: int = 0
    from_tail: bool = False
    limit: int = 0
    redact: bool = False

    @property
    def page_size(self) -> int:
        return min(self.limit or 20, 100)


@dataclass(frozen=True, slots=True)
class ItemSlice:
    """A part of an item's text, with what is known about the item."""

    item_id: str
    position: int
    kind: Kind
    status: Status
    role: Role
    run_id: str
    provider_thread_id: str
    text: str
    text_offset: int
    next_text_offset: int | None
    total_chars: int
    pruned: bool
    attachments: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ThreadText:
    """The result of a read: its slices in thread order, and where the next page starts."""

    thread_id: str
    items: tuple[ItemSlice, ...]
    runs: tuple[Run, ...] = ()
    next_after_position: int | None = None


def item_slice(item: Item, content: Readable, request: ThreadRead, *, pruned: bool = False) -> ItemSlice:
    """The slice that `request` asks for. `content` is `readable(item)`, which a caller may have cached."""
    piece = slice_of(content.text, request.text_offset, min(request.max_chars_per_item or DEFAULT_SLICE, MAX_SLICE))
    return ItemSlice(
        item_id=item.item_id,
        position=item.position,
        kind=item.kind,
        status=item.status,
        role=role_of(item.kind),
        run_id=item.run_id,
        provider_thread_id=item.provider_thread_id,
        text=piece.text,
        text_offset=request.text_offset,
        next_text_offset=piece.next_offset,
        total_chars=len(content.text),
        pruned=pruned,
        attachments=content.attachments[:_NAMED_ATTACHMENTS],
    )


def record_item(record: WorkRecord, items: Mapping[int, Item]) -> Item:
    """The whole record of the work, to be read like a summary. `items` are those at `record.positions`."""
    return Item(Kind.SUMMARY, whole_record_text(record, items), item_id=RECORD_ID, position=record.first)


def no_such_item(name: str, last_position: int) -> HandoffError:
    advice = f"use a reference from #1 to {reference(last_position)}" if last_position else "the thread is empty"
    return HandoffError(Reason.ITEM_NOT_FOUND, f"no item {name!r}: {advice}", item_id=name)


def private_item(name: str) -> HandoffError:
    return HandoffError(Reason.ITEM_NOT_FOUND, f"item {name!r} is private to the model that wrote it", item_id=name)
