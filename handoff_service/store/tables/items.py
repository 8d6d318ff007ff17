"""The items table."""

import json
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import accumulate, starmap
from typing import NamedTuple

from handoff_service.core.serialise import load
from handoff_service.core.thread.features import ItemFeatures
from handoff_service.core.thread.items import Attachment, Item, Kind, Status
from handoff_service.core.thread.meta import Size, StoredItemMeta
from handoff_service.store import bulk
from handoff_service.store.claims import SHOWN_ITEM
from handoff_service.store.database import Connection, Place, Row, batches, marks
from handoff_service.store.packing import ERASED, PackedItem, unpack
from handoff_service.store.tables.blobs import Blobs

SMALL_BODY_BYTES = 256 * 1024
"""Up to this size an item is read along with its row, and is decoded without leaving the event loop."""

_PAGE_BYTES = 1024 * 1024
_COLUMNS = PackedItem._fields[:-2]
_ROW_COLUMNS = (
    "position, item_id, revision, undone, pruned, status, run_id, provider_thread_id, epoch, fingerprint, length(body)"
)
_KINDS = {kind.value: kind for kind in Kind}
_STATUSES = {status.value: status for status in Status}


class ItemRow(NamedTuple):
    """An item's row without its content."""

    position: int
    item_id: str
    revision: int
    undone: int
    pruned: int
    status: str
    run_id: str
    provider_thread_id: str
    epoch: int
    fingerprint: str
    body_bytes: int

    @property
    def erased(self) -> bool:
        return self.fingerprint == ERASED

    def item(self, body: bytes) -> Item:
        return unpack(body, self.position, self.item_id, self.run_id, self.provider_thread_id)

    def with_blobs(self, item: Item | None) -> "ItemRow":
        """This row with its item's attachments counted in `body_bytes`, for a reader that will load them too."""
        return self._replace(body_bytes=self.body_bytes + sum(it.size for it in item.attachments)) if item else self


class Located(NamedTuple):
    """An item's row and its thread. `body` is None when it is not small."""

    thread_key: int
    item_row: ItemRow
    body: bytes | None


