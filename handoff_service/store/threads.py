"""The threads table."""

import json
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.serialise import dump, load
from handoff_service.core.thread.model import Thread
from handoff_service.store.blobs import Blobs
from handoff_service.store.database import Connection, Row

_COLUMNS = "key, version, thread_id, project, last_position, update_time, body"


class ThreadRow(NamedTuple):
    """`key` is never reused, even after a delete, and `version` rises with every write: together they date a cache."""

    key: int
    version: int
    thread: Thread


def thread_not_found(thread_id: str) -> HandoffError:
    message = f"no thread {thread_id!r}: list the threads to find its id" if thread_id else "give a thread_id"
    return HandoffError(Reason.THREAD_NOT_FOUND if thread_id else Reason.INVALID_ARGUMENT, message, thread_id=thread_id)


class Threads:
    """A thread is only ever found under its tenant."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def create(self, tenant: str, thread: Thread, now: datetime, version: int = 1) -> ThreadRow | None:
        """The new row, locked, or None if the id is taken."""
        body = dump(replace(thread, create_time=thread.create_time or now))
        rows = await self._connection.fetch(
            "INSERT INTO threads (tenant, thread_id, project, version, last_position, update_time, body)"
            f" VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING {_COLUMNS}",
            *(tenant, thread.thread_id, thread.project, version, thread.last_position),
            *((thread.update_time or now).isoformat(), json.dumps(body)),
        )
        return _row(rows[0]) if rows else None

    async def find(self, tenant: str, thread_id: str) -> ThreadRow | None:
        sql = f"SELECT {_COLUMNS} FROM threads WHERE tenant = ? AND thread_id = ?"
        rows = await self._connection.fetch(sql, tenant, thread_id)
        return _row(rows[0]) if rows else None

    async def get(self, tenant: str, thread_id: str) -> ThreadRow:
        row = await self.find(tenant, thread_id)
        if row is None:
            raise thread_not_found(thread_id)
        return row

    async def lock(self, tenant: str, thread_id: str) -> ThreadRow:
        """Wait for the thread's other writers, and start its next version."""
        sql = f"UPDATE threads SET version = version + 1 WHERE tenant = ? AND thread_id = ? RETURNING {_COLUMNS}"
        rows = await self._connection.fetch(sql, tenant, thread_id)
        if not rows:
            raise thread_not_found(thread_id)
        return _row(rows[0])

    async def advance(self, row: ThreadRow, last_position: int, now: datetime) -> Thread:
        sql = "UPDATE threads SET last_position = ?, update_time = ? WHERE key = ?"
        await self._connection.execute(sql, last_position, now.isoformat(), row.key)
        return replace(row.thread, last_position=last_position, update_time=now)

    async def page(self, tenant: str, project: str | None, before_key: int | None, limit: int) -> list[ThreadRow]:
        """Newest first. A `project` of None is any."""
        where, args = ("", ()) if project is None else (" AND project = ?", (project,))
        sql = f"SELECT {_COLUMNS} FROM threads WHERE tenant = ? AND key < ?{where} ORDER BY key DESC LIMIT ?"
        return list(map(_row, await self._connection.fetch(sql, tenant, before_key or 2**62, *args, limit)))

    async def delete(self, row: ThreadRow) -> None:
        """With everything that belongs to it."""
        await self._connection.text_index.delete(row.key, 0, row.thread.last_position)
        await Blobs(self._connection).release(row.key, 0, row.thread.last_position)
        for table in ("items", "records", "keys"):
            await self._connection.execute(f"DELETE FROM {table} WHERE thread_key = ?", row.key)
        await self._connection.execute("DELETE FROM threads WHERE key = ?", row.key)


def _row(row: Row) -> ThreadRow:
    key, version, thread_id, project, last_position, update_time, body = row
    columns = {"thread_id": thread_id, "project": project, "last_position": last_position, "update_time": update_time}
    return ThreadRow(key, version, load(Thread, json.loads(body) | columns))
