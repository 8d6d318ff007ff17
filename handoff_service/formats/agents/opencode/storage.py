"""OpenCode's own storage, read without changing it: an SQLite database or, in older versions, JSON files."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.formats.parsing.values import Malformed, Record, label, mapping, moment, section

_TABLES = {"session": "part", "session_v2": "session_message"}
_NEVER = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class StoredSession:
    """A session in OpenCode's storage. `path` is the database, or the session's own JSON file."""

    session_id: str
    path: Path
    modified: datetime
    size_bytes: int


def sessions(databases: Iterable[Path], storage: Path, directories: Collection[str]) -> list[StoredSession]:
    """The top-level sessions that were started in one of `directories`. Storage that cannot be read has none."""
    found = {session.session_id: session for session in _in_files(storage, directories)}
    for database in databases:  # the files stay behind after OpenCode has moved them into a database
        try:
            found.update({session.session_id: session for session in _in_database(database, directories)})
        except (sqlite3.Error, UnicodeError):
            continue
    return list(found.values())


def export(path: Path, session_id: str, scratch: Path) -> Path:
    """Write a session into `scratch` as `opencode export` would, in a file that only its owner can read."""
    descriptor, name = tempfile.mkstemp(".json", "opencode-", scratch)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            records = _from_files(path) if path.suffix == ".json" else _from_database(path, session_id)
            file.write(f'{{"info":{json.dumps(next(records))},"messages":[')
            for number, message in enumerate(records):
                file.write(("," if number else "") + json.dumps(message))
            file.write("]}")
    except (sqlite3.Error, OSError, ValueError, TypeError, RecursionError, Malformed) as error:
        os.unlink(name)
        raise HandoffError(
            Reason.UNREADABLE_LOG,
            f"cannot read session {session_id} from {path} ({str(error) or 'unexpected content'}): "
            f"run `opencode export {session_id}` and import its output",
        ) from error
    return Path(name)


@contextmanager
def _connect(database: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute("BEGIN")  # one snapshot, while OpenCode goes on writing
        yield connection


def _in_database(database: Path, directories: Collection[str]) -> list[StoredSession]:
    """Oldest first. Version 2 has tables of its own, and leaves those of version 1 behind."""
    found = []
    with _connect(database) as connection:
        for table, contents in _layouts(connection).items():
            query = f"""
                SELECT id, time_updated,
                       (SELECT total(length(CAST(data AS BLOB))) FROM {contents} WHERE session_id = s.id) AS size
                FROM {table} s WHERE directory = ? AND parent_id IS NULL"""
            for row in (row for directory in directories for row in connection.execute(query, (directory,))):
                found.append(
                    StoredSession(row["id"], database, moment(row["time_updated"]) or _NEVER, int(row["size"]))
                )
    return sorted(found, key=lambda session: session.modified)


def _layouts(connection: sqlite3.Connection) -> dict[str, str]:
    """Each table of sessions that the database has, oldest first, with the table of their contents."""
    tables = {row["name"] for row in connection.execute("SELECT name FROM sqlite_master")}
    return {table: contents for table, contents in _TABLES.items() if {table, contents} <= tables}


def _from_database(database: Path, session_id: str) -> Iterator[Record]:
    """The session's own record, then its messages."""
    with _connect(database) as connection:
        copies = [
            (table, dict(row))
            for table in reversed(_layouts(connection))
            for row in connection.execute(f"SELECT * FROM {table} WHERE id = ?", (session_id,))
        ]
        if not copies:
            raise ValueError("it is no longer there")
        table, session = max(copies, key=lambda copy: moment(copy[1].get("time_updated")) or _NEVER)
        revert = json.loads(session.get("revert") or "null")
        yield {key: session.get(key) for key in ("id", "title", "directory", "version")} | {"revert": revert}
        if table == "session_v2":
            query = "SELECT id, type, data FROM session_message WHERE session_id = ? ORDER BY seq"
            yield from (_row(row) | {"type": row["type"]} for row in connection.execute(query, (session_id,)))
            return
        query = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
        for message in connection.execute(query, (session_id,)):
            parts = connection.execute("SELECT id, data FROM part WHERE message_id = ? ORDER BY id", (message["id"],))
            yield {"info": _row(message), "parts": [_row(part) for part in parts]}


def _row(row: sqlite3.Row) -> Record:
    return mapping(json.loads(row["data"])) | {"id": row["id"]}


def _in_files(storage: Path, directories: Collection[str]) -> Iterator[StoredSession]:
    for path in storage.glob("session/*/*.json"):
        try:
            session = _load(path)
            if label(session.get("directory")) not in directories or session.get("parentID"):
                continue
            size = sum(part.stat().st_size for message in _message_files(path) for part in _part_files(message))
        except (OSError, ValueError, RecursionError, Malformed):
            continue
        yield StoredSession(path.stem, path, moment(section(session.get("time")).get("updated")) or _NEVER, size)


def _from_files(session: Path) -> Iterator[Record]:
    """The session's own record, then its messages."""
    yield _load(session)
    for message in _message_files(session):
        yield {"info": _load(message), "parts": [_load(part) for part in _part_files(message)]}


def _message_files(session: Path) -> list[Path]:
    """Ids sort by time, and name the files."""
    return sorted((session.parents[2] / "message" / session.stem).glob("*.json"))


def _part_files(message: Path) -> list[Path]:
    return sorted((message.parents[2] / "part" / message.stem).glob("*.json"))


def _load(path: Path) -> Record:
    return mapping(json.loads(path.read_bytes()))
