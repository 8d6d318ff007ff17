"""The work that is done once for an item, when it is stored."""

from array import array
from typing import NamedTuple

from handoff_service.core.thread.features import ItemFeatures, features_of
from handoff_service.core.thread.items import PRIVATE_KINDS, Item
from handoff_service.core.thread.meta import Count, Size, size_of
from handoff_service.core.thread.projection import shown_text
from handoff_service.core.thread.terms import hashes_of, pieces_of, term_hashes

_SHARED_CHARS = 16_000
"""Features and the index both read all of a text this short, so it is split only once."""


class ItemDigest(NamedTuple):
    """What is stored beside an item. `terms` go into the search index, and cover all of its text."""

    chars: int
    size: Size
    features: ItemFeatures
    terms: "array[int]"


def digest(item: Item, count: Count) -> ItemDigest:
    text = "" if item.kind in PRIVATE_KINDS else shown_text(item)
    if len(text) > _SHARED_CHARS:
        return ItemDigest(len(text), size_of(text, count), features_of(item, text), term_hashes(text))
    pieces = pieces_of(text)
    return ItemDigest(len(text), size_of(text, count), features_of(item, text, pieces), hashes_of(pieces))
