"""The threads table."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.serialise import dump, load
from handoff_service.core.thread.model import Thread
from handoff_service.store.claims import Claims
from handoff_service.store.database import Connection, Row, batches, marks, project_marker
from handoff_service.store.record_types import ORIGIN, ForkOrigin

_COLUMNS = "key, version, thread_id, project, last_position, update_time, body"
_NAMED = "tenant = ? AND thread_id = ?"


class ThreadRow(NamedTuple):
    """A stored thread. `key` is never reused and `version` rises with every write, so together they date a cache."""

    key: int
    version: int
    thread: Thread


def thread_not_found(thread_id: str) -> HandoffError:
    message = f"no thread {thread_id!r}: list the threads to find its id" if thread_id else "give a thread_id"
    return HandoffError(Reason.THREAD_NOT_FOUND if thread_id else Reason.INVALID_ARGUMENT, message, thread_id=thread_id)


class Threads:
    """Finds, locks and changes threads. A thread is only ever found under its tenant."""

    def __init__(self, connection: Connection, claims: Claims) -> None:
        self._connection = connection
        self._claims = claims

    async def create(self, tenant: str, thread: Thread, now: datetime, version: int = 1) -> ThreadRow | None:
        """The new row, locked, or None if the id is taken."""
        body = dump(replace(thread, create_time=thread.create_time or now))
        while not (
            rows := await self._connection.fetch(
                "INSERT INTO threads (tenant, thread_id, project, project_marker, version, last_position, update_time,"
                f" body) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING {_COLUMNS}",
                *(tenant, thread.thread_id, thread.project, project_marker(tenant, thread.project)),
                *(version, thread.last_position, (thread.update_time or now).isoformat(), json.dumps(body)),
            )
        ):
            if await self._claims.wait(_NAMED, tenant, thread.thread_id):
                return None
        self._claims.created(rows[0][0], version)
        return _row(rows[0])

    async def find(self, tenant: str, thread_id: str) -> ThreadRow | None:
        sql = f"SELECT {_COLUMNS} FROM threads WHERE {_NAMED} AND hidden = 0"
        rows = await self._connection.fetch(sql, tenant, thread_id)
        return _row(rows[0]) if rows else None

    async def get(self, tenant: str, thread_id: str) -> ThreadRow:
        row = await self.find(tenant, thread_id)
        if row is None:
            raise thread_not_found(thread_id)
        return row

    async def lock(self, tenant: str, thread_id: str) -> ThreadRow:
        """Wait for the thread's other writers, and start its next version."""
        sql = f"UPDATE threads SET version = version + 1 WHERE {_NAMED} AND claim = '' RETURNING {_COLUMNS}"
        while not (rows := await self._connection.fetch(sql, tenant, thread_id)):
            if not await self._claims.wait(_NAMED, tenant, thread_id):
                raise thread_not_found(thread_id)
        row = _row(rows[0])
        self._claims.locked(row.key, row.version)
        return row

    async def advance(self, row: ThreadRow, last_position: int, now: datetime) -> Thread:
        sql = "UPDATE threads SET last_position = ?, update_time = ? WHERE key = ?"
        await self._connection.execute(sql, last_position, now.isoformat(), row.key)
        return replace(row.thread, last_position=last_position, update_time=now)

    async def page(self, tenant: str, project: str | None, before_key: int | None, limit: int) -> list[ThreadRow]:
        """Newest first. A `project` of None is any."""
        where, args = ("", ()) if project is None else (" AND project = ?", (project,))
        where = f"tenant = ? AND hidden = 0 AND key < ?{where}"
        sql = f"SELECT {_COLUMNS} FROM threads WHERE {where} ORDER BY key DESC LIMIT ?"
        return list(map(_row, await self._connection.fetch(sql, tenant, before_key or 2**62, *args, limit)))

    async def forks(self, tenant: str) -> list[tuple[ThreadRow, ForkOrigin]]:
        origin = "(SELECT body FROM records WHERE thread_key = threads.key AND shelf = ?)"
        sql = f"SELECT {_COLUMNS}, {origin} FROM threads WHERE tenant = ? AND hidden = 0 AND {origin} IS NOT NULL"
        rows = await self._connection.fetch(sql, ORIGIN.name, tenant, ORIGIN.name)
        return [(_row(row[:-1]), ORIGIN.parse(row[-1])) for row in rows]

    async def retitle(self, row: ThreadRow, title: str) -> None:
        body = json.dumps(dump(replace(row.thread, title=title)))
        await self._connection.execute("UPDATE threads SET body = ? WHERE key = ?", body, row.key)

    async def note_erase(self, row: ThreadRow) -> None:
        await self._connection.execute("UPDATE threads SET erase_version = version WHERE key = ?", row.key)

    async def erased_since(self, row: ThreadRow) -> bool:
        """Whether an item was erased after `row` was read. What was made from its items must not be stored then."""
        return (await self.erase_versions([row.key])).get(row.key, 0) > row.version

    async def erase_versions(self, keys: Sequence[int]) -> dict[int, int]:
        """For each of these threads that exists, its version when an item was last erased from it, or zero."""
        found: dict[int, int] = {}
        for batch in batches(keys):
            sql = f"SELECT key, erase_version FROM threads WHERE key IN ({marks(batch)}) AND hidden = 0"
            found |= {row[0]: row[1] for row in await self._connection.fetch(sql, *batch)}
        return found

    async def delete(self, row: ThreadRow) -> None:
        """Remove a locked thread with everything that belongs to it: in steps, of which the first hides it."""
        await self._claims.delete(row.key)


def _row(row: Row) -> ThreadRow:
    key, version, thread_id, project, last_position, update_time, body = row
    columns = {"thread_id": thread_id, "project": project, "last_position": last_position, "update_time": update_time}
    return ThreadRow(key, version, load(Thread, json.loads(body) | columns))
