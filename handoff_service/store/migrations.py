"""The schema, as named steps. A released step is never edited: add another."""

from collections.abc import Awaitable, Callable, Mapping, Set

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.models.media import with_hashes
from handoff_service.store.database import Access, Connection, Database, project_marker
from handoff_service.store.packing import pack_content, unpack
from handoff_service.store.tables.blobs import Blobs

MIGRATIONS_TABLE = "handoff_migrations"


async def _move_attachments(connection: Connection, words: Mapping[str, str]) -> None:
    """Measure the attachments that items hold inline, and move their bytes to `blobs`, one item at a time."""
    holders = f"SELECT thread_key, position FROM items WHERE {words['find_in_body']} > 0"
    where = "WHERE thread_key = ? AND position = ?"
    for thread_key, position in await connection.fetch(holders, b'"attachments":['):
        ((body,),) = await connection.fetch(f"SELECT body FROM items {where}", thread_key, position)
        *columns, blobs = pack_content(with_hashes(unpack(body, position, "", "", "")))
        update = f"UPDATE items SET fingerprint = ?, body = ?, attachments = ? {where}"
        await connection.execute(update, *columns, thread_key, position)
        await Blobs(connection).put(thread_key, {position: blobs})


async def _mark_index(connection: Connection, words: Mapping[str, str]) -> None:
    """Index every item under its thread and its project."""
    projects = await connection.fetch("SELECT DISTINCT tenant, project FROM threads")
    sql = "UPDATE threads SET project_marker = ? WHERE tenant = ? AND project = ?"
    await connection.execute_many(sql, [(project_marker(*names), *names) for names in projects])
    for statement in words["add_markers"].split(";"):
        await connection.execute(statement)


MIGRATIONS: dict[str, tuple[str | Callable[[Connection, Mapping[str, str]], Awaitable[None]], ...]] = {
    "0001_create_tables": (
        """CREATE TABLE threads (
            key {serial_key}, tenant TEXT NOT NULL, thread_id TEXT NOT NULL, project TEXT NOT NULL,
            version BIGINT NOT NULL, last_position BIGINT NOT NULL, update_time TEXT NOT NULL, body TEXT NOT NULL,
            UNIQUE (tenant, thread_id))""",
        "CREATE INDEX threads_by_project ON threads (tenant, project, key)",
        # The large columns come last, so that SQLite reads the others without following overflow pages.
        """CREATE TABLE items (
            thread_key BIGINT NOT NULL, position BIGINT NOT NULL, item_id TEXT NOT NULL, revision BIGINT NOT NULL,
            undone INTEGER NOT NULL, pruned INTEGER NOT NULL, kind TEXT NOT NULL, status TEXT NOT NULL,
            run_id TEXT NOT NULL, provider_thread_id TEXT NOT NULL, epoch BIGINT NOT NULL, reply_key TEXT NOT NULL,
            has_call INTEGER NOT NULL, chars BIGINT NOT NULL, tokens BIGINT NOT NULL, json_bytes BIGINT NOT NULL,
            text_bytes BIGINT NOT NULL, fingerprint TEXT NOT NULL, gist {blob} NOT NULL, body {blob} NOT NULL,
            PRIMARY KEY (thread_key, position), UNIQUE (thread_key, item_id))""",
        "CREATE INDEX items_by_revision ON items (thread_key, revision)",
        "CREATE INDEX items_in_progress ON items (thread_key, position) WHERE status = 'in_progress'",
        "{create_text_index}",
        """CREATE TABLE records (
            key {serial_key}, thread_key BIGINT NOT NULL, shelf TEXT NOT NULL, record_id TEXT NOT NULL,
            topic TEXT NOT NULL, sequence BIGINT NOT NULL, body TEXT NOT NULL,
            UNIQUE (thread_key, shelf, record_id))""",
        "CREATE INDEX records_in_order ON records (thread_key, shelf, topic, sequence)",
        "CREATE INDEX records_of_sources ON records (record_id) WHERE shelf = 'source'",
        "{tune_planner}",
        """CREATE TABLE keys (
            secret_hash TEXT PRIMARY KEY, tenant TEXT NOT NULL, thread_key BIGINT, expire_time BIGINT,
            body TEXT NOT NULL)""",
        "CREATE INDEX keys_by_thread ON keys (thread_key)",
        "CREATE INDEX keys_by_expiry ON keys (expire_time)",
        "CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expire_time BIGINT NOT NULL)",
        """CREATE TABLE knowledge (
            key {serial_key}, tenant TEXT NOT NULL, project TEXT NOT NULL, entry_id TEXT NOT NULL,
            shared INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (tenant, entry_id))""",
        "CREATE INDEX knowledge_by_project ON knowledge (tenant, project, key)",
        "CREATE INDEX knowledge_shared ON knowledge (tenant, key) WHERE shared = 1",
        """CREATE TABLE knowledge_projects (
            tenant TEXT NOT NULL, project TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (tenant, project))""",
    ),
    "0002_store_attachments_once": (
        """CREATE TABLE blobs (
            key {serial_key}, tenant TEXT NOT NULL, hash TEXT NOT NULL, size BIGINT NOT NULL, data {blob} NOT NULL,
            UNIQUE (tenant, hash))""",
        """CREATE TABLE item_blobs (
            thread_key BIGINT NOT NULL, position BIGINT NOT NULL, blob_key BIGINT NOT NULL, size BIGINT NOT NULL,
            PRIMARY KEY (thread_key, position, blob_key))""",
        "CREATE INDEX item_blobs_by_blob ON item_blobs (blob_key)",
        "ALTER TABLE items ADD COLUMN attachments TEXT NOT NULL DEFAULT ''",
        _move_attachments,
    ),
    "0003_write_in_steps_and_index_by_project": (
        "ALTER TABLE threads ADD COLUMN claim TEXT NOT NULL DEFAULT ''",
        *(
            f"ALTER TABLE threads ADD COLUMN {column} BIGINT NOT NULL DEFAULT 0"
            for column in ("claim_expiry", "hidden", "last_record", "project_marker", "erase_version")
        ),
        "CREATE INDEX threads_claimed ON threads (claim) WHERE claim != ''",
        _mark_index,
    ),
}


