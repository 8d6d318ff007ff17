"""The SQLite file: whose it is, who may read it, what a delete leaves in it, and its backups."""

import asyncio
import fcntl
import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from handoff_service.rpc.status import code_of
from handoff_service.store import open_store
from handoff_service.store.database import Access
from handoff_service.store.sqlite import lock_file
from handoff_service.store.sqlite.residue import Pages
from handoff_service.usecases.threads.backup import back_up
from tests.support.service import command, fails, handoff_command, running, user

NEWER = "CREATE TABLE handoff_migrations (name); INSERT INTO handoff_migrations VALUES ('9999_from_the_future')"
FOREIGN = "CREATE TABLE invoices (total); INSERT INTO invoices VALUES (12)"


def contents(folder):
    """The -shm file is shared memory, which every reader writes to."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.endswith("-shm")}


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


async def opened(location):
    async with open_store(str(location)):
        pass


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.parametrize("journal", ["delete", "wal", "wal, after a crash"])
@pytest.mark.parametrize(
    ("script", "reason"), [(NEWER, "STORE_TOO_NEW"), (FOREIGN, "BAD_CONFIG")], ids=["new", "other"]
)
async def test_a_newer_or_foreign_database_is_refused_untouched(tmp_path, journal, script, reason):
    (folder := tmp_path / "live").mkdir()
    with closing(sqlite3.connect(folder / "x.db")) as connection:
        connection.executescript(f"PRAGMA journal_mode = {journal.split(',')[0]}; {script}")
        if "crash" in journal:
            folder = shutil.copytree(folder, tmp_path / "crashed")
    before = contents(folder), modes(folder)
    with fails(reason):
        await opened(folder / "x.db")
    with fails(reason):
        back_up(str(folder / "x.db"), folder / "copy.db", overwrite=False)
    assert (contents(folder), modes(folder)) == before


@pytest.mark.parametrize("content", [b"\n", b"[]", b'{"role": "user"}\n' * 500], ids=len)
async def test_a_file_that_is_no_database_is_refused_untouched(tmp_path, content):
    (tmp_path / "log.json").write_bytes(content)
    with fails("BAD_CONFIG", "not a database"):
        await opened(tmp_path / "log.json")
    assert contents(tmp_path) == {"log.json": content}


@pytest.mark.parametrize(
    "location",
    [".", ":memory:", "sqlite:///x.db", "mysql://me:hunter2@db/x", "postgresql:/me:hunter2@db", "password=hunter2"],
)
async def test_a_location_that_is_no_file_makes_none(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    with fails("BAD_CONFIG") as caught:
        await opened(location)
    assert "hunter2" not in str(caught.value) and not contents(tmp_path)


@pytest.mark.parametrize("premade", [False, True])
async def test_every_file_is_private(tmp_path, open_umask, premade):
    path = tmp_path / "new" / "what? #1 100%.db"
    if premade:
        path.parent.mkdir(0o700)
        path.touch(0o666)
    async with running(path) as api:
        await api.thread(user("secret"))
        assert modes(path.parent) == {path.name + suffix: 0o600 for suffix in ("", "-wal", "-shm", "-lock")}
    assert modes(tmp_path) == {"new": 0o700}


async def test_a_deleted_thread_leaves_no_text_in_any_file(tmp_path):
    async with running(tmp_path / "x.db") as api:
        parent = await api.thread(user("bystander"))
        thread = await api.thread(user("hunter2"), command("cat key", "hunter2 " * 9_000), title="hunter2")
        await api.prepare(thread, user_text="hunter2?", request_id="r")
        await api.ForkThread(thread_id=parent, fork_thread_id="fork", title="hunter2", request_id="r")
        assert b"hunter2" in b"".join(contents(tmp_path).values())
        await api.DeleteThread(thread_id=thread)
        await api.DeleteThread(thread_id="fork")
        left = b"".join(contents(tmp_path).values())
    assert b"hunter2" not in left and b"bystander" in left


async def test_a_delete_also_wipes_the_copies_that_rebalancing_left(tmp_path):
    """Threads whose rows share pages. SQLite's own `secure_delete` leaves text of about one in a hundred."""
    path, chance, missed_by_sqlite = tmp_path / "x.db", random.Random(1), 0
    async with open_store(str(path)) as store:
        live = list(range(10))
        insert = "INSERT INTO records (shelf, topic, sequence, record_id, thread_key, body) VALUES ('', '', 0, ?, ?, ?)"
        for fresh in range(10, 2_000):
            texts = [(key, f"<{key:05}>" * chance.choice([5, 10, 30, 80, 200])) for key in chance.choices(live, k=40)]
            doomed = live[index := chance.randrange(10)]
            async with store.write(deleting=True) as tx:
                await tx.connection.execute_many(insert, [(f"{fresh}.{n}", *row) for n, row in enumerate(texts)])
                await tx.connection.execute("DELETE FROM records WHERE thread_key = ?", doomed)
            live[index] = fresh
            async with store.database.connect(Access.CHECKPOINT) as connection:
                await connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if missed_by_sqlite := f"<{doomed:05}>".encode() in path.read_bytes():
                break
        assert missed_by_sqlite and await store.scrub(60)
        assert f"<{doomed:05}>".encode() not in b"".join(contents(tmp_path).values())
        async with store.read() as tx:
            assert list(await tx.connection.fetch("PRAGMA integrity_check")) == [("ok",)]
            rows = await tx.connection.fetch("SELECT thread_key, body FROM records")
        assert rows and not any(body.replace(f"<{key:05}>", "") for key, body in rows)


