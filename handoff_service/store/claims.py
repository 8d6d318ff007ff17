"""Writing much as many short transactions, which still take effect whole or not at all.

Between two steps, the threads that a write has locked are *claimed*. Their other writers wait, and readers see them as
they were: a new thread is `hidden`, and an old one ends at its `last_position` and `last_record`. The last step leaves
no claim, and so shows everything at once. A claim that has expired is a dead writer's, and whoever meets it removes
what it covers. A delete is the same removal, of a thread that its first step hides.

If a writer's process dies, the others wait 5 seconds more. A cancelled write stores nothing, but a delete that has
begun runs to its end.
"""

import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import monotonic

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store.database import Connection, Transaction, batches, marks
from handoff_service.store.tables.blobs import Blobs

STEP_SECONDS = 0.003
_SHORT_QUEUE_SECONDS, _MOST_STRETCH = 0.03, 30
"""Behind a longer queue of writers a step grows in proportion, or a busy server would starve its long writes."""

CLAIM_SECONDS = 5.0
"""How long a thread stays claimed after its writer dies."""

BATCH_BYTES = 96 * 1024
BATCH_ROWS = 48
"""The most that one statement of a long write should move."""

_GAP_SECONDS = 0.001
"""Between steps: long enough for a writer in another process to find the database free."""

_LONGEST_POLL_SECONDS = 0.1
_LAST_POSITION = 2**32 - 1
_LIVE: set[str] = set()
"""The names of this process's running writes, which are not dead however long another write has held them up."""


def _shown(bound: str) -> str:
    return f"(SELECT CASE WHEN claim = '' THEN {2**62} ELSE {bound} END FROM threads WHERE threads.key = ?)"


# Conditions that take a thread's key. `+ 0` keeps them out of the planner's choice of an index.
SHOWN_ITEM = f"position + 0 <= {_shown('last_position')}"
SHOWN_RECORD = f"records.key + 0 <= {_shown('last_record')}"


@dataclass(slots=True)
class _Held:
    """A thread that this write has locked. Others are to see it at `version`, or if it is `hidden`, not at all."""

    version: int
    hidden: bool
    locks: int
    last_record: int | None = None


