"""An item as a row. Packing is the costly part of a write, so it is done before the transaction."""

import json
from array import array
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

from handoff_service.core.serialise import dump, load
from handoff_service.core.text import LONG_TEXT_CHARS, compact_json, json_pieces
from handoff_service.core.thread.digest import ItemDigest
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import is_native_call

ERASED = "erased"
"""The fingerprint of an erased item, which keeps no hash of what it held."""


class PackedItem(NamedTuple):
    """The columns of `items`, then the terms for the index and the attachments' bytes by their hash.

    `fingerprint` is a hash of `body`, the item without those bytes, less its `original`. `attachments` repeats that
    part of `body`, so that a view can be planned without reading bodies.
    """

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
    attachments: str
    terms: "array[int]"
    blobs: dict[str, bytes]

    @property
    def size(self) -> int:
        """In bytes, of the content that it holds."""
        return len(self.body) + sum(map(len, self.blobs.values()))


class PackedContent(NamedTuple):
    """The fields of a `PackedItem` that hold the item's content."""

    fingerprint: str
    body: bytes
    attachments: str
    blobs: dict[str, bytes]


def pack_content(item: Item) -> PackedContent:
    """An attachment's bytes are set apart if it has a `content_hash`."""
    blobs = {
        it.content_hash: it.data for it in sorted(item.attachments, key=lambda it: len(it.data)) if it.content_hash
    }
    attachments = tuple(replace(it, data=b"") if it.content_hash else it for it in item.attachments)
    fields = dump(replace(item, attachments=attachments, item_id="", position=0, run_id="", provider_thread_id=""))
    original = fields.pop("original", None)  # the same item, however it was spelled and wherever its cache marks were
    is_long = len(item.text) + len(item.output) > LONG_TEXT_CHARS
    content = b"".join(json_pieces(fields)) if is_long else compact_json(fields).encode()
    body = b'%s,"original":%s}' % (content[:-1], compact_json(original).encode()) if original else content
    listed = compact_json(fields["attachments"]) if attachments else ""
    return PackedContent(blake2b(content, digest_size=12).hexdigest(), body, listed, blobs)


def pack(item: Item, digest: ItemDigest) -> PackedItem:
    content = pack_content(item)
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
        fingerprint=content.fingerprint,
        gist=digest.features.pack(),
        body=content.body,
        attachments=content.attachments,
        terms=digest.terms,
        blobs=content.blobs,
    )


def unpack(body: bytes, position: int, item_id: str, run_id: str, provider_thread_id: str) -> Item:
    placed = {"position": position, "item_id": item_id, "run_id": run_id, "provider_thread_id": provider_thread_id}
    return load(Item, json.loads(body) | placed)