class Items:
    """Reads and writes items. What a long write has yet to finish is not shown."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def put(self, thread_key: int, items: Sequence[PackedItem]) -> None:
        """Insert or replace by position, with their attachments' bytes, and index."""
        if not items:
            return
        updates = ", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[1:])
        await self._connection.execute_many(
            f"INSERT INTO items (thread_key, {', '.join(_COLUMNS)}) VALUES (?, {marks(_COLUMNS)})"
            f" ON CONFLICT (thread_key, position) DO UPDATE SET {updates}",
            [(thread_key, *item[:-2]) for item in items],
        )
        await self._connection.text_index.put(thread_key, [(item.position, item.terms) for item in items])
        await Blobs(self._connection).put(thread_key, {item.position: item.blobs for item in items})

    async def copy(self, source_key: int, target_key: int, first: int, last: int) -> None:
        """The copies are at revision 1 and epoch -1, so no provider thread of the target has seen them."""
        fixed = {"revision": "1", "epoch": "-1"}
        await self._connection.execute(
            f"INSERT INTO items (thread_key, {', '.join(_COLUMNS)})"
            f" SELECT ?, {', '.join(fixed.get(column, column) for column in _COLUMNS)}"
            " FROM items WHERE thread_key = ? AND position BETWEEN ? AND ?",
            *(target_key, source_key, first, last),
        )
        await self._connection.text_index.copy(source_key, target_key, first, last)
        await Blobs(self._connection).copy(source_key, target_key, first, last)

    async def undo(self, thread_key: int, positions: Sequence[int], revision: int) -> None:
        for batch in batches(positions):
            sql = f"UPDATE items SET undone = 1, revision = ? WHERE thread_key = ? AND position IN ({marks(batch)})"
            await self._connection.execute(sql, revision, thread_key, *batch)

    async def withdrawn_since(self, thread_key: int, version: int) -> bool:
        """Whether an item was rolled back or erased after a version."""
        sql = "SELECT 1 FROM items WHERE thread_key = ? AND revision > ? AND (undone = 1 OR fingerprint = ?) LIMIT 1"
        return bool(await self._connection.fetch(sql, thread_key, version, ERASED))

    async def removed(self, thread_key: int) -> dict[int, tuple[Kind, int, bool]]:
        """By position, the items that are rolled back or pruned: each one's kind, revision, and whether the former."""
        sql = "SELECT position, kind, revision, undone FROM items WHERE thread_key = ? AND undone + pruned > 0"
        return {it[0]: (_KINDS[it[1]], it[2], bool(it[3])) for it in await self._connection.fetch(sql, thread_key)}

    async def rows_by_id(self, thread_key: int, item_ids: Sequence[str]) -> dict[str, ItemRow]:
        return {item_row.item_id: item_row for item_row in await self._rows_in(thread_key, "item_id", item_ids)}

    async def rows_at(self, thread_key: int, positions: Sequence[int]) -> list[ItemRow]:
        return await self._rows_in(thread_key, "position", positions)

    async def rows_in_progress(self, thread_key: int) -> list[ItemRow]:
        return await self._rows("status = 'in_progress' AND undone = 0 ORDER BY position", thread_key)

    async def page(
        self, thread_key: int, after: int, limit: int, kinds: Sequence[Kind] = (), *, from_tail: bool = False
    ) -> list[ItemRow]:
        """Items that are not undone, in order: the first `limit` after a position, or the last."""
        of_kinds = f" AND kind IN ({marks(kinds)})" if kinds else ""
        where = f"position > ? AND undone = 0{of_kinds} ORDER BY position {'DESC' if from_tail else 'ASC'} LIMIT ?"
        return sorted(await self._rows(where, thread_key, after, *map(str, kinds), limit))

    async def all_rows(self, thread_key: int, after: int = 0) -> AsyncIterator[list[ItemRow]]:
        """Undone ones too, in pages whose content is small enough to load at once."""
        while item_rows := await self._rows("position > ? ORDER BY position LIMIT 500", thread_key, after):
            after = item_rows[-1].position
            for page in pages_within(item_rows, _PAGE_BYTES):
                yield page

    async def locate(self, tenant: str, thread_id: str, item_id: str, position: int) -> Located | None:
        """In one round trip, the item with that id or else the one at that position."""
        columns = ", ".join(
            f"i.{column}" if "(" not in column else "length(i.body)" for column in _ROW_COLUMNS.split(", ")
        )
        select = (
            f"SELECT t.key, {columns}, CASE WHEN length(i.body) <= {SMALL_BODY_BYTES} THEN i.body END"
            " FROM threads t JOIN items i ON i.thread_key = t.key WHERE t.tenant = ? AND t.thread_id = ?"
            " AND t.hidden = 0 AND (t.claim = '' OR i.position <= t.last_position)"
        )
        sql = f"{select} AND i.item_id = ? UNION ALL {select} AND i.position = ?"
        rows = await self._connection.fetch(sql, tenant, thread_id, item_id, tenant, thread_id, position)
        found = [Located(row[0], ItemRow(*row[1:-1]), row[-1]) for row in rows]
        return min(found, key=lambda located: located.item_row.item_id != item_id, default=None)

    async def load(self, thread_key: int, positions: Sequence[int]) -> dict[int, Item]:
        """By position, in order, without attachments' bytes. Positions that hold nothing are left out."""
        rows: list[Row] = []
        for batch in batches(positions):
            rows += await self._connection.fetch(
                "SELECT body, position, item_id, run_id, provider_thread_id FROM items"
                f" WHERE thread_key = ? AND position IN ({marks(batch)})",
                *(thread_key, *batch),
            )
        small = sum(len(row[0]) for row in rows) <= SMALL_BODY_BYTES
        return _unpack_all(rows) if small else await bulk.run(_unpack_all, rows)

    async def bodies(self, thread_key: int, first: int, last: int) -> list[bytes]:
        """The content of a range of items, as the JSON that is stored."""
        sql = "SELECT body FROM items WHERE thread_key = ? AND position BETWEEN ? AND ? ORDER BY position"
        return [row[0] for row in await self._connection.fetch(sql, thread_key, first, last)]

    async def load_across(self, places: Sequence[Place], most_bytes: int) -> list[tuple[Place, Item]]:
        """In the order given, a few items of many threads: the leading ones that fit in `most_bytes`."""

        async def select(columns: str, wanted: Sequence[Place]) -> Sequence[Row]:
            rows = ",".join(f"({n}, {place.thread_key:d}, {place.position:d})" for n, place in enumerate(wanted))
            return await self._connection.fetch(
                f"WITH wanted (n, k, p) AS (VALUES {rows})"
                f" SELECT {columns} FROM wanted CROSS JOIN items WHERE thread_key = k AND position = p ORDER BY n"
            )

        sizes = accumulate(row[0] for row in await select("length(body)", places))
        places = places[: max(1, sum(size <= most_bytes for size in sizes))]
        rows = await select("body, position, item_id, run_id, provider_thread_id", places)
        return await bulk.run(lambda: list(zip(places, starmap(unpack, bulk.paced(rows)), strict=True)))

    async def changes(self, thread_key: int, since_version: int) -> AsyncIterator[dict[int, StoredItemMeta | None]]:
        """Pages of the metadata that changed after a version, by position. None stands for one that no view shows."""
        # `+ 0` keeps a planner off the index that the column leads to, which would read the whole thread.
        where = f"thread_key = ? AND revision > ? AND {SHOWN_ITEM}"
        sql = f"SELECT MIN(position + 0), MAX(position + 0) FROM items WHERE {where}"
        ((first, last),) = await self._connection.fetch(sql, thread_key, since_version, thread_key)
        for start in range(first or 1, (last or 0) + 1, 1000):
            rows = await self._connection.fetch(
                "SELECT position, undone + pruned, kind, status, reply_key, has_call, chars, tokens, json_bytes,"
                " text_bytes, gist, run_id, provider_thread_id, epoch, revision, attachments FROM items"
                " WHERE thread_key = ? AND position BETWEEN ? AND ? AND revision + 0 > ?",
                *(thread_key, start, min(start + 999, last), since_version),
            )
            yield {row[0]: None if row[1] else _meta(row) for row in rows}

    async def run_positions(self, thread_key: int) -> dict[str, tuple[int, int]]:
        """The first and last position of each run that has items which are not undone."""
        sql = (
            "SELECT run_id, MIN(position), MAX(position) FROM items WHERE thread_key = ? AND undone = 0 GROUP BY run_id"
        )
        return {run: (first, last) for run, first, last in await self._connection.fetch(sql, thread_key) if run}

    async def _rows_in(self, thread_key: int, column: str, values: Sequence[object]) -> list[ItemRow]:
        item_rows: list[ItemRow] = []
        for batch in batches(values):
            item_rows += await self._rows(f"{column} IN ({marks(batch)})", thread_key, *batch)
        return sorted(item_rows)

    async def _rows(self, where: str, thread_key: int, *args: object) -> list[ItemRow]:
        sql = f"SELECT {_ROW_COLUMNS} FROM items WHERE thread_key = ? AND {SHOWN_ITEM} AND {where}"
        return [ItemRow(*row) for row in await self._connection.fetch(sql, thread_key, thread_key, *args)]


