"""SQLite's text index: an FTS5 table whose rowid is the thread's key and then the position.

Each row also holds a marker of its thread and one of its project, and every query asks for one of them, so that it
skips the rest of the database. FTS5's own ranking counts each term in all of it, so BM25 is worked out here.

FTS5 holds all the terms of a row in memory, at over 100 bytes each. So an item with a great many has the one term
`many` there, and its own in the table `many_terms`, as text in 256 parts.
"""

import json
from collections.abc import Sequence
from math import log

from handoff_service.core.thread.terms import by_first_byte
from handoff_service.store.database import (
    PROJECT_CANDIDATES,
    Connection,
    Place,
    Project,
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
    "CREATE TABLE many_terms (id INTEGER NOT NULL, part INTEGER NOT NULL, terms TEXT NOT NULL, PRIMARY KEY (id, part))",
)

_Where = tuple[str, *tuple[object, ...]]
"""A condition in SQL, and its arguments."""

_POSITION_BITS = 32
_MOST_TERMS = 50_000
_PUT = (
    "INSERT OR REPLACE INTO item_index (rowid, terms)"
    " VALUES (?, (SELECT 't' || key || ' p' || project_marker FROM threads WHERE key = ?) || ' ' || ?)"
)
_HOLDERS = "SELECT rowid AS id FROM item_index WHERE item_index MATCH query.key ORDER BY rowid DESC LIMIT ?"
_SHOWN = f"""SELECT t.key, thread_id, position FROM hits
    CROSS JOIN threads t ON t.key = id >> {_POSITION_BITS}
    CROSS JOIN items ON thread_key = t.key AND position = id & {2**_POSITION_BITS - 1}
    WHERE {{}} AND hidden = 0 AND (claim = '' OR position <= last_position) AND undone = 0 AND kind IN ({{}})"""
_AMONG_MANY = f"""
    WITH hits AS MATERIALIZED (
        SELECT rowid AS id, (
            SELECT COUNT(*) FROM json_each(?) term CROSS JOIN many_terms m
            ON m.id = item_index.rowid AND part = term.value >> 24 AND instr(m.terms, ' ' || term.value || ' ')) AS held
        FROM item_index WHERE item_index MATCH ?)
    {_SHOWN} AND held >= ? ORDER BY held DESC, id DESC LIMIT ?"""
_RANKED = f"""
    WITH hits AS MATERIALIZED (
        SELECT held.value AS id, SUM(query.value) AS weight
        FROM json_each(?) query, json_each((SELECT json_group_array(id) FROM ({_HOLDERS}))) held GROUP BY held.value)
    {_SHOWN}
    ORDER BY weight / (1.3 + 0.9 * tokens / (AVG(tokens) OVER () + 1)) DESC, id DESC LIMIT ?"""


class SqliteTextIndex:
    """The `TextIndex` of a SQLite connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def put(self, thread_key: int, items: Sequence[tuple[int, Sequence[int]]]) -> None:
        by_id = {_rowid(thread_key, position): terms for position, terms in items}
        many = {rowid: terms for rowid, terms in by_id.items() if len(terms) > _MOST_TERMS}
        sql = "DELETE FROM many_terms WHERE id IN (SELECT value FROM json_each(?))"
        await self._connection.execute(sql, json.dumps(list(by_id)))
        rows = ((rowid, thread_key, "many" if rowid in many else _joined(terms)) for rowid, terms in by_id.items())
        await self._connection.execute_many(_PUT, rows)
        for rowid, terms in many.items():
            parts = ((rowid, byte, f" {_joined(part)}") for byte, part in enumerate(by_first_byte(terms)))
            await self._connection.execute_many("INSERT INTO many_terms VALUES (?, ?, ?)", parts)

    async def copy(self, source_key: int, target_key: int, first: int, last: int) -> None:
        await self._connection.execute(
            "INSERT INTO item_index (rowid, terms) SELECT rowid + ?, ? || substr(terms, instr(terms, ' '))"
            " FROM item_index WHERE rowid BETWEEN ? AND ?",
            *(_rowid(target_key - source_key, 0), f"t{target_key}"),
            *(_rowid(source_key, first), _rowid(source_key, last)),
        )
        await self._connection.execute(
            "INSERT INTO many_terms SELECT id + ?, part, terms FROM many_terms WHERE id BETWEEN ? AND ?",
            *(_rowid(target_key - source_key, 0), _rowid(source_key, first), _rowid(source_key, last)),
        )

    async def delete(self, thread_key: int, first: int, last: int) -> None:
        for rows in ("item_index WHERE rowid", "many_terms WHERE id"):
            sql = f"DELETE FROM {rows} BETWEEN ? AND ?"
            await self._connection.execute(sql, _rowid(thread_key, first), _rowid(thread_key, last))

    async def match(
        self, thread_key: int, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[int]:
        queries = _queries(f"t{thread_key}", terms, require_all)
        size = f"(SELECT last_position FROM threads WHERE key = {thread_key:d})"
        found = await self._ranked(await self._weights(queries, size, -1), -1, ("1",), kinds, limit)
        found += await self._among_many(f"t{thread_key}", terms, require_all, ("1",), kinds, limit - len(found))
        return [place.position for place in found]

    async def match_project(
        self, project: Project, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[Place]:
        marker = f"p{project_marker(project.tenant, project.name)}"
        queries = _queries(marker, terms, require_all)
        weights = await self._weights(queries, str(2 * PROJECT_CANDIDATES), PROJECT_CANDIDATES)
        where = ("+tenant = ? AND +project = ? AND t.key != ?", *project)
        found = await self._ranked(weights, PROJECT_CANDIDATES, where, kinds, limit)
        return found + await self._among_many(marker, terms, require_all, where, kinds, limit - len(found))

    async def _among_many(
        self, marker: str, terms: Sequence[int], require_all: bool, where: _Where, kinds: Sequence[str], limit: int
    ) -> list[Place]:
        """The matches in `many_terms`. They come after the others, where BM25 puts items so long."""
        if not (terms and kinds and limit):
            return []
        sql, least = _AMONG_MANY.format(where[0], marks(kinds)), len(terms) if require_all else 1
        arguments = (json.dumps(list(terms)), f"{marker} AND many", *where[1:], *kinds, least, limit)
        return [Place(*row) for row in await self._connection.fetch(sql, *arguments)]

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
        where: _Where,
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
    return "%d " * len(terms) % tuple(terms)
