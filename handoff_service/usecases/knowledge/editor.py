"""The one way to change a project's entries: under its lock, remembering the wordings that go."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.knowledge.entry import (
    MAX_PROJECT_ENTRIES,
    PROJECT_FULL,
    Author,
    KnowledgeEntry,
    Wording,
    WordingHistory,
)
from handoff_service.store import Tx
from handoff_service.store.tables.knowledge import Knowledge
from handoff_service.usecases.common.service import Caller, new_id, now

_MOST_RETIRED = 2_000
_MOST_WARNINGS = 100


@dataclass(slots=True)
class EntryChanges:
    """The ids of the entries that a call added, updated and deleted, and its warnings."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, *warnings: str) -> None:
        """Up to a number that keeps the response small."""
        self.warnings += warnings
        if len(self.warnings) > _MOST_WARNINGS:
            self.warnings[_MOST_WARNINGS:] = ["further warnings are left out"]


@dataclass(frozen=True, slots=True)
class Changed:
    """A response that reports changes to entries."""

    changes: EntryChanges


@dataclass(slots=True)
class KnowledgeEditor:
    """Adds, updates and deletes one project's entries under its lock. `entries` are by id, oldest first."""

    table: Knowledge
    project: str
    entries: dict[str, KnowledgeEntry]
    memory: WordingHistory
    changes: EntryChanges

    def holding(self, wording: Wording) -> KnowledgeEntry | None:
        return next((entry for entry in self.entries.values() if entry.wording == wording), None)

    async def add(
        self, wording: Wording, author: Author, source: tuple[str, str] = ("", ""), *, shared: bool = False
    ) -> KnowledgeEntry:
        """`source` is a thread's id and an item's."""
        if len(self.entries) >= MAX_PROJECT_ENTRIES:
            raise HandoffError(Reason.LIMIT_EXCEEDED, PROJECT_FULL, limit=MAX_PROJECT_ENTRIES)
        time = now()
        entry = KnowledgeEntry(new_id("e"), self.project, *wording, author, time, time, shared, *source)
        self.changes.added.append(entry.entry_id)
        return await self._put(entry)

    async def update(self, entry: KnowledgeEntry) -> KnowledgeEntry:
        old = self.entries[entry.entry_id]
        if entry == old:
            return old
        if entry.wording != old.wording:
            if same := self.holding(entry.wording):
                raise invalid(f"entry {same.entry_id} says this already: delete one of the two", entry_id=same.entry_id)
            self._retire(old)
        self.changes.updated.append(entry.entry_id)
        return await self._put(replace(entry, update_time=now()))

    async def delete(self, entry: KnowledgeEntry) -> None:
        self._retire(self.entries.pop(entry.entry_id))
        self.changes.deleted.append(entry.entry_id)
        await self.table.delete(entry.entry_id)

    async def _put(self, entry: KnowledgeEntry) -> KnowledgeEntry:
        self.entries[entry.entry_id] = entry
        await self.table.put(entry)
        return entry

    def _retire(self, entry: KnowledgeEntry) -> None:
        mark, memory = entry.wording.fingerprint, self.memory
        retired, filed = ([other for other in marks if other != mark] for marks in (memory.retired, memory.filed))
        self.memory = replace(memory, retired=(*retired[1 - _MOST_RETIRED :], mark), filed=tuple(filed))


@asynccontextmanager
async def open_editor(
    tx: Tx, caller: Caller, project: str, changes: EntryChanges | None = None
) -> AsyncIterator[KnowledgeEditor]:
    """`tx` must be a write transaction."""
    if not project:
        raise invalid("entries belong to a project: name one, or use a thread that has one", field="project")
    table = Knowledge(tx.connection, caller.tenant)
    memory = await table.lock(project)
    entries = {entry.entry_id: entry for entry in await table.owned_by(project)}
    editor = KnowledgeEditor(table, project, entries, memory, changes or EntryChanges())
    yield editor
    if editor.memory != memory:
        await table.remember(project, editor.memory)
