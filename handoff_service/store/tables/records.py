"""The records table: every small document that belongs to a thread, each of a named type.

The column `shelf` holds that name. One table means that a delete, an export and an import cover a new type of record
without being told about it.
"""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from handoff_service.core.serialise import dump, load
from handoff_service.store.claims import SHOWN_RECORD
from handoff_service.store.database import Connection, batches, marks

T = TypeVar("T")


@dataclass(frozen=True)
class RecordType(Generic[T]):
    """A kind of record. A listing takes one `topic`, and is ordered by `sequence` and then by first insertion."""

    name: str
    cls: type[T]
    record_id: Callable[[T], str]
    topic: Callable[[T], str] = lambda _: ""
    sequence: Callable[[T], int] = lambda _: 0

    def raw(self, value: T) -> "RawRecord":
        body = json.dumps(dump(value), separators=(",", ":"))
        return RawRecord(self.name, self.record_id(value), self.topic(value), self.sequence(value), body)

    def parse(self, body: str) -> T:
        return load(self.cls, json.loads(body))


class RawRecord(NamedTuple):
    """A record as its row holds it."""

    shelf: str
    record_id: str
    topic: str
    sequence: int
    body: str


class Records:
    """Reads and writes a thread's small records, such as runs and deliveries.

    Listings leave out what a long write has yet to finish.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def put(self, record_type: RecordType[T], thread_key: int, *values: T) -> None:
        """Insert or replace by id."""
        await self.put_raw(thread_key, map(record_type.raw, values))

    async def put_raw(self, thread_key: int, records: Iterable[RawRecord]) -> None:
        if rows := [(thread_key, *record) for record in records]:
            await self._connection.execute_many(
                "INSERT INTO records (thread_key, shelf, record_id, topic, sequence, body) VALUES (?, ?, ?, ?, ?, ?)"
                " ON CONFLICT (thread_key, shelf, record_id)"
                " DO UPDATE SET topic = excluded.topic, sequence = excluded.sequence, body = excluded.body",
                rows,
            )

    async def add_raw(self, thread_key: int, records: Sequence[RawRecord]) -> list[RawRecord]:
        """Insert the records that are new, and return those that would change a stored one."""
        stored = {}
        for name in {record.shelf for record in records}:
            ids = (record.record_id for record in records if record.shelf == name)
            stored[name] = await self._bodies(name, thread_key, ids)
        await self.put_raw(thread_key, (it for it in records if it.record_id not in stored[it.shelf]))
        return [it for it in records if stored[it.shelf].get(it.record_id, it.body) != it.body]

    async def get(self, record_type: RecordType[T], thread_key: int, record_id: str) -> T | None:
        return (await self.get_many(record_type, thread_key, [record_id])).get(record_id)

    async def get_many(self, record_type: RecordType[T], thread_key: int, record_ids: Iterable[str]) -> dict[str, T]:
        bodies = await self._bodies(record_type.name, thread_key, record_ids)
        return {record_id: record_type.parse(body) for record_id, body in bodies.items()}

    async def all(self, record_type: RecordType[T], thread_key: int, topic: str = "") -> list[T]:
        return await self._listing(record_type, thread_key, topic, "sequence, key")

    async def newest(
        self, record_type: RecordType[T], thread_key: int, limit: int, topic: str = "", skip: int = 0
    ) -> list[T]:
        """Highest sequence first, and among equals the first inserted."""
        return await self._listing(
            record_type, thread_key, topic, f"sequence DESC, key LIMIT {limit:d} OFFSET {skip:d}"
        )

    async def latest(self, record_type: RecordType[T], thread_key: int, limit: int, before: int) -> list[tuple[int, T]]:
        """Of every topic, the last inserted first, each with a cursor to pass as `before`. Zero starts at the end."""
        where = f"thread_key = ? AND shelf = ? AND {SHOWN_RECORD}{f' AND key < {before:d}' if before else ''}"
        sql = f"SELECT key, body FROM records WHERE {where} ORDER BY key + 0 DESC LIMIT {limit:d}"
        rows = await self._connection.fetch(sql, thread_key, record_type.name, thread_key)
        return [(row[0], record_type.parse(row[1])) for row in rows]

    async def delete(self, record_type: RecordType[T], thread_key: int, record_ids: Sequence[str]) -> None:
        for batch in batches(record_ids):
            sql = f"DELETE FROM records WHERE thread_key = ? AND shelf = ? AND record_id IN ({marks(batch)})"
            await self._connection.execute(sql, thread_key, record_type.name, *batch)

    async def all_raw(self, thread_key: int, record_type: str | None = None) -> AsyncIterator[list[RawRecord]]:
        """Pages of a thread's records, of every topic, in the order of their first insertion."""
        where, args = ("", ()) if record_type is None else (" AND shelf = ?", (record_type,))
        sql = f"SELECT key FROM records WHERE thread_key = ? AND {SHOWN_RECORD}{where} ORDER BY key"
        for batch in batches([row[0] for row in await self._connection.fetch(sql, thread_key, thread_key, *args)], 200):
            sql = f"SELECT {', '.join(RawRecord._fields)} FROM records WHERE key IN ({marks(batch)}) ORDER BY key"
            yield [RawRecord(*row) for row in await self._connection.fetch(sql, *batch)]

    async def threads_with_source(self, tenant: str, source_id: str) -> list[str]:
        """The ids of the threads that a log of this identity was imported into, newest first."""
        rows = await self._connection.fetch(
            "SELECT thread_id FROM records r CROSS JOIN threads t"
            " WHERE shelf = 'source' AND record_id = ? AND t.key = thread_key AND tenant = ? AND hidden = 0"
            " ORDER BY r.key DESC",
            *(source_id, tenant),
        )
        return [row[0] for row in rows]

    async def _bodies(self, name: str, thread_key: int, record_ids: Iterable[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for batch in batches(sorted(set(record_ids) - {""})):
            where = f"thread_key = ? AND shelf = ? AND record_id IN ({marks(batch)})"
            sql = f"SELECT record_id, body FROM records WHERE {where}"
            found |= {row[0]: row[1] for row in await self._connection.fetch(sql, thread_key, name, *batch)}
        return found

    async def _listing(self, record_type: RecordType[T], thread_key: int, topic: str, order: str) -> list[T]:
        where = f"thread_key = ? AND shelf = ? AND topic = ? AND {SHOWN_RECORD}"
        sql = f"SELECT body FROM records WHERE {where} ORDER BY {order}"
        rows = await self._connection.fetch(sql, thread_key, record_type.name, topic, thread_key)
        return [record_type.parse(row[0]) for row in rows]
