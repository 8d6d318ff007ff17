"""An item as a row. Packing is the costly part of a write, so it is done before the transaction."""

import json
from array import array
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

from handoff_service.core.serialise import dump, load
from handoff_service.core.text import compact_json
from handoff_service.core.thread.digest import ItemDigest
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import is_native_call


class PackedItem(NamedTuple):
    """The columns of `items`, and the terms for the index. `fingerprint` is a hash of `body`, the item's content."""

    position: int
    item_id: str
    revision: int
    undone: int
    pruned: int
    kind: str
    status: str
    run_id: str
    provider_thread_id: str
    epoch: int
    reply_key: str
    has_call: int
    chars: int
    tokens: int
    json_bytes: int
    text_bytes: int
    fingerprint: str
    gist: bytes
    body: bytes
    terms: "array[int]"


def pack(item: Item, digest: ItemDigest) -> PackedItem:
    body = compact_json(dump(replace(item, item_id="", position=0, run_id="", provider_thread_id=""))).encode()
    return PackedItem(
        position=item.position,
        item_id=item.item_id,
        revision=0,
        undone=0,
        pruned=0,
        kind=item.kind.value,
        status=item.status.value,
        run_id=item.run_id,
        provider_thread_id=item.provider_thread_id,
        epoch=0,
        reply_key=item.reply_id and blake2b(item.reply_id.encode(), digest_size=6).hexdigest(),
        has_call=int(is_native_call(item)),
        chars=digest.chars,
        tokens=digest.size.tokens,
        json_bytes=digest.size.json_bytes,
        text_bytes=digest.size.text_bytes,
        fingerprint=blake2b(body, digest_size=12).hexdigest(),
        gist=digest.features.pack(),
        body=body,
        terms=digest.terms,
    )


def unpack(body: bytes, position: int, item_id: str, run_id: str, provider_thread_id: str) -> Item:
    placed = {"position": position, "item_id": item_id, "run_id": run_id, "provider_thread_id": provider_thread_id}
    return load(Item, json.loads(body) | placed)
