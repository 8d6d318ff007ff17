"""A thread as a file: JSON that restores without loss, or Markdown to read."""

import json
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, repeat
from typing import IO

import anyio

from handoff_service.core.limits import MIB
from handoff_service.core.serialise import dump
from handoff_service.core.text import compact_json, one_line, printable
from handoff_service.core.thread.items import PRIVATE_KINDS, Item
from handoff_service.core.thread.model import Thread
from handoff_service.core.thread.projection import describe, reference, shown_text
from handoff_service.store import Tx, bulk
from handoff_service.store.database import Access
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.scratch import scratch_space
from handoff_service.usecases.common.service import Caller, Service

EXPORT_KEY = "handoff_export"
EXPORT_VERSIONS = (1, 2)
"""Version 2 gives each attachment a `content_hash`, and its `data` only in the first item that has that content. A
thread with no attachments' bytes is written as version 1, which every release reads."""

_BACKTICKS = re.compile("`+")


class ExportFormat(StrEnum):
    """What an export is written as."""

    JSON = "json"
    MARKDOWN = "markdown"


@dataclass(frozen=True, slots=True)
class ExportThread:
    """The request of `ExportThread`."""

    thread_id: str
    format: ExportFormat = ExportFormat.JSON


@dataclass(frozen=True, slots=True)
class Chunk:
    """A piece of a stream of bytes."""

    chunk: bytes = b""


@dataclass(frozen=True, slots=True)
class ExportedItem:
    """An item in a JSON export, with the state of its row."""

    item: Item
    revision: int
    epoch: int = 0
    undone: bool = False
    pruned: bool = False
    erased: bool = False


async def export_thread(service: Service, caller: Caller, request: ExportThread) -> AsyncIterator[Chunk]:
    """The export is written out first, so that a slow reader does not hold a transaction open."""
    with scratch_space(), tempfile.SpooledTemporaryFile(8 * MIB) as file:
        async with service.store.long_read(Access.EXPORT) as tx:
            await write_export(tx, await tx.threads.get(caller.tenant, request.thread_id), request.format, file)
        file.seek(0)
        while chunk := await anyio.to_thread.run_sync(file.read, MIB):
            yield Chunk(chunk)


async def write_export(tx: Tx, row: ThreadRow, format: ExportFormat, file: IO[bytes]) -> None:
    async for pieces in _json(tx, row) if format is ExportFormat.JSON else _markdown(tx, row):
        await bulk.run(file.writelines, map(str.encode, bulk.paced(pieces)))


async def _json(tx: Tx, row: ThreadRow) -> AsyncIterator[Iterable[str]]:
    """One document, with one item or record on each line."""
    thread = compact_json(dump(row.thread))
    version = 2 if await tx.blobs.any_in(row.key) else 1
    yield [f'{{"{EXPORT_KEY}":{version},"thread":{thread},"version":{row.version},"items":[']
    async for page in _pages_with_data(tx, row):
        yield (
            ("\n" if item_row.position == 1 else ",\n") + compact_json(dump(_exported(item_row, item)))
            for item_row, item in page
        )
    yield ['\n],"records":[']
    separator = "\n"
    async for records in tx.records.all_raw(row.key):
        lines = (compact_json({"shelf": record.shelf, "value": json.loads(record.body)}) for record in records)
        yield chain.from_iterable(zip(chain([separator], repeat(",\n")), lines, strict=False))
        separator = ",\n"
    yield ["\n]}\n"]


def _exported(row: ItemRow, item: Item) -> ExportedItem:
    return ExportedItem(item, row.revision, row.epoch, bool(row.undone), bool(row.pruned), row.erased)


async def _markdown(tx: Tx, row: ThreadRow) -> AsyncIterator[Iterable[str]]:
    yield [markdown_of_thread(row.thread)]
    async for page in _pages(tx, row):
        yield (markdown_of_item(item) for item_row, item in page if not item_row.undone)


def markdown_of_thread(thread: Thread) -> str:
    name = one_line(f"{thread.thread_id} {thread.title}", 800)
    return f"# Thread\n\n{_fenced(name)}"


def markdown_of_item(item: Item) -> str:
    if item.kind in PRIVATE_KINDS:
        return ""
    return f"\n## {reference(item.position)} {describe(item.kind, item.status)}\n\n{_fenced(shown_text(item))}"


async def _pages(tx: Tx, row: ThreadRow) -> AsyncIterator[list[tuple[ItemRow, Item]]]:
    async for item_rows in tx.items.all_rows(row.key):
        items = await tx.items.load(row.key, [item_row.position for item_row in item_rows])
        yield [(item_row, items[item_row.position]) for item_row in item_rows]


async def _pages_with_data(tx: Tx, row: ThreadRow) -> AsyncIterator[list[tuple[ItemRow, Item]]]:
    """An item that brings new bytes ends its page, so that no more than one item's are in memory."""
    written = {""}
    async for page in _pages(tx, row):
        start = 0
        for index, (item_row, item) in enumerate(page):
            if hashes := {it.content_hash for it in item.attachments} - written:
                filled = await tx.blobs.fill(row.key, [item], lambda it: it.content_hash not in written)
                yield [*page[start:index], (item_row, filled[item_row.position])]
                start = index + 1
                written.update(hashes)
        yield page[start:]


def _fenced(text: str) -> str:
    """In a fence longer than any in the text, so that none of it is read as Markdown or HTML, nor by a terminal."""
    fence = "`" * max([3, *(len(run) + 1 for run in _BACKTICKS.findall(text))])
    return f"{fence}text\n{printable(text)}\n{fence}\n"
