"""The short forms of `python -m scripts.faults`. A scenario raises unless its audit finds every write exactly once."""

import subprocess
import sys

import pytest

from scripts.faults import scenarios
from tests.support.postgres import postgres_server
from tests.support.service import running, user

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made with Linux's own means")

KEPT = "none lost or doubled"


@pytest.fixture
def small_disks():
    if not scenarios.can_make_disks():
        pytest.skip("needs user namespaces, to mount a small disk")


@pytest.mark.both_stores
def test_a_killed_server_loses_and_doubles_nothing(database):
    assert KEPT in scenarios.kills(database, 8)


@pytest.mark.both_stores
def test_killed_workers_lose_and_double_nothing(database):
    assert KEPT in scenarios.worker_kills(database, 1)


@pytest.mark.both_stores
def test_appends_through_two_servers_keep_one_order(database):
    assert KEPT in scenarios.two_servers(database, 200)


def test_the_command_and_a_server_share_a_file(database):
    assert KEPT in scenarios.command_beside_server(database, 1)


def test_a_locked_file(database):
    assert KEPT in scenarios.locked_file(database)


def test_a_file_that_may_not_grow(database):
    assert KEPT in scenarios.sqlite_over_quota(database)


def test_a_full_disk_under_sqlite(small_disks, tmp_path):
    assert KEPT in scenarios.sqlite_disk_full(tmp_path)


def test_a_full_disk_under_postgres(small_disks, needs_postgres):
    assert KEPT in scenarios.postgres_disk_full()


def test_a_delete_makes_room_on_a_full_disk_under_sqlite(small_disks, tmp_path):
    assert "stored 0" not in scenarios.sqlite_delete_on_full_disk(tmp_path)


def test_a_delete_makes_room_on_a_full_disk_under_postgres(small_disks, needs_postgres):
    assert "stored 0" not in scenarios.postgres_delete_on_full_disk()


async def test_a_read_only_mount_is_read_and_backed_up_and_a_write_names_the_cause(small_disks, tmp_path):
    (folder := tmp_path / "mount").mkdir()
    async with running(folder / "x.db") as api:
        await api.thread(user("still here"), thread_id="t")

    def run(*arguments):
        command = [*scenarios.on_read_only_mount(folder), sys.executable, "-m", "handoff_service", *arguments]
        return subprocess.run([*command, "--db", folder / "x.db"], capture_output=True, text=True, timeout=300)

    assert "still here" in run("search", "t", "still").stdout
    assert "x.db is read-only" in run("delete", "t").stderr
    assert run("backup", tmp_path / "copy.db").returncode == 0
    async with running(tmp_path / "copy.db") as copy:
        assert await copy.texts("t") == ["still here"]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_postgres_restart(needs_postgres, mode):
    with postgres_server(synchronous_commit="off") as postgres:  # which Handoff must override
        assert KEPT in scenarios.postgres_restart(postgres, mode)
