"""A project's entries as its threads see them."""

from handoff_service.core.knowledge.block import ProjectNotes, note_text
from handoff_service.core.knowledge.entry import KnowledgeEntry
from handoff_service.core.thread.items import Kind
from handoff_service.store import Tx
from handoff_service.store.tables.knowledge import Knowledge
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service


async def project_notes(service: Service, tx: Tx, caller: Caller, row: ThreadRow) -> ProjectNotes | None:
    """Their topic is what never moves, so that a view's notes do not either: the title and the first request."""
    settings, entries = service.settings.knowledge, await _seen(tx, caller, row)
    if not entries:
        return None
    heads = await tx.items.page(row.key, 0, 1, [Kind.USER_MESSAGE])
    first = await tx.items.load(row.key, [head.position for head in heads])
    topic = "\n".join([row.thread.title, *(item.text for item in first.values())])
    return ProjectNotes(entries, topic, settings.budget_share, settings.max_tokens)


async def searchable_notes(tx: Tx, caller: Caller, row: ThreadRow) -> dict[str, str]:
    """By entry id, the text of each entry that this thread may see."""
    return {entry.entry_id: note_text(entry) for entry in await _seen(tx, caller, row)}


async def _seen(tx: Tx, caller: Caller, row: ThreadRow) -> list[KnowledgeEntry]:
    return list((await Knowledge(tx.connection, caller.tenant).seen_by(row.thread.project)).values())
