"""Keeping a project's entries and the text of an AGENTS.md in step. Only text travels: the caller owns the file."""

from dataclasses import dataclass, replace

import anyio

from handoff_service.core.errors import invalid
from handoff_service.core.knowledge.entry import Author
from handoff_service.core.knowledge.sync import Sync, plan_sync
from handoff_service.formats.agents_md import Section, read_section, with_section, write_section
from handoff_service.usecases.common.service import Caller, Scope, Service
from handoff_service.usecases.knowledge.editor import Changed, EntryChanges, KnowledgeEditor, open_editor


@dataclass(frozen=True, slots=True)
class Document:
    """The text of an AGENTS.md, to import from or export to."""

    project: str
    markdown: str = ""


@dataclass(frozen=True, slots=True)
class Exported:
    """The response of `ExportEntries`."""

    markdown: str
    changes: EntryChanges
    entry_count: int


async def import_entries(service: Service, caller: Caller, request: Document) -> Changed:
    section = await anyio.to_thread.run_sync(read_section, request.markdown)
    if section is None:
        raise invalid("the file has no marked section of notes: `handoff knowledge export` adds one")
    if section.project not in ("", request.project):  # a copy, in which nothing counts as removed
        section = replace(section, exported=frozenset())
    async with service.store.write() as tx, open_editor(tx, caller, request.project) as editor:
        await _take_in(editor, caller, section)
        marks = {wording.fingerprint for wording in section.wordings}
        held = {entry.wording.fingerprint for entry in editor.entries.values()}
        editor.memory = replace(
            editor.memory,
            filed=tuple(sorted(held & marks.union(editor.memory.filed))),
            imported=tuple(sorted(held.union(editor.memory.imported) & (marks - section.exported))),
        )
    return Changed(editor.changes)


async def export_entries(service: Service, caller: Caller, request: Document) -> Exported:
    section = await anyio.to_thread.run_sync(read_section, request.markdown) or Section("", (), frozenset())
    if section.project not in ("", request.project):
        advice = "export that project, or change project= in the begin marker"
        raise invalid(f"the file holds the notes of project {section.project!r}: {advice}", project=section.project)
    async with service.store.write() as tx, open_editor(tx, caller, request.project) as editor:
        sync = await _take_in(editor, caller, section)
        marks = [entry.wording.fingerprint for entry in editor.entries.values()]
        editor.memory = replace(editor.memory, filed=tuple(sorted(marks)), imported=())
        shown = [entry.wording for entry in editor.entries.values() if entry not in sync.withheld]
        by_models = [e.wording.fingerprint for e in editor.entries.values() if e.author is not Author.PERSON]
        by_models += [wording.fingerprint for wording in sync.set_aside if wording.fingerprint in section.by_models]
        written = write_section(request.project, [*shown, *sync.set_aside], marks, by_models)
        markdown = await anyio.to_thread.run_sync(with_section, request.markdown, written)
    return Exported(markdown, editor.changes, len(shown))


async def _take_in(editor: KnowledgeEditor, caller: Caller, section: Section) -> Sync:
    entries = list(editor.entries.values())
    sync = await anyio.to_thread.run_sync(plan_sync, section.wordings, section.exported, entries, editor.memory)
    for entry in sync.delete:
        if Scope.DELETE in caller.scopes:
            await editor.delete(entry)
        else:
            editor.changes.warn(f"{entry.wording.name} is kept: removing it needs a key with the delete scope")
    for entry, wording in sync.reword:
        await editor.update(entry.reworded(wording, section.author(wording)))
    for wording in sync.add:
        await editor.add(wording, section.author(wording))
    editor.changes.warn(*sync.warnings)
    return sync
