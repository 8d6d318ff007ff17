"""Erasing one item's content from every copy that is within reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.limits import Limits
from handoff_service.core.read.slices import position_in
from handoff_service.core.thread.erasure import Traces, erased
from handoff_service.core.thread.items import Item
from handoff_service.store import Tx, bulk
from handoff_service.store.database import Access
from handoff_service.store.packing import ERASED
from handoff_service.store.record_types import DELIVERIES
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.knowledge import Knowledge
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.agents.files import remove_launch_files
from handoff_service.usecases.common.service import DEFAULT_TENANT, Caller, Service
from handoff_service.usecases.erase.archives import Sought, erase_from_archive
from handoff_service.usecases.erase.copies import Family, copies_of, family_of
from handoff_service.usecases.erase.derived import HOLDING_TEXT, Derived
from handoff_service.usecases.erase.holders import MOST_NAMED, ItemPlace, other_holders
from handoff_service.usecases.ingest.writer import packed
from handoff_service.usecases.knowledge.editor import open_editor
from handoff_service.usecases.summaries.archive import archive_errors, archives_of
from handoff_service.usecases.threads.branches import identity_of

_SCRUB_SECONDS = 10
_BEYOND_REACH = (
    "what was already sent to a model, and the agents' own logs and sessions",
    "backups, exports, exported knowledge files, and archives or launch files on other machines",
)
_DEAD_ROWS = "PostgreSQL's write-ahead log, its replicas, and its old row versions until it reuses their space"


@dataclass(frozen=True, slots=True)
class EraseItem:
    """The request of `EraseItem`."""

    thread_id: str
    item_id: str = ""


@dataclass(frozen=True, slots=True)
class Erased:
    """The response of `EraseItem`."""

    erased: tuple[ItemPlace, ...]
    other_items: tuple[ItemPlace, ...]
    deleted_entry_ids: tuple[str, ...]
    other_entry_ids: tuple[str, ...]
    archive_files: tuple[str, ...]
    beyond_reach: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Found:
    """The thread that was named, its family, and by thread key the item's copies."""

    row: ThreadRow
    family: Family
    copies: dict[int, list[ItemRow]]

    def places(self) -> list[tuple[ThreadRow, ItemRow]]:
        """The named thread's come first."""
        members = sorted(self.family.members, key=lambda member: (member.key != self.row.key, member.key))
        return [(member, copy) for member in members for copy in self.copies.get(member.key, ())]


async def erase_item(service: Service, caller: Caller, request: EraseItem) -> Erased:
    """Safe to repeat. Archives go first: if one cannot be rewritten, a retry still has the item to look for."""
    if not request.item_id:
        raise invalid("give the item_id of the item to erase", field="item_id")
    store, warnings = service.store, list[str]()
    async with store.long_read(Access.EXPORT) as tx:
        found = await _find(tx, caller, request)
        contents = await _contents(tx, found)
    traces = await bulk.run(lambda: Traces(*contents, scan=service.scanner))
    archives = await _erase_from_archives(service, caller, found, traces, {})

    async with store.write(deleting=True) as tx:
        found = await _lock_family(tx, caller, request, found)
        unread = not contents and any(copy.pruned and not copy.erased for _, copy in found.places())
        for member in found.family.members:
            copies = found.copies.get(member.key, [])
            derived = Derived(traces, [copy.position for copy in copies if not copy.erased], unread=unread)
            await _erase_copies(tx, member, copies)
            warnings += await _erase_derived(tx, member, derived)
        deleted_entries, other_entries = await _erase_entries(tx, caller, found, traces)

    for member in found.family.members:
        service.forget(member.key)
    await _remove_launch_files(service, caller, found)
    await store.undo_abandoned()  # a fork that was cut short holds copies too
    if not await store.scrub(_SCRUB_SECONDS):
        warnings.append("a long read keeps the text in the database's log for now: erase again once that has ended")
    archives = await _erase_from_archives(service, caller, found, traces, archives)  # any that was being written
    async with store.long_read(Access.EXPORT) as tx:
        others = await other_holders(tx, caller.tenant, found.row, found.family.members, traces)
    if len(others) > MOST_NAMED:
        warnings.append(f"more items than the {MOST_NAMED} named hold a secret of this one")
    return Erased(
        erased=tuple(ItemPlace(row.thread.thread_id, copy.item_id, copy.position) for row, copy in found.places()),
        other_items=tuple(others[:MOST_NAMED]),
        deleted_entry_ids=deleted_entries,
        other_entry_ids=other_entries,
        archive_files=tuple("/".join(path.parts[-3:]) for path, rewritten in archives.items() if rewritten),
        beyond_reach=_BEYOND_REACH if store.database.wipes_files else (*_BEYOND_REACH, _DEAD_ROWS),
        warnings=tuple(warnings),
    )


async def _find(tx: Tx, caller: Caller, request: EraseItem) -> _Found:
    row, name = await tx.threads.get(caller.tenant, request.thread_id), request.item_id
    located = await tx.items.locate(caller.tenant, request.thread_id, name, position_in(name) or 0)
    if located is None:
        message = f"no item {name!r}: give an item's id, or its reference from #1 to #{row.thread.last_position}"
        raise HandoffError(Reason.ITEM_NOT_FOUND, message, item_id=name)
    family = await family_of(tx, caller.tenant, row)
    return _Found(row, family, await copies_of(tx, family, row, located.item_row))


