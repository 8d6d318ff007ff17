"""What a file's section changes in the store: a three-way merge, whose base is the section as it was exported.

A change on one side alone holds. If both sides edited an entry, both wordings are kept, with a warning. An edit on one
side outranks a removal on the other. A wording that is too long or empty is left in the file, with a warning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from handoff_service.core.errors import HandoffError
from handoff_service.core.knowledge.entry import (
    MAX_PROJECT_ENTRIES,
    PROJECT_FULL,
    KnowledgeEntry,
    Wording,
    WordingHistory,
)
from handoff_service.core.knowledge.grounding import restates


@dataclass(slots=True)
class Sync:
    """The changes that an edited AGENTS.md makes to a project's entries.

    `set_aside` are the wordings that cannot be stored, and stay in the file alone. `withheld` are the entries that one
    of those is an edit of.
    """

    add: list[Wording] = field(default_factory=list)
    reword: list[tuple[KnowledgeEntry, Wording]] = field(default_factory=list)
    delete: list[KnowledgeEntry] = field(default_factory=list)
    set_aside: list[Wording] = field(default_factory=list)
    withheld: list[KnowledgeEntry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def plan_sync(
    found: Sequence[Wording], exported: frozenset[str], entries: Sequence[KnowledgeEntry], memory: WordingHistory
) -> Sync:
    """`found` is what the section holds, and `exported` the fingerprints that it was written with."""
    sync = Sync()
    in_file, held = set(found), {entry.wording for entry in entries}
    absent = [entry for entry in entries if entry.wording not in in_file]
    retired, filed = set(memory.retired), set(memory.filed)
    unchanged = {entry.entry_id for entry in absent if entry.wording.fingerprint in exported & filed}
    absent.sort(key=lambda entry: entry.entry_id not in unchanged)

    for wording in dict.fromkeys(found):
        mark = wording.fingerprint
        if wording in held:
            continue
        twin = next(_twins(wording, absent), None)
        if mark in retired and mark in exported:
            if twin and twin.wording.fingerprint in memory.imported:  # an edit taken back, or another copy
                sync.warnings.append(f"{wording.name} keeps the edit that was imported: export, then edit it to undo")
            continue
        if mark in retired and mark in memory.imported:
            sync.warnings.append(f"{wording.name} was changed or deleted after its import: the file's copy is stale")
            continue
        edits = twin and twin.wording.fingerprint in filed and _is_edit(wording, twin.wording, exported, memory)
        replaces = twin if edits else None
        if problem := _problem(wording, len(entries) + len(sync.add) if replaces is None else 0):
            sync.set_aside.append(wording)
            sync.warnings.append(f"{wording.name} is set aside, since {problem}")
            sync.withheld += [replaces] if replaces and replaces.entry_id in unchanged else []
        elif replaces:
            sync.reword.append((replaces, wording))
            if replaces.entry_id not in unchanged:
                sync.warnings.append(f"{wording.name} replaces another copy's wording, which was: {replaces.text}")
        else:
            sync.add.append(wording)
            if twin:
                sync.warnings.append(f"{wording.name} differs between the file and the store: both are kept")
        if replaces:
            absent.remove(replaces)
    sync.delete = [entry for entry in absent if entry.entry_id in unchanged]
    return sync


def _twins(wording: Wording, entries: Sequence[KnowledgeEntry]) -> Iterator[KnowledgeEntry]:
    yield from (entry for entry in entries if entry.title == wording.title)
    yield from (entry for entry in entries if entry.text == wording.text)


def _is_edit(wording: Wording, twin: Wording, exported: frozenset[str], memory: WordingHistory) -> bool:
    """Whether the file is likely to have held `twin`. If not, someone else wrote it, and it must stay."""
    if twin.fingerprint in exported:
        return True
    if wording.fingerprint in exported:  # by a teammate's store, where the edit was made
        return wording.category == twin.category or wording.text == twin.text
    return twin.fingerprint in memory.imported and restates(twin.text, wording.text)


def _problem(wording: Wording, count: int) -> str:
    try:
        wording.checked()
    except HandoffError as error:
        return error.message
    return PROJECT_FULL if count >= MAX_PROJECT_ENTRIES else ""
