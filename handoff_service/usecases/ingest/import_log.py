"""Importing a log, or the part of it that is new."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from operator import attrgetter
from pathlib import Path

import anyio

from handoff_service.core.handoff.unnest import Unnester
from handoff_service.core.text import compact_json, one_line
from handoff_service.core.thread.items import Attachment, Item, Status
from handoff_service.core.thread.model import ModelSelection, ProviderThread, Thread
from handoff_service.store import Tx, bulk
from handoff_service.store.packing import PackedItem
from handoff_service.store.record_types import SOURCES, ImportedSource
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.records import RawRecord
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.scratch import scratch_path, scratch_space
from handoff_service.usecases.common.service import Caller, Service, new_id, now
from handoff_service.usecases.ingest.matching import match_items, matching_for
from handoff_service.usecases.ingest.proof import read_with_proof
from handoff_service.usecases.ingest.redaction import StoringFilter
from handoff_service.usecases.ingest.restore import is_export, restore_export
from handoff_service.usecases.ingest.staging import ImportProgress, Spool, Staged, stage_log
from handoff_service.usecases.ingest.upkeep import after_new_items
from handoff_service.usecases.ingest.writer import ThreadWriter
from handoff_service.usecases.threads.manage import MAX_TITLE_CHARS, checked_title, derived_id

_REPORT_SECONDS = 0.25
_READING_SHARE = 0.8
_MOST_CANDIDATES = 50
_OPENING_BYTES = 32
_OUTCOME = attrgetter("status", "output", "exit_code")


@dataclass(frozen=True, slots=True)
class ImportChunk:
    """One message of the `ImportLog` request stream: a piece of the file, and where to store it."""

    chunk: bytes = b""
    thread_id: str = ""
    project: str = ""
    title: str = ""
    conversation: str = ""


@dataclass(frozen=True, slots=True)
class Imported:
    """One message of the `ImportLog` response stream: the progress so far, or at the end what was stored."""

    progress: float = 1.0
    thread_id: str = ""
    format: str = ""
    added_items: int = 0
    updated_items: int = 0
    undone_items: int = 0
    last_position: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    provider_thread_id: str = ""
    tool_definitions_json: str = ""


async def import_log(service: Service, caller: Caller, chunks: AsyncIterator[ImportChunk]) -> AsyncIterator[Imported]:
    """Yields progress, and last the result. Closing the iterator stops the work and stores nothing."""
    progress = ImportProgress()
    task = asyncio.create_task(_receive_and_store(service, caller, chunks, progress))
    try:
        with progress:
            while not (await asyncio.wait([task], timeout=_REPORT_SECONDS))[0]:
                yield Imported(progress.done)
        yield task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _receive_and_store(
    service: Service, caller: Caller, chunks: AsyncIterator[ImportChunk], progress: ImportProgress
) -> Imported:
    limits = service.settings.limits
    reading = progress.stage(0, _READING_SHARE)
    with scratch_space(), scratch_path() as path, closing(Spool(limits, progress)) as spool:
        request, hide = await _receive(service, caller, chunks, path), StoringFilter(service)
        request = replace(request, title=hide.text(request.title))
        if await anyio.to_thread.run_sync(is_export, path, limits):
            named = Thread(request.thread_id, request.title, request.project)
            thread, added = await restore_export(service, caller, path, spool, reading, named)
            return Imported(1.0, thread.thread_id, "handoff", added, last_position=thread.last_position)

        async def stage(unnester: Unnester) -> Staged:
            spool.clear()
            return await bulk.run(stage_log, path, unnester, spool, limits, reading, request.conversation, hide)

        async def continued(tx: Tx, staged: Staged) -> str:
            row = await _continued(tx, caller, request, staged, spool)
            return row.thread.thread_id if row else ""

        staged = await read_with_proof(service, caller, stage, request.thread_id or continued)
        request = replace(request, title=hide.text(request.title))  # again, now that the log's secrets are known
        async with service.store.write() as tx:
            row = await _destination(tx, caller, request, staged, spool)
            surprises = await _surprises(tx, caller, request, row, staged, spool)
            imported = await _store(ThreadWriter(tx, row, limits), staged, spool, progress)
    after_new_items(service, caller, row)
    return replace(imported, warnings=(*imported.warnings, *surprises))


async def _receive(service: Service, caller: Caller, chunks: AsyncIterator[ImportChunk], path: Path) -> ImportChunk:
    """A thread that is named must exist, unless the file is an export. Its opening is enough to tell."""
    first, size, opening, limits = None, 0, 0, service.settings.limits
    with path.open("wb") as file:
        async for message in chunks:
            first = first or replace(message, chunk=b"", title=checked_title(message.title))
            size += len(message.chunk)
            limits.check("log_bytes", size, "the log's size in bytes")
            await anyio.to_thread.run_sync(file.write, message.chunk)
            if first.thread_id and opening < _OPENING_BYTES:
                opening += len(message.chunk.translate(None, b" \t\r\n\0"))
                file.flush()
                if opening >= _OPENING_BYTES and not await anyio.to_thread.run_sync(is_export, path, limits):
                    async with service.store.read(snapshot=False) as tx:
                        await tx.threads.get(caller.tenant, first.thread_id)
    return first or ImportChunk()


def _source_id(staged: Staged) -> str:
    return staged.provider_thread_id or staged.opening_id or staged.prefix


async def _holders(tx: Tx, caller: Caller, staged: Staged) -> list[str]:
    return (await tx.records.threads_with_source(caller.tenant, _source_id(staged)))[:_MOST_CANDIDATES]


async def _continued(tx: Tx, caller: Caller, request: ImportChunk, staged: Staged, spool: Spool) -> ThreadRow | None:
    """The thread that holds this log already, or else the one whose handoff the log starts from."""
    for thread_id in filter(None, [*await _holders(tx, caller, staged), staged.continues]):
        row = await tx.threads.find(caller.tenant, thread_id)
        if row is None or (request.project and request.project != row.thread.project):
            continue
        if staged.provider_thread_id or thread_id == staged.continues or await _grew_from(tx, row, staged, spool):
            return row
    return None


async def _destination(tx: Tx, caller: Caller, request: ImportChunk, staged: Staged, spool: Spool) -> ThreadRow:
    """The thread that was named, or that the log continues, or else a new one. It is locked."""
    if request.thread_id:
        return await tx.threads.lock(caller.tenant, request.thread_id)
    if row := await _continued(tx, caller, request, staged, spool):
        locked = await tx.threads.lock(caller.tenant, row.thread.thread_id)
        # Another server may have continued a list in another way while this one waited.
        is_settled = staged.provider_thread_id or staged.continues or locked.version == row.version + 1
        if is_settled or await _grew_from(tx, locked, staged, spool):
            return locked
    title = request.title or one_line(staged.info.title, MAX_TITLE_CHARS) or staged.first_words
    # The id follows from the log, so that the same file gives the same handoff, and two imports at once meet.
    thread_id = derived_id(request.project, staged.provider_thread_id or staged.content)
    thread = Thread(thread_id, title, request.project)
    while (row := await tx.threads.create(caller.tenant, thread, now())) is None:
        row = await tx.threads.lock(caller.tenant, thread.thread_id)
        if staged.provider_thread_id or await _grew_from(tx, row, staged, spool):
            break
        thread = replace(thread, thread_id=new_id("t"))
    return row


async def _surprises(
    tx: Tx, caller: Caller, request: ImportChunk, row: ThreadRow, staged: Staged, spool: Spool
) -> list[str]:
    """Where the destination is not what the request's project and title suggest."""
    thread = row.thread
    warnings = [
        f"thread {thread.thread_id!r} exists, and keeps its {name}: only a new thread takes one"
        for name in ("project", "title")
        if getattr(request, name) not in ("", getattr(thread, name))
    ]
    if request.project and not (request.thread_id or thread.last_position):
        for thread_id in await _holders(tx, caller, staged):
            other = await tx.threads.find(caller.tenant, thread_id)
            if other is None or other.thread.project == request.project:
                continue
            if staged.provider_thread_id or await _grew_from(tx, other, staged, spool):
                return [*warnings, f"thread {thread_id!r} holds this log outside the project, so this is a second one"]
    return warnings


