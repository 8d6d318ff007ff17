"""A project's entries as its threads see them."""

import anyio

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.knowledge.block import note_text, notes_block
from handoff_service.core.knowledge.entry import KnowledgeEntry
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.thread.items import Kind
from handoff_service.store import Tx
from handoff_service.store.knowledge import Knowledge
from handoff_service.store.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service


async def project_notes(
    service: Service, tx: Tx, caller: Caller, row: ThreadRow, counter: TokenCounter, budget_tokens: int
) -> ExtraBlock | None:
    """The block for a view with that budget. Relevance is judged by what never moves: the title and first request."""
    settings = service.settings.knowledge
    allowance = min(int(budget_tokens * settings.budget_share), settings.max_tokens)
    entries = await _seen(tx, caller, row) if allowance > 0 else []
    if not entries:
        return None
    heads = await tx.items.page(row.key, 0, 1, [Kind.USER_MESSAGE])
    first = await tx.items.load(row.key, [head.position for head in heads])
    topic = "\n".join([row.thread.title, *(item.text for item in first.values())])
    return await anyio.to_thread.run_sync(notes_block, entries, topic, counter, allowance)


async def searchable_notes(tx: Tx, caller: Caller, row: ThreadRow) -> dict[str, str]:
    """By entry id, the text of each entry that this thread may see."""
    return {entry.entry_id: note_text(entry) for entry in await _seen(tx, caller, row)}


async def _seen(tx: Tx, caller: Caller, row: ThreadRow) -> list[KnowledgeEntry]:
    return list((await Knowledge(tx.connection, caller.tenant).seen_by(row.thread.project)).values())
