"""A thread's summaries, and the cache of what the model wrote on the way to them."""

from collections.abc import Iterable, Sequence

from handoff_service.core.summaries.coverage import Summary, outermost
from handoff_service.store.database import Connection, Project
from handoff_service.store.record_types import INNER, REPLIES, SUMMARIES, StoredSummary
from handoff_service.store.tables.records import Records


class Summaries:
    """The summaries of one thread, which must be locked for a write."""

    def __init__(self, records: Records, thread_key: int) -> None:
        self._records = records
        self._key = thread_key

    async def holding(self) -> list[Summary]:
        """In order. They do not overlap."""
        return outermost(it.summary for it in await self._records.all(SUMMARIES, self._key))

    async def all(self) -> list[Summary]:
        """The consolidated ones too."""
        stored = [it for topic in ("", INNER) for it in await self._records.all(SUMMARIES, self._key, topic)]
        return sorted((it.summary for it in stored), key=lambda summary: summary.first_position)

    async def change(self, *, put: Sequence[Summary] = (), drop: Sequence[Summary] = ()) -> None:
        await self._records.delete(SUMMARIES, self._key, [summary.summary_id for summary in drop])
        before = {it.summary_id: StoredSummary(it, inner=True) for it in await self.all()}
        before |= {it.summary_id: StoredSummary(it) for it in await self.holding()}
        after = {name: it.summary for name, it in before.items()} | {it.summary_id: it for it in put}
        outer = {summary.summary_id for summary in outermost(after.values())}
        stored = (StoredSummary(summary, name not in outer) for name, summary in after.items())
        await self._records.put(SUMMARIES, self._key, *(it for it in stored if it != before.get(it.summary.summary_id)))

    async def invalidate(self, positions: Iterable[int], *, undone: bool) -> None:
        """Drop those that cover changed items. The sole record of pruned items goes only for undone ones."""
        changed = sorted(positions)
        if changed and any(summary.covers_any(changed) for summary in await self.holding()):
            stale = [it for it in await self.all() if it.covers_any(changed) and (undone or not it.is_sole_record)]
            await self.change(drop=stale)

    async def copy_to(self, thread_key: int, last_position: int) -> None:
        kept = [summary for summary in await self.all() if summary.last_position <= last_position]
        await Summaries(self._records, thread_key).change(put=kept)
        replies = await self._records.all(REPLIES, self._key)
        await self._records.put(REPLIES, thread_key, *(it for it in replies if it.last_position <= last_position))

    async def forget_replies(self, first: int, last: int) -> None:
        replies = await self._records.all(REPLIES, self._key)
        keys = [it.key for it in replies if it.first_position <= last and it.last_position >= first]
        await self._records.delete(REPLIES, self._key, keys)


async def summaries_in(connection: Connection, project: Project, threads: int) -> list[tuple[str, Summary]]:
    """The summaries that hold in that many of a project's newest threads, each with its thread's id."""
    rows = await connection.fetch(
        "SELECT thread_id, body FROM (SELECT key AS newest, thread_id FROM threads"
        " WHERE tenant = ? AND project = ? AND key + 0 != ? AND hidden = 0 ORDER BY key DESC LIMIT ?) t"
        " CROSS JOIN records WHERE thread_key = newest AND shelf = ? AND topic = '' ORDER BY newest DESC, sequence",
        *(*project, threads, SUMMARIES.name),
    )
    return [(thread_id, SUMMARIES.parse(body).summary) for thread_id, body in rows]


async def threads_with_summaries(connection: Connection) -> list[tuple[str, str]]:
    """The tenant and id of every thread that has a summary."""
    summarised = "EXISTS (SELECT 1 FROM records WHERE thread_key = threads.key AND shelf = ?)"
    sql = f"SELECT tenant, thread_id FROM threads WHERE hidden = 0 AND {summarised} ORDER BY key"
    return [(row[0], row[1]) for row in await connection.fetch(sql, SUMMARIES.name)]
