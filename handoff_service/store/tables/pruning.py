"""The statements that summaries and retention need: what changed in a range, what it weighs, and emptying it."""

from collections.abc import Callable
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.items import Kind, Status
from handoff_service.store.claims import Claims
from handoff_service.store.database import Connection, Transaction
from handoff_service.store.packing import PackedItem
from handoff_service.store.tables.blobs import Blobs

_HELD = "thread_key = ? AND position BETWEEN ? AND ? AND undone = 0 AND pruned = 0"
_PRUNABLE = (
    f"{_HELD} AND status != 'in_progress' AND position != COALESCE((SELECT position FROM items WHERE thread_key = ?"
    " AND kind = 'user_message' AND undone = 0 ORDER BY position LIMIT 1), 0)"
)
"""The first user message stays, since every view is anchored on it, and so does an item that may still change."""

_CONTENT = ("reply_key", "has_call", "chars", "tokens", "json_bytes", "text_bytes", "gist", "body", "attachments")
_BYTES = (
    "length(body) + COALESCE((SELECT SUM(size) FROM item_blobs b"
    " WHERE b.thread_key = items.thread_key AND b.position = items.position), 0)"
)


class ItemTotals(NamedTuple):
    """The number and size of some items."""

    items: int
    bytes: int
    tokens: int


async def hold_thread(connection: Transaction, thread_key: int) -> None:
    """Wait for the thread's other writers without starting a version, for a write that changes no view of it."""
    sql = "UPDATE threads SET version = version WHERE key = ? AND claim = '' RETURNING key"
    while not await connection.fetch(sql, thread_key):
        with closing(Claims(connection)) as claims:
            if not await claims.wait("key = ?", thread_key):
                raise HandoffError(Reason.THREAD_NOT_FOUND, "the thread was deleted while this was running")


async def changed_since(connection: Connection, thread_key: int, version: int, last: int) -> list[int]:
    """In order, the positions up to `last` that were written or rolled back after a version."""
    # `+ 0` steers the planner to the index by revision, which reads only what was written since.
    sql = "SELECT position FROM items WHERE thread_key = ? AND revision > ? AND position + 0 <= ?"
    return sorted(row[0] for row in await connection.fetch(sql, thread_key, version, last))


async def weigh(connection: Connection, thread_key: int, first: int, last: int) -> ItemTotals:
    """The items in a range that are neither undone nor pruned."""
    return await _weight(connection, _HELD, thread_key, first, last)


async def weigh_prunable(connection: Connection, thread_key: int, first: int, last: int) -> ItemTotals:
    return await _weight(connection, _PRUNABLE, thread_key, first, last, thread_key)


async def prune(
    connection: Connection,
    thread_key: int,
    first: int,
    last: int,
    revision: int,
    stand_in: Callable[[Kind, Status], PackedItem],
) -> None:
    """Replace the content of a range, and take it out of the index.

    Ids and fingerprints stay, so that an item which is appended or imported again is still recognised.
    """
    held = (thread_key, first, last, thread_key)
    columns = ", ".join(f"{column} = ?" for column in _CONTENT)
    for kind, status in await connection.fetch(f"SELECT DISTINCT kind, status FROM items WHERE {_PRUNABLE}", *held):
        content = stand_in(Kind(kind), Status(status))
        await connection.execute(
            f"UPDATE items SET pruned = 1, revision = ?, {columns} WHERE {_PRUNABLE} AND kind = ? AND status = ?",
            *(revision, *(getattr(content, column) for column in _CONTENT), *held, kind, status),
        )
    spared = await connection.fetch(f"SELECT position FROM items WHERE {_HELD} ORDER BY position", *held[:3])
    for before, after in pairwise([first - 1, *(row[0] for row in spared), last + 1]):
        await connection.text_index.delete(thread_key, before + 1, after - 1)
        await Blobs(connection).release(thread_key, before + 1, after - 1)


async def _weight(connection: Connection, where: str, *args: int) -> ItemTotals:
    (sums,) = await connection.fetch(f"SELECT COUNT(*), SUM({_BYTES}), SUM(tokens) FROM items WHERE {where}", *args)
    return ItemTotals(*(int(total or 0) for total in sums))