def within_bytes(item_rows: Sequence[ItemRow], limit: int) -> list[ItemRow]:
    """The leading rows whose content fits in `limit`, and at least one."""
    for count, item_row in enumerate(item_rows):
        limit -= item_row.body_bytes
        if limit < 0:
            return list(item_rows[: max(count, 1)])
    return list(item_rows)


def pages_within(item_rows: Sequence[ItemRow], limit: int) -> Iterator[list[ItemRow]]:
    """All the rows, in order, as pages that `within_bytes` cuts."""
    while page := within_bytes(item_rows, limit):
        item_rows = item_rows[len(page) :]
        yield page


def _unpack_all(rows: Iterable[Row]) -> dict[int, Item]:
    return {row[1]: unpack(*row) for row in bulk.paced(sorted(rows, key=lambda row: row[1]))}


def _meta(row: Row) -> StoredItemMeta:
    """Runs for every item of a thread that is not cached, so it makes its tuples directly."""
    position, _, kind, status, reply, has_call, chars, _, _, _, features, run_id, provider, epoch, revision, files = row
    first = (position, _KINDS[kind], _STATUSES[status], reply, bool(has_call), chars, tuple.__new__(Size, row[7:10]))
    attachments = tuple(load(Attachment, it) for it in json.loads(files)) if files else ()
    rest = (ItemFeatures.unpack(features), sys.intern(run_id), sys.intern(provider), epoch, revision, attachments)
    return tuple.__new__(StoredItemMeta, first + rest)
