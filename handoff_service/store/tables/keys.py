"""The keys table: API keys and read tokens, by the hash of their secret."""

import json
from dataclasses import dataclass
from datetime import datetime

from handoff_service.core.serialise import dump, load
from handoff_service.store.database import Connection


@dataclass(frozen=True, slots=True)
class Key:
    """An API key, or with a `thread_id` a read token for that thread, whose `issuer` is the key that asked.

    A token that came with a redacted handoff has `redact`.
    """

    key_id: str
    tenant: str
    scopes: tuple[str, ...]
    name: str = ""
    thread_id: str = ""
    create_time: datetime | None = None
    expire_time: datetime | None = None
    issuer: str = ""
    redact: bool = False


class Keys:
    """Stores and finds keys. One that has expired is not found."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def add(self, secret_hash: str, key: Key, thread_key: int | None = None) -> None:
        expiry = key.expire_time and _milliseconds(key.expire_time)
        sql = "INSERT INTO keys (secret_hash, tenant, thread_key, expire_time, body) VALUES (?, ?, ?, ?, ?)"
        await self._connection.execute(sql, secret_hash, key.tenant, thread_key, expiry, json.dumps(dump(key)))

    async def find(self, secret_hash: str, now: datetime) -> Key | None:
        sql = "SELECT body FROM keys WHERE secret_hash = ? AND (expire_time IS NULL OR expire_time > ?)"
        rows = await self._connection.fetch(sql, secret_hash, _milliseconds(now))
        return load(Key, json.loads(rows[0][0])) if rows else None

    async def api_keys(self, now: datetime) -> list[Key]:
        """Every tenant's, oldest first."""
        sql = "SELECT body FROM keys WHERE thread_key IS NULL AND (expire_time IS NULL OR expire_time > ?)"
        keys = [load(Key, json.loads(body)) for (body,) in await self._connection.fetch(sql, _milliseconds(now))]
        return sorted(keys, key=lambda key: key.create_time or now)

    async def delete(self, key: Key) -> None:
        """With the read tokens that it asked for."""
        rows = await self._connection.fetch("SELECT secret_hash, body FROM keys WHERE tenant = ?", key.tenant)
        keys = {secret_hash: load(Key, json.loads(body)) for secret_hash, body in rows}
        doomed = [(secret_hash,) for secret_hash, other in keys.items() if key.key_id in (other.key_id, other.issuer)]
        await self._connection.execute_many("DELETE FROM keys WHERE secret_hash = ?", doomed)

    async def drop_expired(self, now: datetime) -> None:
        await self._connection.execute("DELETE FROM keys WHERE expire_time <= ?", _milliseconds(now))


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)
