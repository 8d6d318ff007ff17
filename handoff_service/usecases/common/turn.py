"""Making a request's new turn ready to be counted and sent."""

import anyio

from handoff_service.core.thread.items import Item
from handoff_service.store import Tx
from handoff_service.usecases.common.target import with_sizes


async def loaded_turn(tx: Tx, thread_key: int, turn: Item) -> Item:
    """The new turn with its attachments' bytes, measured."""
    if not turn.attachments:
        return turn
    return await anyio.to_thread.run_sync(with_sizes, (await tx.blobs.fill(thread_key, [turn]))[turn.position])
