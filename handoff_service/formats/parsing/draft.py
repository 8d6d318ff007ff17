"""An item that is still being put together."""

from dataclasses import field, fields, make_dataclass
from operator import attrgetter
from typing import Any

from handoff_service.core.thread.items import Item

Draft: Any = make_dataclass("Draft", [(f.name, f.type, field(default=f.default)) for f in fields(Item)], slots=True)
"""`Item`'s mutable twin, so that a call can wait in its place for its result."""

_VALUES = attrgetter(*(f.name for f in fields(Item)))


def seal(draft: Any) -> Item:
    """Turn `draft` into an `Item` in place.

    The two classes have the same slots. A frozen dataclass takes several times longer to construct than this, which
    would be most of the cost of reading a message list.
    """
    draft.__class__ = Item
    item: Item = draft
    return item


def reopen(item: Item) -> Any:
    return Draft(*_VALUES(item))


def placed(item: Item, position: int) -> Item:
    """A copy of `item` at a position, made several times quicker than by `replace`."""
    draft = reopen(item)
    draft.position = position
    return seal(draft)
