"""Adding, changing, listing and deleting entries."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.knowledge.entry import PREFERENCE, Author, KnowledgeEntry, Wording
from handoff_service.core.knowledge.grounding import model_wording
from handoff_service.core.read.slices import position_in
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.store import Tx
from handoff_service.store.tables.knowledge import Knowledge
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.paging import cursor_in, page_size, page_token
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.knowledge.editor import KnowledgeEditor, open_editor


@dataclass(frozen=True, slots=True)
class AddEntry:
    """The request of `AddEntry`."""

    project: str = ""
    category: str = ""
    title: str = ""
    text: str = ""
    shared: bool = False
    source_thread_id: str = ""
    source_item_id: str = ""


@dataclass(frozen=True, slots=True)
class UpdateEntry:
    """The request of `UpdateEntry`."""

    entry_id: str
    category: str | None = None
    title: str | None = None
    text: str | None = None
    shared: bool | None = None


@dataclass(frozen=True, slots=True)
class ListEntries:
    """The request of `ListEntries`."""

    project: str = ""
    page_size: int = 0
    page_token: str = ""


@dataclass(frozen=True, slots=True)
class NamedEntry:
    """A request that names one entry."""

    entry_id: str


@dataclass(frozen=True, slots=True)
class ProposeEntry:
    """The request of `ProposeEntry`."""

    thread_id: str
    category: str = ""
    title: str = ""
    text: str = ""
    item_id: str = ""


@dataclass(frozen=True, slots=True)
class OneEntry:
    """A response that holds one entry."""

    entry: KnowledgeEntry


@dataclass(frozen=True, slots=True)
class EntryPage:
    """The response of `ListEntries`."""

    entries: tuple[KnowledgeEntry, ...]
    next_page_token: str


async def add_entry(service: Service, caller: Caller, request: AddEntry) -> OneEntry:
    wording = Wording.tidy(request.category, request.title, request.text).checked()
    project, item_id = request.project, request.source_item_id
    async with service.store.write() as tx:
        if request.source_thread_id or item_id:
            row = await tx.threads.get(caller.tenant, request.source_thread_id)
            project = project or row.thread.project
            item_id = item_id and (await _cited(tx, caller, row, item_id)).item_id
        async with open_editor(tx, caller, project) as editor:
            if same := editor.holding(wording):
                return OneEntry(
                    await editor.update(replace(same, author=Author.PERSON, shared=same.shared or request.shared))
                )
            source = (request.source_thread_id, item_id)
            return OneEntry(await editor.add(wording, Author.PERSON, source, shared=request.shared))


async def update_entry(service: Service, caller: Caller, request: UpdateEntry) -> OneEntry:
    async with _editing(service, caller, request.entry_id) as (editor, entry):
        given = (request.category, request.title, request.text)
        wording = Wording.tidy(*(old if new is None else new for old, new in zip(entry.wording, given, strict=True)))
        if wording != entry.wording:
            entry = entry.reworded(wording.checked(), Author.PERSON)
        return OneEntry(await editor.update(entry if request.shared is None else replace(entry, shared=request.shared)))


async def list_entries(service: Service, caller: Caller, request: ListEntries) -> EntryPage:
    size, query = page_size(request.page_size, 100, 500), ("entries", request.project)
    after = cursor_in(request.page_token, *query)
    async with service.store.read(snapshot=False) as tx:
        found = await Knowledge(tx.connection, caller.tenant).seen_by(request.project, after, size + 1)
    token = page_token(list(found)[size - 1], *query) if len(found) > size else ""
    return EntryPage(tuple(found.values())[:size], token)


async def delete_entry(service: Service, caller: Caller, request: NamedEntry) -> None:
    async with _editing(service, caller, request.entry_id) as (editor, entry):
        await editor.delete(entry)


async def propose_entry(service: Service, caller: Caller, request: ProposeEntry) -> OneEntry:
    if not service.settings.knowledge.allow_proposals:
        raise HandoffError(Reason.PERMISSION_DENIED, "models may not add entries: set knowledge.allow_proposals")
    proposed = Wording.tidy(request.category, request.title, request.text)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        source = await _cited(tx, caller, row, request.item_id)
    if row.thread.worker and proposed.category == PREFERENCE:
        raise invalid("a worker's requests come from a model: note a preference in the thread where the user said it")
    wording = model_wording(proposed, source)
    async with service.store.write() as tx, open_editor(tx, caller, row.thread.project) as editor:
        return OneEntry(await keep_proposal(editor, wording, Author.MODEL, (request.thread_id, source.item_id)))


async def keep_proposal(
    editor: KnowledgeEditor, wording: Wording, author: Author, source: tuple[str, str]
) -> KnowledgeEntry:
    """A text that the project has is not doubled. A model's entry of the same category and title is corrected."""
    if same := next((entry for entry in editor.entries.values() if entry.text == wording.text), None):
        return same
    for entry in editor.entries.values():
        if (entry.category, entry.title) == (wording.category, wording.title) and not entry.is_protected:
            cited = replace(entry, source_thread_id=source[0], source_item_id=source[1])
            return await editor.update(cited.reworded(wording, author))
    return await editor.add(wording, author, source)


@asynccontextmanager
async def _editing(
    service: Service, caller: Caller, entry_id: str
) -> AsyncIterator[tuple[KnowledgeEditor, KnowledgeEntry]]:
    async with service.store.write() as tx:
        if found := await Knowledge(tx.connection, caller.tenant).find(entry_id):
            async with open_editor(tx, caller, found.project) as editor:
                if entry_id in editor.entries:  # it may have gone while the lock was awaited
                    yield editor, editor.entries[entry_id]
                    return
    message = f"no entry {entry_id!r}: list the project's entries to find its id"
    raise HandoffError(Reason.ENTRY_NOT_FOUND, message, entry_id=entry_id)


async def _cited(tx: Tx, caller: Caller, row: ThreadRow, name: str) -> Item:
    """The item with that id or reference, or without one the newest user message."""
    if name:
        found = await tx.items.locate(caller.tenant, row.thread.thread_id, name, position_in(name) or 0)
        item_rows = [found.item_row] if found and not found.item_row.undone else []
    else:
        item_rows = await tx.items.page(row.key, 0, 1, [Kind.USER_MESSAGE], from_tail=True)
    for item in (await tx.items.load(row.key, [item_row.position for item_row in item_rows])).values():
        if item.kind not in PRIVATE_KINDS:
            return item
    message = f"the thread has no {f'item {name!r}' if name else 'user message'}: cite an item that it shows"
    raise HandoffError(Reason.ITEM_NOT_FOUND, message, item_id=name)
