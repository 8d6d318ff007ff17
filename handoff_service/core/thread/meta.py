"""An item's metadata stands for it in planning, so that only the chosen items' text is ever loaded."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

from handoff_service.core.text import json_bytes
from handoff_service.core.thread.features import ItemFeatures, features_of
from handoff_service.core.thread.items import PRIVATE_KINDS, Attachment, Item, Kind, Status
from handoff_service.core.thread.projection import shown_text

Count = Callable[[str], int]


class Size(NamedTuple):
    """The size of an item's shown text: o200k tokens, bytes as a JSON string, and plain UTF-8 bytes."""

    tokens: int
    json_bytes: int
    text_bytes: int


def size_of(text: str, count: Count) -> Size:
    return Size(count(text), json_bytes(text), len(text.encode()))


class ItemMeta(Protocol):
    """An item without its text. `size` and `features` may be worked out on first use; the rest is always cheap."""

    @property
    def position(self) -> int: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def status(self) -> Status: ...
    @property
    def reply_id(self) -> str: ...
    @property
    def has_call(self) -> bool: ...
    @property
    def chars(self) -> int: ...
    @property
    def size(self) -> Size: ...
    @property
    def features(self) -> ItemFeatures: ...
    @property
    def attachments(self) -> tuple[Attachment, ...]: ...


E = TypeVar("E", bound=ItemMeta)


class LiveItemMeta:
    """The metadata of an item held in memory. An item that selection never weighs is never tokenised."""

    def __init__(self, item: Item, position: int, count: Count) -> None:
        self.item = item
        self.position = position
        self.kind = item.kind
        self.status = item.status
        self.reply_id = item.reply_id
        self.has_call = is_native_call(item)
        self.attachments = item.attachments
        self.text = shown_text(item)
        self.chars = len(self.text)
        self._count = count

    @cached_property
    def size(self) -> Size:
        return size_of(self.text, self._count)

    @cached_property
    def features(self) -> ItemFeatures:
        return features_of(self.item, self.text)


class StoredItemMeta(NamedTuple):
    """The metadata of a stored item.

    `revision` is the thread's version when the item last changed, and `epoch` that of its provider thread.
    """

    position: int
    kind: Kind
    status: Status
    reply_id: str
    has_call: bool
    chars: int
    size: Size
    features: ItemFeatures
    run_id: str
    provider_thread_id: str
    epoch: int
    revision: int
    attachments: tuple[Attachment, ...] = ()


def renewed(meta: StoredItemMeta, item: Item, count: Count) -> StoredItemMeta:
    """The metadata that an earlier release stored for `item`, as this release would store it."""
    text = "" if item.kind in PRIVATE_KINDS else shown_text(item)
    size = meta.size if len(text) == meta.chars else size_of(text, count)
    return meta._replace(chars=len(text), size=size, features=features_of(item, text))


def is_native_call(item: Item) -> bool:
    """Whether the item can be replayed as a call and its result. One that a provider ran is no client's call."""
    return bool(item.call and item.call.name and not (item.original and item.original.hosted))


class Range(NamedTuple):
    """Positions `first` to `last`. `item_count` is smaller than their number where reasoning lies between."""

    first: int
    last: int
    item_count: int


def ranges_of(metas: Iterable[ItemMeta], wanted: Callable[[int], bool]) -> list[Range]:
    """The runs of neighbouring items whose positions are `wanted`."""
    ranges = []
    first = last = count = 0
    for meta in metas:
        if wanted(meta.position):
            first, last, count = first if count else meta.position, meta.position, count + 1
        elif count:
            ranges.append(Range(first, last, count))
            count = 0
    return [*ranges, Range(first, last, count)] if count else ranges


def split_system(metas: Sequence[E]) -> tuple[list[E], list[E]]:
    """The leading system prompt, and the history after it that another provider may see."""
    shown = [meta for meta in metas if meta.kind not in PRIVATE_KINDS]
    start = next((n for n, meta in enumerate(shown) if meta.kind is not Kind.SYSTEM_MESSAGE), len(shown))
    return shown[:start], shown[start:]


def split_instructions(metas: Sequence[E]) -> tuple[list[E], list[E]]:
    """As `split_system`, for one request: system messages that end the thread are meant for it, and join the prompt."""
    system, history = split_system(metas)
    end = len(history)
    while end and history[end - 1].kind is Kind.SYSTEM_MESSAGE:
        end -= 1
    return system + history[end:], history[:end]