async def _grew_from(tx: Tx, row: ThreadRow, staged: Staged, spool: Spool) -> bool:
    """A message list has no id, and many start alike. It is the same one only if it holds all that was imported."""
    source = await tx.records.get(SOURCES, row.key, _source_id(staged))
    if source is None or not source.tip_id:
        return source is not None
    if await _repeats(tx, row, spool, source.tip_id):
        return True
    return not source.ids_agree and (await match_items(tx, row, staged, spool, source)).holds_all


async def _repeats(tx: Tx, row: ThreadRow, spool: Spool, tip_id: str) -> bool:
    async for page in spool.pages():
        await tx.claims.pause()
        known = await tx.items.rows_by_id(row.key, [item.item_id for item in page.items])
        for item in page.items:
            item_row = known.get(item.item_id)
            settled = (
                item_row
                and item_row.status in (Status.COMPLETED, Status.FAILED)
                and not (item_row.pruned or item_row.erased)
            )
            if item_row is None or (settled and not await _is_same(tx, row.key, item_row, item)):
                return False
            if item.item_id == tip_id:
                return True
    return False


async def _stored_and_read(tx: Tx, thread_key: int, item_row: ItemRow, item: PackedItem) -> tuple[Item, Item]:
    """The stored item, and `item` as it would stand in its place."""
    return (await tx.items.load(thread_key, [item_row.position]))[item_row.position], item_row.item(item.body)


