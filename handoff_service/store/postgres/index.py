"""PostgreSQL's text index: GIN over arrays of terms, ranked by BM25 as SQLite's is.

A `tsvector` holds at most 1 MB, and an array holds the terms of any item. Each array starts with a marker of its thread
and one of its project, and every query asks for one of them, so that it skips the rest of the database.
"""

from collections.abc import Sequence

from handoff_service.store.claims import SHOWN_ITEM
from handoff_service.store.database import PROJECT_CANDIDATES, Connection, Place, Project, project_marker

_THREAD_MARKERS = 2**32
"""A thread's marker is this plus its key, above every term. A project's is negative."""

_BY_TERM = "CREATE INDEX item_index_by_term ON item_index USING gin (terms) WITH (gin_pending_list_limit = {})"
CREATE = f"""
    CREATE TABLE item_index (
        thread_key BIGINT NOT NULL, position BIGINT NOT NULL, size INTEGER NOT NULL, terms BIGINT[] NOT NULL,
        PRIMARY KEY (thread_key, position));
    ALTER TABLE item_index ALTER terms SET STORAGE EXTERNAL, ALTER terms SET STATISTICS 0;
    {_BY_TERM.format(1024)}"""
_MARKERS = f"ARRAY[{_THREAD_MARKERS} + key, -project_marker]"
ADD_MARKERS = (
    "DROP INDEX item_index_by_term",
    f"UPDATE item_index SET terms = {_MARKERS} || ARRAY(SELECT unnest(terms) & {2**32 - 1})"
    " FROM threads WHERE key = thread_key",
    # Every search reads the whole pending list, and the write that fills it has to merge it.
    _BY_TERM.format(256),
)

# With every term required, only an item's size is left to tell matches apart.
_WITH_ALL = "SELECT thread_key, position, -size AS score FROM ({}) holding"
_WITH_ANY = """
    WITH hits AS (
        SELECT thread_key, position, size, holders FROM unnest(?::bigint[]) term, LATERAL (
            SELECT *, COUNT(*) OVER () AS holders FROM ({}) held) holding),
    searched AS MATERIALIZED (SELECT {}::float8 AS items, AVG(size)::float8 + 1 AS usual_size FROM hits)
    SELECT thread_key, position, SUM(
        GREATEST(LN((GREATEST(items - holders, 0) + 0.5) / (holders + 0.5)), 1e-6) / (1.3 + 0.9 * size / usual_size)
    )::float4 AS score
    FROM hits, searched GROUP BY thread_key, position"""
# `OFFSET 0` holds the planner to this order of work: the index by term first, and only the look-ups that are needed.
_HOLDING = "SELECT * FROM (SELECT thread_key, position, size FROM item_index WHERE terms @> {} OFFSET 0) found {}"
_BEST = "score DESC, thread_key DESC, position DESC"
_SHOWN = f"""
    SELECT thread_key, (SELECT thread_id FROM threads WHERE key = thread_key), position
    FROM ({{}} ORDER BY {_BEST} OFFSET 0) ranked
    WHERE (SELECT undone = 0 AND kind = ANY(string_to_array(?, ' ')) FROM items
        WHERE thread_key = ranked.thread_key AND position = ranked.position) AND {{}}
    ORDER BY {_BEST} LIMIT ?"""
_IN_PROJECT = """(SELECT tenant = ? AND project = ? AND key != ? AND hidden = 0
    AND (claim = '' OR position <= last_position) FROM threads WHERE key = thread_key)"""


class PostgresTextIndex:
    """The `TextIndex` of a PostgreSQL connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def put(self, thread_key: int, items: Sequence[tuple[int, Sequence[int]]]) -> None:
        await self._connection.execute_many(
            f"INSERT INTO item_index SELECT key, ?, ?, {_MARKERS} || ?::bigint[] FROM threads WHERE key = ?"
            " ON CONFLICT (thread_key, position) DO UPDATE SET size = excluded.size, terms = excluded.terms",
            ((position, len(terms), terms, thread_key) for position, terms in items),
        )

    async def copy(self, source_key: int, target_key: int, first: int, last: int) -> None:
        await self._connection.execute(
            "INSERT INTO item_index SELECT ?, position, size, ?::bigint || terms[2:]"
            " FROM item_index WHERE thread_key = ? AND position BETWEEN ? AND ?",
            *(target_key, _THREAD_MARKERS + target_key, source_key, first, last),
        )

    async def delete(self, thread_key: int, first: int, last: int) -> None:
        sql = "DELETE FROM item_index WHERE thread_key = ? AND position BETWEEN ? AND ?"
        await self._connection.execute(sql, thread_key, first, last)

    async def match(
        self, thread_key: int, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[int]:
        size = f"(SELECT last_position FROM threads WHERE key = {thread_key:d})"
        scored = _scored(_THREAD_MARKERS + thread_key, require_all, size, "")
        found = await self._ranked(scored, terms, (SHOWN_ITEM, thread_key), kinds, limit)
        return [place.position for place in found]

    async def match_project(
        self, project: Project, terms: Sequence[int], *, require_all: bool, kinds: Sequence[str], limit: int
    ) -> list[Place]:
        newest = f"ORDER BY thread_key DESC, position DESC LIMIT {PROJECT_CANDIDATES}"
        scored = _scored(
            -project_marker(project.tenant, project.name), require_all, str(2 * PROJECT_CANDIDATES), newest
        )
        return await self._ranked(scored, terms, (_IN_PROJECT, *project), kinds, limit)

    async def _ranked(
        self,
        scored: str,
        terms: Sequence[int],
        where: tuple[str, *tuple[object, ...]],
        kinds: Sequence[str],
        limit: int,
    ) -> list[Place]:
        if not terms or not kinds:
            return []
        sql = _SHOWN.format(scored, where[0])
        return [Place(*row) for row in await self._connection.fetch(sql, terms, " ".join(kinds), *where[1:], limit)]


def _scored(marker: int, require_all: bool, size: str, bound: str) -> str:
    """A query that takes the terms. `size` is SQL for the number of items searched, and `bound` limits the holders."""
    if require_all:
        return _WITH_ALL.format(_HOLDING.format(f"(ARRAY[{marker:d}::bigint] || ?::bigint[])", bound))
    return _WITH_ANY.format(_HOLDING.format(f"ARRAY[{marker:d}, term]", bound), size)
