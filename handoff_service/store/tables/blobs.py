"""Attachments' bytes. A tenant holds each content once, for as long as any item refers to it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from handoff_service.core.errors import invalid
from handoff_service.core.request.attachments import with_data
from handoff_service.core.thread.items import Attachment, Item
from handoff_service.store.database import Connection, batches, marks

Contents = Mapping[str, bytes]
"""Bytes by their `content_hash`."""


class Blobs:
    """The `blobs` table, and `item_blobs`, which says what items refer to them.

    A writer holds a shared lock on each blob that it refers to, and a blob is removed only under an exclusive one. So
    writers of different threads cannot remove what another is about to use, nor both leave the removal to the other.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def put(self, thread_key: int, items: Mapping[int, Contents]) -> None:
        """Make these the blobs of the items at those positions. Empty bytes stand for a blob that is held already."""
        released = await self._unlink(thread_key, list(items))
        links = [(position, name) for position, contents in items.items() for name in contents]
        if links:
            given = {name: data for contents in items.values() for name, data in contents.items() if data}
            held = await self._hold(thread_key, {name for _, name in links}, given)
            rows = [(thread_key, position, *held[name]) for position, name in links]
            await self._connection.execute_many("INSERT INTO item_blobs VALUES (?, ?, ?, ?)", rows)
        await self._remove_unused(released)

    async def copy(self, source_key: int, target_key: int, first: int, last: int) -> None:
        """Let a fork's items refer to the blobs of the items that they copy."""
        await self._connection.execute(
            "INSERT INTO item_blobs SELECT ?, position, key, b.size FROM item_blobs JOIN blobs b ON key = blob_key"
            f" WHERE thread_key = ? AND position BETWEEN ? AND ? {self._connection.shared_lock}",
            *(target_key, source_key, first, last),
        )

    async def release(self, thread_key: int, first: int, last: int) -> None:
        """End the references of the items in a range, and remove the blobs that no other item refers to."""
        sql = "DELETE FROM item_blobs WHERE thread_key = ? AND position BETWEEN ? AND ? RETURNING blob_key"
        await self._remove_unused({row[0] for row in await self._connection.fetch(sql, thread_key, first, last)})

    async def any_in(self, thread_key: int) -> bool:
        return bool(await self._connection.fetch("SELECT 1 FROM item_blobs WHERE thread_key = ? LIMIT 1", thread_key))

    async def read(self, thread_key: int, hashes: Iterable[str]) -> dict[str, bytes]:
        """The bytes with those hashes, as far as the thread's tenant still holds them."""
        contents: dict[str, bytes] = {}
        for batch in batches(sorted(hashes)):
            rows = await self._connection.fetch(
                "SELECT hash, data FROM blobs WHERE tenant = (SELECT tenant FROM threads WHERE key = ?)"
                f" AND hash IN ({marks(batch)})",
                *(thread_key, *batch),
            )
            contents |= {row[0]: row[1] for row in rows}
        return contents

    async def fill(
        self, thread_key: int, items: Iterable[Item], wanted: Callable[[Attachment], bool] = lambda _: True
    ) -> dict[int, Item]:
        """By position, a thread's items with the `data` of the wanted attachments."""
        filled = {item.position: item for item in items}
        holders = [item for item in filled.values() if item.attachments]
        hashes = {it.content_hash for item in holders for it in item.attachments if wanted(it) and not it.data}
        contents = await self.read(thread_key, hashes - {""})
        for item in holders:
            attachments = tuple(with_data(it, contents) if wanted(it) else it for it in item.attachments)
            filled[item.position] = replace(item, attachments=attachments)
        return filled

    async def _hold(self, thread_key: int, names: set[str], given: Contents) -> dict[str, tuple[int, int]]:
        """The key and size of each blob, stored first if it is new."""
        ((tenant,),) = await self._connection.fetch("SELECT tenant FROM threads WHERE key = ?", thread_key)
        held: dict[str, tuple[int, int]] = {}
        while True:  # another writer may store or remove a blob in between
            for batch in batches(sorted(names - held.keys())):
                sql = f"SELECT hash, key, size FROM blobs WHERE tenant = ? AND hash IN ({marks(batch)}) ORDER BY key"
                rows = await self._connection.fetch(f"{sql} {self._connection.shared_lock}", tenant, *batch)
                held |= {name: (key, size) for name, key, size in rows}
            if not (missing := sorted(names - held.keys())):
                return held
            if unknown := [name for name in missing if name not in given]:
                raise invalid(f"no stored attachment has the content_hash {unknown[0][:64]!r}: give its data")
            await self._connection.execute_many(
                "INSERT INTO blobs (tenant, hash, size, data) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [(tenant, name, len(given[name]), given[name]) for name in missing],
            )

    async def _unlink(self, thread_key: int, positions: Sequence[int]) -> set[int]:
        keys: set[int] = set()
        for batch in batches(positions):
            sql = f"DELETE FROM item_blobs WHERE thread_key = ? AND position IN ({marks(batch)}) RETURNING blob_key"
            keys.update(row[0] for row in await self._connection.fetch(sql, thread_key, *batch))
        return keys

    async def _remove_unused(self, keys: set[int]) -> None:
        for batch in batches(sorted(keys)):
            among = f"FROM blobs WHERE key IN ({marks(batch)})"
            await self._connection.fetch(f"SELECT key {among} ORDER BY key {self._connection.exclusive_lock}", *batch)
            unused = "NOT EXISTS (SELECT 1 FROM item_blobs WHERE blob_key = key)"
            await self._connection.execute(f"DELETE {among} AND {unused}", *batch)