async def _is_same(tx: Tx, thread_key: int, item_row: ItemRow, item: PackedItem) -> bool:
    """Whether `item` is the stored one. An earlier release kept less of it, such as its attachments' names alone."""
    if item_row.fingerprint == item.fingerprint:
        return True
    stored, read = await _stored_and_read(tx, thread_key, item_row, item)
    return _OUTCOME(stored) == _OUTCOME(read) and all(
        not old.has_content or (old.content_hash or old.url) == (new.content_hash or new.url)
        for old, new in zip_longest(stored.attachments, read.attachments, fillvalue=Attachment())
    )


async def _only_names_files(tx: Tx, thread_key: int, item_row: ItemRow, item: PackedItem) -> bool:
    """Whether `item` is the stored one, but for files that it names and the stored one holds."""
    if not item.attachments:
        return False
    stored, read = await _stored_and_read(tx, thread_key, item_row, item)
    pairs = zip_longest(stored.attachments, read.attachments, fillvalue=Attachment())
    changed = [(old, new) for old, new in pairs if old != new]
    is_named = (old.has_content and not new.has_content and old.name == new.name for old, new in changed)
    return bool(changed) and all(is_named) and _OUTCOME(stored) == _OUTCOME(read)


async def _store(writer: ThreadWriter, staged: Staged, spool: Spool, progress: ImportProgress) -> Imported:
    tx, row, info = writer.tx, writer.row, staged.info
    source = await tx.records.get(SOURCES, row.key, _source_id(staged))
    # A session's log that lacks the last item imported from it is on another branch, or is an older copy.
    tip_id = source.tip_id if source and staged.provider_thread_id else ""
    parted = bool(tip_id) and not await _holds(tx, spool, tip_id)
    matching = await matching_for(tx, row, staged, spool, source, parted)
    parted &= not matching.is_needed
    added = updated = rolled_back = last_shared = 0
    # Changes to what is stored cannot be hidden from readers, so they wait for the last step.
    changed: list[PackedItem] = []
    changed_records: list[RawRecord] = []
    async for page in spool.pages(progress.stage(_READING_SHARE, 1)):
        await tx.claims.pause()
        items = [item for item in page.items if page.echoes.get(item.item_id) != row.thread.thread_id]
        items = matching.applied(items)
        known = await tx.items.rows_by_id(row.key, [item.item_id for item in items])
        new: list[PackedItem] = []
        for item in items:
            item_row = known.get(item.item_id)
            if item_row is None or (item_row.undone and parted and not item_row.erased):
                added += 1
                (changed if item_row else new).append(item._replace(position=item_row.position if item_row else 0))
                continue
            last_shared = item_row.position
            rolled_back += bool(item_row.undone)
            reopens = item.status == Status.IN_PROGRESS and item_row.status != Status.IN_PROGRESS
            holds_more = (
                info.lacks_files and item_row.status != Status.IN_PROGRESS and item_row.body_bytes > len(item.body)
            )
            stays = reopens or holds_more or item_row.undone or item_row.pruned or item_row.erased
            differs = item_row.fingerprint != item.fingerprint
            if differs and not (stays or await _only_names_files(tx, row.key, item_row, item)):
                updated += 1
                changed.append(item._replace(position=item_row.position))
        await writer.put_items(new)
        changed_records += await tx.records.add_raw(row.key, page.records)
    await writer.put_items(changed)
    await tx.records.put_raw(row.key, changed_records)

    warnings, rewound = [*info.warnings, *matching.warnings], []
    if rolled_back:
        advice = "to have them, import it into an empty thread"
        warnings.append(f"the thread's rollback holds, and leaves out {rolled_back:,} of the log's items: {advice}")
    if parted and not added:
        warnings.append("the thread already holds a later state of this log, and keeps it")
    else:
        rewound = await _left_behind(writer, staged, last_shared) if parted else matching.stale
        stored_tip = matching.stored_ids.get(staged.tip_id, staged.tip_id)
        await tx.records.put(SOURCES, row.key, ImportedSource(_source_id(staged), stored_tip, not matching.is_needed))
        await _note_session(writer, staged)
    if rewound:
        await writer.undo(rewound)
    await writer.finish()
    tools = [
        {"name": t.name, "description": t.description, "input_schema": json.loads(t.parameters_json)}
        for t in info.tools
        if not t.builtin
    ]
    for tool in info.tools:
        if tool.builtin:
            info.skip(f"tool {tool.name}")
    return Imported(
        thread_id=row.thread.thread_id,
        format=info.format,
        added_items=added,
        updated_items=updated,
        undone_items=len(rewound),
        last_position=writer.last_position,
        skipped=dict(info.skipped),
        warnings=tuple(warnings),
        provider_thread_id=staged.provider_thread_id,
        tool_definitions_json=compact_json(tools) if tools else "",
    )


async def _holds(tx: Tx, spool: Spool, item_id: str) -> bool:
    async for page in spool.pages():
        await tx.claims.pause()
        if any(item.item_id == item_id for item in page.items):
            return True
    return False


async def _left_behind(writer: ThreadWriter, staged: Staged, last_shared: int) -> list[int]:
    """The items of the branch that the log has left."""
    return [
        item_row.position
        async for item_rows in writer.tx.items.all_rows(writer.row.key, last_shared)
        for item_row in item_rows
        if item_row.item_id.startswith(staged.prefix) and item_row.revision < writer.row.version and not item_row.undone
    ]


async def _note_session(writer: ThreadWriter, staged: Staged) -> None:
    if not staged.provider_thread_id:
        return
    turn = staged.last_turn
    await writer.update_provider(
        ProviderThread(
            staged.provider_thread_id,
            native_id=staged.provider_thread_id.partition(":")[2],
            agent=staged.info.format,
            usage=turn.usage if turn else None,
            selection=ModelSelection(turn.model) if turn and turn.model else None,
        )
    )