async def _contents(tx: Tx, found: _Found) -> list[Item]:
    """Each distinct content that the copies still have, with its text attachments."""
    distinct = {copy.fingerprint: (row, copy) for row, copy in found.places() if not (copy.erased or copy.pruned)}
    items: list[Item] = []
    for row, copy in distinct.values():
        loaded = await tx.items.load(row.key, [copy.position])
        items += (await tx.blobs.fill(row.key, loaded.values(), lambda attachment: not attachment.is_image)).values()
    return items


async def _lock_family(tx: Tx, caller: Caller, request: EraseItem, found: _Found) -> _Found:
    """Look again until every member is locked, since a fork may be made meanwhile."""
    locked: set[int] = set()
    while unlocked := [member for member in found.family.members if member.key not in locked]:
        for member in unlocked:
            try:
                locked.add((await tx.threads.lock(caller.tenant, member.thread.thread_id)).key)
            except HandoffError as error:
                if error.reason is not Reason.THREAD_NOT_FOUND:
                    raise
        found = await _find(tx, caller, request)
    return found


async def _erase_copies(tx: Tx, row: ThreadRow, copies: Sequence[ItemRow]) -> None:
    if not (copies := [copy for copy in copies if not copy.erased]):
        return
    items = await tx.items.load(row.key, [copy.position for copy in copies])
    for copy in copies:
        marker = packed(erased(items[copy.position]), Limits())
        del marker.terms[:]
        marker = marker._replace(epoch=copy.epoch, undone=copy.undone, pruned=copy.pruned)
        await tx.items.put(row.key, [marker._replace(fingerprint=ERASED, revision=row.version)])
    await tx.threads.note_erase(row)


async def _erase_derived(tx: Tx, row: ThreadRow, derived: Derived) -> list[str]:
    """Returns warnings."""
    if (title := derived.title(row.thread.title)) != row.thread.title:
        await tx.threads.retitle(row, title)
    for record_type in HOLDING_TEXT:
        async for page in tx.records.all_raw(row.key, record_type.name):
            cleared = list(zip(page, await bulk.run(list, map(derived.record, page)), strict=True))
            await tx.records.delete(record_type, row.key, [old.record_id for old, new in cleared if new is None])
            await tx.records.put_raw(row.key, (new for old, new in cleared if new and new != old))
    summaries = Summaries(tx.records, row.key)
    before = await summaries.all()
    changes = list(zip(before, await bulk.run(list, map(derived.summary, before)), strict=True))
    edited = [new for old, new in changes if new and new != old]
    await summaries.change(put=edited, drop=[old for old, new in changes if new is None])
    return [
        f"{it.summary_id} is all that {row.thread.thread_id!r} has of {it.span}, so it was edited, not dropped: read it"
        for old, it in changes
        if it and derived.covers(old)
    ]


async def _erase_entries(tx: Tx, caller: Caller, found: _Found, traces: Traces) -> tuple[tuple[str, ...], ...]:
    """Delete the knowledge entries that a model drew from the item, or that cite it and quote it.

    Returns their ids, and those of the other entries that hold one of its secrets.
    """
    sources = {(row.thread.thread_id, copy.item_id) for row, copy in found.places()}
    deleted: list[str] = []
    projects = sorted({row.thread.project for row, _ in found.places()} - {""})
    for project in projects:
        async with open_editor(tx, caller, project) as editor:
            for entry in list(editor.entries.values()):
                cites = (entry.source_thread_id, entry.source_item_id) in sources
                if cites and (not entry.is_protected or traces.is_quoted_in(f"{entry.title}\n{entry.text}")):
                    await editor.delete(entry)
            deleted += editor.changes.deleted
    table = Knowledge(tx.connection, caller.tenant)
    left = [entry for project in projects for entry in (await table.seen_by(project)).values()]
    return tuple(deleted), tuple({it.entry_id: 0 for it in left if traces.has_secret(f"{it.title}\n{it.text}")})


async def _remove_launch_files(service: Service, caller: Caller, found: _Found) -> None:
    """The files are this machine's user's, and no other tenant's to remove."""
    for row in found.family.members if caller.tenant == DEFAULT_TENANT else ():
        if row.key in found.copies:
            async with service.store.read() as tx:
                ids = {it.record_id async for page in tx.records.all_raw(row.key, DELIVERIES.name) for it in page}
            await anyio.to_thread.run_sync(remove_launch_files, row.thread.thread_id, service.settings, ids)


async def _erase_from_archives(
    service: Service, caller: Caller, found: _Found, traces: Traces, done: dict[Path, bool]
) -> dict[Path, bool]:
    """`done` and the family's other archives, each with whether it was rewritten."""
    folder, done = service.settings.summaries.archive_folder, dict(done)
    places = {(identity_of(row.thread), copy.item_id) for row, copy in found.places()}
    sought = Sought(traces, places, {(copy.item_id, copy.fingerprint) for _, copy in found.places()})
    with archive_errors():
        for thread_id in sorted(found.family.thread_ids) if folder else ():
            for path in await anyio.to_thread.run_sync(archives_of, folder, caller.tenant, thread_id):
                if path not in done:
                    done[path] = await bulk.run(erase_from_archive, path, sought)
    return done
