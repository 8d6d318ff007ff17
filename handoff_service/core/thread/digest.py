"""The work that is done once for an item, when it is stored."""

from array import array
from typing import NamedTuple

from handoff_service.core.thread.features import ItemFeatures, features_of
from handoff_service.core.thread.items import PRIVATE_KINDS, Item
from handoff_service.core.thread.meta import Count, Size, size_of
from handoff_service.core.thread.projection import shown_text
from handoff_service.core.thread.terms import term_hashes


class ItemDigest(NamedTuple):
    """What is stored beside an item. `terms` go into the search index, and cover all of its text."""

    chars: int
    size: Size
    features: ItemFeatures
    terms: "array[int]"


def digest(item: Item, count: Count) -> ItemDigest:
    text = "" if item.kind in PRIVATE_KINDS else shown_text(item)
    return ItemDigest(len(text), size_of(text, count), features_of(item, text), term_hashes(text))