async def test_deletes_that_arrive_together_share_their_scrubs(tmp_path, monkeypatch):
    scans, scan = [], Pages.with_residue
    monkeypatch.setattr(Pages, "with_residue", lambda pages: scans.append(pages) or scan(pages))
    async with running(tmp_path / "x.db") as api:
        store, threads = api.service.store, [await api.thread(user(f"hunter2 {n}")) for n in range(12)]
        async with store.database._scrubbing:
            deletes = asyncio.gather(*(api.DeleteThread(thread_id=thread) for thread in threads))
            while len(store.database._scrubbing._waiters or ()) < len(threads):
                await asyncio.sleep(0.01)
        await deletes
        assert len(scans) == 1 and b"hunter2" not in b"".join(contents(tmp_path).values())


async def test_a_scrub_with_time_left_does_not_settle_for_one_that_gave_up(tmp_path):
    async with open_store(str(tmp_path / "x.db")) as store:
        async with store.read() as reader:
            await reader.connection.fetch("SELECT * FROM threads")
            async with store.write(deleting=True):
                pass
            async with store.database._scrubbing:
                hasty, patient = (asyncio.create_task(store.scrub(seconds, thorough=False)) for seconds in (0, 60))
                await asyncio.sleep(0.01)
            assert not await hasty
        assert await patient


async def test_a_damaged_database_is_not_something_to_retry(tmp_path):
    async with running(tmp_path / "x.db") as api:
        thread = await api.thread(user("one"))
    with closing(sqlite3.connect(tmp_path / "x.db")) as connection:
        ((page,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'items'")
    with (tmp_path / "x.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    async with running(tmp_path / "x.db") as api:
        with fails("STORE_DAMAGED", "restore it from a backup") as caught:
            await api.texts(thread)
    assert code_of(caught.value.reason).name == "DATA_LOSS"


async def test_a_write_waits_for_its_turn_among_processes_by_whatever_name(tmp_path, monkeypatch):
    """The guard against the WAL-reset race: nothing commits while another process holds the lock file."""
    await opened(tmp_path / "x.db")
    (tmp_path / "link.db").symlink_to("x.db")
    async with running(tmp_path / "link.db") as api:
        with (tmp_path / "x.db-lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with monkeypatch.context() as patch, fails("STORE_UNAVAILABLE", "another Handoff process"):
                patch.setattr(lock_file, "TURN_SECONDS", 0.1)
                await api.CreateThread(thread_id="a")
            waiting = asyncio.create_task(api.CreateThread(thread_id="a"))
            assert not (await api.ListThreads())["threads"]
        assert (await waiting)["thread"]["thread_id"] == "a"
        await api.service.store.check()


async def test_a_backup_is_a_private_and_whole_copy_taken_during_a_write(tmp_path, open_umask):
    (folder := tmp_path / "backups").mkdir()
    async with running(tmp_path / "x.db") as api:
        thread = await api.thread(user("keep this needle"))
        async with api.service.store.write() as tx:
            await tx.claims.delete_at_once((await tx.threads.lock("default", thread)).key)
            await asyncio.to_thread(handoff_command, "backup", folder / "é.db", "--db", tmp_path / "x.db")
    assert modes(folder) == {"é.db": 0o600}
    async with running(folder / "é.db") as copy:
        assert await copy.texts(thread) == ["keep this needle"]
        assert (await copy.ThreadSearch(thread_id=thread, query="needle"))["items"]


async def test_a_backup_replaces_a_file_only_when_told_to_and_never_a_live_one(tmp_path):
    db, target = str(tmp_path / "x.db"), tmp_path / "notes.txt"
    target.write_text("mine")
    async with running(db), running(tmp_path / "other.db"):
        for name in ("x.db", "x.db-wal", "other.db", ".", "absent/copy.db"):
            with fails("INVALID_ARGUMENT"):
                back_up(db, tmp_path / name, overwrite=True)
    with fails("INVALID_ARGUMENT", "--force"):
        back_up(db, target, overwrite=False)
    assert target.read_text() == "mine"
    assert back_up(db, target, overwrite=True) == len(target.read_bytes()) and target.read_bytes()[:6] == b"SQLite"


def test_a_backup_needs_a_file_to_copy(tmp_path):
    with fails("BAD_CONFIG", "no database"):
        back_up(str(tmp_path / "typo.db"), tmp_path / "copy.db", overwrite=False)
    with fails("INVALID_ARGUMENT", "pg_dump"):
        back_up("postgresql://127.0.0.1:1/x", Path("copy.db"), overwrite=False)
    assert not contents(tmp_path)
