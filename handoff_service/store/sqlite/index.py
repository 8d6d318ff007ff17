"""SQLite's text index: an FTS5 table whose rowid is the thread's key and then the position.

Each row also holds a marker of its thread and one of its project, and every query asks for one of them, so that it
skips the rest of the database. FTS5's own ranking counts each term in all of it, so BM25 is worked out here.
"""

import json
from collections.abc import Sequence
from math import log

from handoff_service.store.database import (
    PROJECT_CANDIDATES,
    Connection,
    Place,
    Project,
    batches,
    marks,
    project_marker,
)

CREATE = "CREATE VIRTUAL TABLE item_index USING fts5(terms, tokenize='ascii')"
ADD_MARKERS = (
    "ALTER TABLE item_index RENAME TO unmarked_index",
    "CREATE VIRTUAL TABLE item_index USING fts5(terms, tokenize='ascii', detail=none, columnsize=0)",
    # FTS5 merges 64 pages at a time, within a write. Small pages keep that short.
    "INSERT INTO item_index (item_index, rank) VALUES ('pgsz', 500)",
    "INSERT INTO item_index (rowid, terms) SELECT old.rowid, 't' || key || ' p' || project_marker || ' ' || terms"
    " FROM unmarked_index old CROSS JOIN threads ON key = old.rowid >> 32",
    "DROP TABLE unmarked_index",
)

_POSITION_BITS = 32
_TERMS_AT_ONCE = 50_000
_PUT = (
    "INSERT OR REPLACE INTO item_index (rowid, terms)"
    " VALUES (?, (SELECT 't' || key || ' p' || project_marker FROM threads WHERE key = ?) || ' ' || ?)"
)
_HOLDERS = "SELECT rowid AS id FROM item_index WHERE item_index MATCH query.key ORDER BY rowid DESC LIMIT ?"
_RANKED = f"""
    WITH hits AS MATERIALIZED (
        SELECT held.value AS id, SUM(query.value) AS weight
        FROM json_each(?) query, json_each((SELECT json_group_array(id) FROM ({_HOLDERS}))) held GROUP BY held.value)
    SELECT t.key, thread_id, position FROM hits
    CROSS JOIN threads t ON t.key = id >> {_POSITION_BITS}
    CROSS JOIN items ON thread_key = t.key AND position = id & {2**_POSITION_BITS - 1}
    WHERE {{}} AND hidden = 0 AND (claim = '' OR position <= last_position) AND undone = 0 AND kind IN ({{}})
    ORDER BY weight / (1.3 + 0.9 * tokens / (AVG(tokens) OVER () + 1)) DESC, id DESC LIMIT ?"""


class SqliteTextIndex:
    """The `TextIndex` of a SQLite connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def put(self, thread_key: int, items: Sequence[tuple[int, Sequence[int]]]) -> None:
        rows = ((_rowid(thread_key, position), thread_key, _joined(terms)) for position, terms in items)
        await self._connection.execute_many(_PUT, rows)

    async def copy(self, source_key: int, target_key: int, first: int, last: int) -> None:
        await self._connection.execute(
            "INSERT INTO item_index (rowid, terms) SELECT rowid + ?, ? || substr(terms, instr(terms, ' '))"
            " FROM item_index WHERE rowid BETWEEN ? AND ?",
            *(_rowid(target_key - source_key, 0), f"t{target_key}"),
            *(_rowid(source_key, first), _rowid(source_key, last)),
        )

    async def delete(self, thread_key: int, first: int, last: int) -> None:
        sql = "DELETE FROM item_index WHERE rowid BETWEEN ? AND ?"
        await self._connection.execute(sql, _rowid(thread_key, first), _rowid(thread_key, last))

    async def match(
        self, thread_key: int, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[int]:
        queries = _queries(f"t{thread_key}", terms, require_all)
        size = f"(SELECT last_position FROM threads WHERE key = {thread_key:d})"
        found = await self._ranked(await self._weights(queries, size, -1), -1, ("1",), kinds, limit)
        return [place.position for place in found]

    async def match_project(
        self, project: Project, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[Place]:
        queries = _queries(f"p{project_marker(project.tenant, project.name)}", terms, require_all)
        weights = await self._weights(queries, str(2 * PROJECT_CANDIDATES), PROJECT_CANDIDATES)
        where = ("+tenant = ? AND +project = ? AND t.key != ?", *project)
        return await self._ranked(weights, PROJECT_CANDIDATES, where, kinds, limit)

    async def _weights(self, queries: list[str], size: str, most: int) -> dict[str, float]:
        """The inverse document frequency of each query. `size` is SQL for the number of items searched."""
        if len(queries) < 2:
            return dict.fromkeys(queries, 1.0)
        sql = f"SELECT query.key, {size}, (SELECT COUNT(*) FROM ({_HOLDERS})) FROM json_each(?) query"
        rows = await self._connection.fetch(sql, most, json.dumps(dict.fromkeys(queries, 0)))
        return {
            query: max(log((max(items - held, 0) + 0.5) / (held + 0.5)), 1e-6) for query, items, held in rows if held
        }

    async def _ranked(
        self,
        weights: dict[str, float],
        most: int,
        where: tuple[str, *tuple[object, ...]],
        kinds: Sequence[str],
        limit: int,
    ) -> list[Place]:
        if not weights or not kinds:
            return []
        sql = _RANKED.format(where[0], marks(kinds))
        rows = await self._connection.fetch(sql, json.dumps(weights), most, *where[1:], *kinds, limit)
        return [Place(*row) for row in rows]


async def merge_some(connection: Connection) -> bool:
    """One step of merging the whole index, which drops deleted terms. False once there is nothing left to merge."""
    ((before,),) = await connection.fetch("SELECT total_changes()")
    await connection.execute("INSERT INTO item_index (item_index, rank) VALUES ('merge', -100)")
    return bool((await connection.fetch("SELECT total_changes()"))[0][0] - before > 1)


def _queries(marker: str, terms: Sequence[int], require_all: bool) -> list[str]:
    groups = [terms] if require_all and terms else [[term] for term in terms]
    return [" AND ".join([marker, *map(str, group)]) for group in groups]


def _rowid(thread_key: int, position: int) -> int:
    return (thread_key << _POSITION_BITS) + position


def _joined(terms: Sequence[int]) -> str:
    """In batches, since a huge item has millions of terms and formatting holds an object for each."""
    return "".join("%d " * len(batch) % tuple(batch) for batch in batches(terms, _TERMS_AT_ONCE))
