"""The knowledge tables."""

import json

from handoff_service.core.knowledge.entry import KnowledgeEntry, WordingHistory
from handoff_service.core.serialise import dump, load
from handoff_service.store.database import Connection


class Knowledge:
    """Reads and writes one tenant's knowledge entries. Listings are oldest first."""

    def __init__(self, connection: Connection, tenant: str) -> None:
        self._connection = connection
        self._tenant = tenant

    async def lock(self, project: str) -> WordingHistory:
        """Wait for the other writers of the project's entries."""
        ((body,),) = await self._connection.fetch(
            "INSERT INTO knowledge_projects (tenant, project, body) VALUES (?, ?, '{}')"
            " ON CONFLICT (tenant, project) DO UPDATE SET body = knowledge_projects.body RETURNING body",
            *(self._tenant, project),
        )
        return load(WordingHistory, json.loads(body))

    async def remember(self, project: str, memory: WordingHistory) -> None:
        sql = "UPDATE knowledge_projects SET body = ? WHERE tenant = ? AND project = ?"
        await self._connection.execute(sql, json.dumps(dump(memory)), self._tenant, project)

    async def find(self, entry_id: str) -> KnowledgeEntry | None:
        return next(iter(await self._where("entry_id = ?", entry_id)), None)

    async def owned_by(self, project: str) -> list[KnowledgeEntry]:
        return await self._where("project = ?", project)

    async def seen_by(self, project: str, after_key: int = 0, limit: int = 2_000) -> dict[int, KnowledgeEntry]:
        """By key, the project's own entries and the shared ones."""
        select = "SELECT key, body FROM knowledge WHERE tenant = ? AND key > ?"
        sql = f"{select} AND project = ? UNION {select} AND shared = 1 ORDER BY key LIMIT ?"
        rows = await self._connection.fetch(sql, self._tenant, after_key, project, self._tenant, after_key, limit)
        return {key: _entry(body) for key, body in rows}

    async def put(self, entry: KnowledgeEntry) -> None:
        """Insert or replace by id."""
        await self._connection.execute(
            "INSERT INTO knowledge (tenant, project, entry_id, shared, body) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (tenant, entry_id) DO UPDATE SET shared = excluded.shared, body = excluded.body",
            *(self._tenant, entry.project, entry.entry_id, int(entry.shared), json.dumps(dump(entry))),
        )

    async def delete(self, entry_id: str) -> None:
        sql = "DELETE FROM knowledge WHERE tenant = ? AND entry_id = ?"
        await self._connection.execute(sql, self._tenant, entry_id)

    async def _where(self, condition: str, value: str) -> list[KnowledgeEntry]:
        sql = f"SELECT body FROM knowledge WHERE tenant = ? AND {condition} ORDER BY key"
        return [_entry(body) for (body,) in await self._connection.fetch(sql, self._tenant, value)]


def _entry(body: str) -> KnowledgeEntry:
    return load(KnowledgeEntry, json.loads(body))
