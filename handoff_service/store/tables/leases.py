"""The leases table, which keeps a job to one server at a time."""

from handoff_service.store.database import Connection


async def claim(connection: Connection, name: str, holder: str, seconds: float) -> bool:
    """Take or renew a lease. False while another holder's has not expired."""
    rows = await connection.fetch(
        f"INSERT INTO leases (name, holder, expire_time) VALUES (?, ?, {connection.now_ms} + ?) ON CONFLICT (name)"
        " DO UPDATE SET holder = excluded.holder, expire_time = excluded.expire_time"
        f" WHERE leases.holder = excluded.holder OR leases.expire_time <= {connection.now_ms} RETURNING name",
        *(name, holder, round(seconds * 1000)),
    )
    return bool(rows)


async def release(connection: Connection, name: str, holder: str) -> None:
    await connection.execute("DELETE FROM leases WHERE name = ? AND holder = ?", name, holder)


async def holder(connection: Connection, name: str, *, live: bool = False) -> str | None:
    """Who claimed `name` last. With `live`, only if that claim has not expired."""
    sql = f"SELECT holder FROM leases WHERE name = ? AND expire_time > {connection.now_ms if live else 0}"
    return next((str(row[0]) for row in await connection.fetch(sql, name)), None)


async def revoke(connection: Connection, name: str) -> bool:
    """Release a lease whoever holds it. False if there was none."""
    return bool(await connection.fetch("DELETE FROM leases WHERE name = ? RETURNING name", name))
