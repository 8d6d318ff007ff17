"""Erasing from archives. An archive may be the only copy of pruned items, so it is rewritten, never removed."""

import json
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import IO

from handoff_service.core.serialise import dump, load
from handoff_service.core.summaries.coverage import Summary, outermost
from handoff_service.core.text import compact_json
from handoff_service.core.thread.erasure import Traces, erased
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.model import Thread
from handoff_service.store import bulk
from handoff_service.store.packing import pack_content
from handoff_service.store.record_types import RECORD_TYPES, SUMMARIES, StoredSummary
from handoff_service.store.tables.records import RawRecord
from handoff_service.usecases.erase.derived import Derived
from handoff_service.usecases.summaries.archive import replacing
from handoff_service.usecases.threads.branches import identity_of
from handoff_service.usecases.threads.export import ExportedItem, markdown_of_item, markdown_of_thread


@dataclass(frozen=True, slots=True)
class Sought:
    """What to erase: the `places`, each a thread's `identity_of` and an item's id, and any item of an id and content.

    The second finds the item in the archives of threads that were deleted.
    """

    traces: Traces
    places: Set[tuple[str, str]]
    contents: Set[tuple[str, str]]

    def is_item(self, thread: Thread, item: Item) -> bool:
        if (identity_of(thread), item.item_id) in self.places:
            return True
        return any(item.item_id == id and pack_content(item).fingerprint == mark for id, mark in self.contents)


def erase_from_archive(path: Path, sought: Sought) -> bool:
    """Rewrite a JSON archive and the Markdown beside it, if they hold anything of the item. An item is one line."""
    with path.open("rb") as old:
        head = json.loads(old.readline() + b"]}")
        thread, start = load(Thread, head["thread"]), old.tell()
        found = [it for it in _items(old) if sought.is_item(thread, it.item) and not it.erased]
        readable = [it.item for it in found if not it.pruned]
        traces = Traces(*readable) if readable else sought.traces
        derived = Derived(traces, [it.item.position for it in found], unread=len(readable) < len(found))
        titled = replace(thread, title=derived.title(thread.title))
        if not found and titled == thread:
            return False
        old.seek(start)
        # The JSON is replaced last, since it is what tells a retry that there is work left.
        with replacing(path) as new, replacing(path.with_suffix(".md")) as markdown:
            new.write(compact_json(head | {"thread": dump(titled)}).removesuffix("]}").encode())
            markdown.write(markdown_of_thread(titled).encode())
            for number, exported in enumerate(_without(_items(old), found)):
                new.write((",\n" if number else "\n").encode() + compact_json(dump(exported)).encode())
                markdown.write(b"" if exported.undone else markdown_of_item(exported.item).encode())
            new.write(b'\n],"records":[')
            for number, record in enumerate(_records(old, derived)):
                line = compact_json({"shelf": record.shelf, "value": json.loads(record.body)})
                new.write((",\n" if number else "\n").encode() + line.encode())
            new.write(b"\n]}\n")
    return True


def _lines(file: IO[bytes]) -> Iterator[object]:
    """The values up to the end of the list that `file` is in."""
    for line in bulk.paced(takewhile(lambda line: not line.startswith(b"]"), file)):
        yield json.loads(line.rstrip().removesuffix(b","))


def _items(file: IO[bytes]) -> Iterator[ExportedItem]:
    return (load(ExportedItem, value) for value in _lines(file))


def _without(items: Iterable[ExportedItem], found: list[ExportedItem]) -> Iterator[ExportedItem]:
    """An export has each attachment's bytes once. Those of an erased item pass to the next item that has them."""
    positions = {it.item.position for it in found}
    loose = {it.content_hash: it.data for one in found for it in one.item.attachments if it.content_hash and it.data}
    for exported in items:
        item = exported.item
        if item.position in positions:
            yield replace(exported, item=erased(item), erased=True)
        else:
            filled = tuple(replace(it, data=loose.pop(it.content_hash, it.data)) for it in item.attachments)
            yield replace(exported, item=replace(item, attachments=filled))


def _records(file: IO[bytes], derived: Derived) -> Iterator[RawRecord]:
    summaries: list[Summary] = []
    for value in _lines(file):
        assert isinstance(value, dict)
        record_type = RECORD_TYPES[value["shelf"]]
        stored = load(record_type.cls, value["value"])
        if record_type is SUMMARIES:
            summaries += filter(None, [derived.summary(stored.summary)])
        elif record := derived.record(record_type.raw(stored)):
            yield record
    outer = outermost(summaries)
    yield from (SUMMARIES.raw(StoredSummary(summary, summary not in outer)) for summary in summaries)