class Claims:
    """Lets a long write commit in steps and still take effect whole, by keeping other writers off its threads.

    It tracks the threads that one write holds, and waits for those that other writes have claimed.
    """

    def __init__(self, connection: Transaction) -> None:
        self.name = ""
        """What this write's claims are marked with. Empty until it has made any."""
        self._connection = connection
        self._held: dict[int, _Held] = {}
        self._step_began = monotonic()

    def locked(self, key: int, version: int) -> None:
        """Note a thread that was just raised to `version`."""
        self._held.setdefault(key, _Held(version - 1, hidden=False, locks=0)).locks += 1

    def created(self, key: int, version: int) -> None:
        self._held[key] = _Held(version, hidden=True, locks=0, last_record=0)

    def close(self) -> None:
        """Call this once the write has ended, however it did."""
        _LIVE.discard(self.name)

    async def pause(self, *, deleting: bool = False) -> None:
        """Let other writers in, if this step has run its time. Call it before each batch, the first one too.

        Until the last call, a thread that existed before may only be given new items and new records.
        """
        for held in self._held.values():
            if held.last_record is None:
                held.last_record = (await self._connection.fetch("SELECT MAX(key) FROM records"))[0][0] or 0
        stretch = min(max(self._connection.waited / _SHORT_QUEUE_SECONDS, 1), _MOST_STRETCH)
        if monotonic() - self._step_began < STEP_SECONDS * stretch:
            return
        self.name = self.name or secrets.token_hex(8)
        _LIVE.add(self.name)
        expiry = f"{self._connection.now_ms} + {round(CLAIM_SECONDS * 1000)}"
        for key, held in self._held.items():
            await self._connection.execute(
                f"UPDATE threads SET claim = ?, claim_expiry = {expiry}, version = ?, hidden = ?, last_record = ?"
                " WHERE key = ?",
                *(self.name, held.version, int(held.hidden), held.last_record, key),
            )
        await self._connection.restart(_GAP_SECONDS, deleting=deleting)
        self._step_began = monotonic()
        sql = "UPDATE threads SET claim = '', hidden = 0, version = version + ? WHERE key = ? AND claim = ? RETURNING 1"
        for key, held in self._held.items():
            if not await self._connection.fetch(sql, held.locks, key, self.name):
                raise _overtaken()

    async def wait(self, where: str, *args: object) -> bool:
        """Wait until the thread that `where` finds has no claim on it. False if there is then no such thread.

        Waiting commits, so all that this write has done so far must be to lock threads.
        """
        sql = f"SELECT key, claim, claim_expiry <= {self._connection.now_ms} FROM threads WHERE {where}"
        seconds, earlier = _GAP_SECONDS, self._held
        while (rows := await self._connection.fetch(sql, *args)) and rows[0][1]:
            key, name, expired = rows[0]
            self._held = {}
            if expired and name not in _LIVE:
                await self._undo(key, "")
            seconds = min(2 * seconds, _LONGEST_POLL_SECONDS)
            await self._connection.restart(seconds)
            self._step_began = monotonic()
        if self._held is not earlier:
            await self._lock_again(earlier)
        return bool(rows)

    async def delete(self, key: int) -> None:
        """Remove a locked thread, with everything that belongs to it."""
        self._held[key].hidden = True
        await self._connection.execute("DELETE FROM keys WHERE thread_key = ?", key)
        await self._remove(key, 0, 0)

    async def delete_at_once(self, key: int) -> None:
        """As `delete`, in one step and with no update. On a full disk PostgreSQL has no room for a new row."""
        await self._connection.execute("DELETE FROM threads WHERE key = ?", key)
        await self._connection.text_index.delete(key, 0, _LAST_POSITION)
        await Blobs(self._connection).release(key, 0, _LAST_POSITION)
        for table in ("items", "records", "keys"):
            await self._connection.execute(f"DELETE FROM {table} WHERE thread_key = ?", key)

    async def undo_abandoned(self, name: str) -> None:
        """Remove what was written under the claims of this name, and under any that have expired."""
        for key in await abandoned(self._connection, name):
            await self._undo(key, name)

    async def _undo(self, key: int, name: str) -> None:
        dead = f"key = ? AND claim != '' AND (claim = ? OR claim_expiry <= {self._connection.now_ms})"
        sql = f"UPDATE threads SET claim = '' WHERE {dead} RETURNING version, hidden, last_position, last_record"
        for version, hidden, last_position, last_record in await self._connection.fetch(sql, key, name):
            self._held[key] = _Held(version, bool(hidden), 0, last_record)
            await self._remove(key, *((0, 0) if hidden else (last_position, last_record)))

    async def _remove(self, key: int, after_position: int, after_record: int) -> None:
        connection = self._connection
        async for first, last in item_batches(connection, key, after_position):
            await self.pause(deleting=True)
            await connection.text_index.delete(key, first, last)
            await Blobs(connection).release(key, first, last)
            sql = "DELETE FROM items WHERE thread_key = ? AND position BETWEEN ? AND ?"
            await connection.execute(sql, key, first, last)
        records = await connection.fetch(
            "SELECT key FROM records WHERE thread_key = ? AND key + 0 > ?", key, after_record
        )
        for batch in batches([row[0] for row in records], BATCH_ROWS // 2):
            await self.pause(deleting=True)
            await connection.execute(f"DELETE FROM records WHERE key IN ({marks(batch)})", *batch)
        if self._held.pop(key).hidden:
            await connection.execute("DELETE FROM threads WHERE key = ?", key)

    async def _lock_again(self, earlier: dict[int, _Held]) -> None:
        """These were free to others during a wait, so what was read of them holds only if they are unchanged."""
        sql = "UPDATE threads SET version = version + 1 WHERE key = ? AND version = ? AND claim = '' RETURNING version"
        self._held = {}
        for key, held in earlier.items():
            if not (rows := await self._connection.fetch(sql, key, held.version + held.locks)):
                raise _overtaken()
            self.locked(key, rows[0][0])


async def abandoned(connection: Connection, name: str = "") -> list[int]:
    """The key of each thread whose claim has expired or has this name."""
    sql = f"SELECT key, claim FROM threads WHERE claim != '' AND (claim = ? OR claim_expiry <= {connection.now_ms})"
    return [key for key, claim in await connection.fetch(sql, name) if claim not in _LIVE]


async def item_batches(
    connection: Connection, thread_key: int, after: int, through: int = _LAST_POSITION
) -> AsyncIterator[tuple[int, int]]:
    """The first and last position of each batch of a thread's items."""
    sql = (
        "SELECT position, length(body) + (SELECT COALESCE(SUM(size), 0) FROM item_blobs b"
        " WHERE b.thread_key = i.thread_key AND b.position = i.position)"
        " FROM items i WHERE thread_key = ? AND position > ? AND position <= ? ORDER BY position LIMIT 200"
    )
    while rows := await connection.fetch(sql, thread_key, after, through):
        size = 0
        for position, item_bytes in rows:
            size += item_bytes
            if size >= BATCH_BYTES or position - after >= BATCH_ROWS or position == rows[-1][0]:
                yield after + 1, position
                after, size = position, 0


def _overtaken() -> HandoffError:
    return HandoffError(Reason.STORE_UNAVAILABLE, "another write overtook this one while it waited: retry")