async def migrate(database: Database) -> None:
    """Apply the missing steps in one transaction, under a lock. A newer release's database is left untouched."""
    words = database.schema_words
    async with database.connect(Access.READ) as connection:
        if not await missing_steps(connection, words):
            return
    async with database.connect(Access.WRITE) as connection:
        await connection.execute(words["lock_schema"])
        missing = await missing_steps(connection, words)
        await connection.execute(f"CREATE TABLE IF NOT EXISTS {MIGRATIONS_TABLE} (name TEXT PRIMARY KEY)")
        for name in missing:
            for statement in MIGRATIONS[name]:
                if isinstance(statement, str):
                    await connection.execute(statement.format_map(words))
                else:
                    await statement(connection, words)
            await connection.execute(f"INSERT INTO {MIGRATIONS_TABLE} VALUES (?)", name)


async def missing_steps(connection: Connection, words: Mapping[str, str]) -> list[str]:
    tables = {row[0] for row in await connection.fetch(words["list_tables"])}
    applied = await connection.fetch(f"SELECT name FROM {MIGRATIONS_TABLE}") if MIGRATIONS_TABLE in tables else ()
    return steps_after(tables, {row[0] for row in applied})


def steps_after(tables: Set[str], applied: Set[str]) -> list[str]:
    """Refuses a database that this release must not write to."""
    if tables and MIGRATIONS_TABLE not in tables:
        raise not_ours("the database belongs to another program")
    if unknown := applied - MIGRATIONS.keys():
        message = f"the database is from a newer release (it has migration {min(unknown)}): upgrade Handoff"
        raise HandoffError(Reason.STORE_TOO_NEW, message)
    return [name for name in MIGRATIONS if name not in applied]


def not_ours(problem: str) -> HandoffError:
    return HandoffError(Reason.BAD_CONFIG, f"{problem}: name a Handoff database, or a file that does not exist yet")
