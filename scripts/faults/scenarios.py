"""Faults under concurrent writes. Each returns what it saw, and raises if anything was lost, doubled or unclear."""

import json
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import grpc

from handoff_service.v1 import threads_pb2
from handoff_service.v1.model_pb2 import ITEM_KIND_USER_MESSAGE, Item
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from scripts.faults.forked import doomed_server
from scripts.faults.writers import Writers, expect, wait_until
from tests.support.postgres import Postgres, postgres_server
from tests.support.service import handoff_command, server_process
from tests.support.workers import has_ended, workers_of

_HANDOFF = (sys.executable, "-m", "handoff_service")
_FULL = "RESOURCE_EXHAUSTED/STORE_FULL"
_UNAVAILABLE = "UNAVAILABLE/STORE_UNAVAILABLE"
_NO_RATE_LIMIT = {"HANDOFF_LIMITS_CALLS_PER_MINUTE": str(10**9)}
_MOUNT = """mount -t tmpfs -o size=256m,mode=700 none "$0" && fallocate -l 248m "$0/ballast" &&
    exec unshare --user --map-user=1 --map-group=1 "$@" """


def kills(db: str, times: int) -> str:
    writers, moments = Writers(padding=400), random.Random(9)
    with ExitStack() as servers:
        writers.use(servers.enter_context(doomed_server(db)))
        with writers.running():
            for _ in range(times):
                writers.wait_for_progress()
                time.sleep(moments.uniform(0, 0.1))
                servers.close()
                writers.use(servers.enter_context(doomed_server(db)))
    _check_file(db)
    return f"{_kept(writers)}; {writers.replayed} were stored but unanswered when the server died"


def worker_kills(db: str, times: int) -> str:
    """Of two workers, the one with most connections is killed each time. Last, their parent is."""
    writers = Writers(padding=400)
    with ExitStack() as servers:
        server = servers.enter_context(server_process(db, "--workers", "2"))
        writers.use(*[server.address] * 4)
        with writers.running():
            for killed in range(1, times + 1):
                writers.wait_for_progress()
                max(workers_of(server), key=lambda worker: len(worker.net_connections())).kill()
                wait_until(lambda n=killed: server.log().count("replaced a worker") == n, "it is replaced")  # type: ignore[misc]
            writers.wait_for_progress()
            workers = workers_of(server)
            server.kill()
            wait_until(lambda: all(map(has_ended, workers)), "the workers have died with their parent")
            writers.use(servers.enter_context(doomed_server(db)))
    expect(set(writers.failures) <= {"UNAVAILABLE"}, f"unclear statuses: {writers.failures}")
    _check_file(db)
    return _kept(writers)


def two_servers(db: str, appends: int) -> str:
    writers = Writers(padding=400)
    with server_process(db, env=_NO_RATE_LIMIT) as one, server_process(db, env=_NO_RATE_LIMIT) as other:
        writers.use(one.address, other.address)
        with writers.running():
            for _ in range(0, appends, 100):
                writers.wait_for_progress(100)
    expect(not writers.failures, f"calls failed: {writers.failures}")
    _check_file(db)
    return f"{_kept(writers)}; no call failed"


def command_beside_server(db: str, rounds: int) -> str:
    """A delete empties the write-ahead log, so the two processes' checkpoints and commits meet."""
    writers = Writers(padding=4_000)
    with server_process(db, env=_NO_RATE_LIMIT) as server:
        writers.use(server.address)
        with writers.running():
            for number in range(rounds):
                log = json.dumps([{"role": "user", "content": f"round {number} line {n}"} for n in range(500)])
                thread = handoff_command("import", "-", "--db", db, input=log).stdout.strip()
                seen = handoff_command("read", thread, "--item", "#500", "--server", server.address).stdout
                expect(f"round {number} line 499" in seen, "the server does not see what the command stored")
                handoff_command("delete", thread, "--db", db)
    expect(not writers.failures, f"calls failed: {writers.failures}")
    _check_file(db)
    return f"{_kept(writers)}; no call or command failed"


def locked_file(db: str) -> str:
    with _outage(db, _UNAVAILABLE) as outage, closing(sqlite3.connect(db, isolation_level=None)) as other:
        wait_until(lambda: _locks(other), "the file is locked")
        outage.wait_for_refusal()
        outage.writers.read()
        outage.end(other.rollback)
    _check_file(db)
    return outage.report()


def postgres_restart(postgres: Postgres, mode: str) -> str:
    with _outage(postgres.new_database(), _UNAVAILABLE) as outage:
        postgres.stop(mode)
        outage.wait_for_refusal()
        outage.end(postgres.start)
    return outage.report()


def sqlite_disk_full(folder: Path) -> str:
    with _outage(str(folder / "handoff.db"), _FULL, (*_on_small_disk(folder), *_HANDOFF), padding=20_000) as outage:
        outage.wait_for_refusal()
        outage.writers.read()
        outage.end(_ballast(outage.pid, folder).unlink)
    return outage.report()


def sqlite_over_quota(db: str) -> str:
    """The server may write no file past a size, which needs no disk of its own."""
    with _outage(db, _FULL, padding=20_000) as outage:
        before = resource.prlimit(outage.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(outage.pid, resource.RLIMIT_FSIZE, (8_000_000, before[1]))
        outage.wait_for_refusal()
        outage.writers.read()
        outage.end(lambda: resource.prlimit(outage.pid, resource.RLIMIT_FSIZE, before))
    _check_file(db)
    return outage.report()


def postgres_disk_full() -> str:
    with _postgres_on_small_disk() as (postgres, ballast), _outage(postgres.url(), _FULL, padding=20_000) as outage:
        outage.wait_for_refusal()
        outage.writers.read()
        outage.end(ballast.unlink)
    return outage.report()


def delete_on_full_disk(address: str, ballast: Path, vacuum: Callable[[], object] = lambda: None) -> str:
    """Fill the disk to its last byte around a thread, delete that, and write in the room that it leaves."""
    with grpc.insecure_channel(address) as channel:
        stub, words = HandoffServiceStub(channel), random.Random(3)

        def append(thread_id: str) -> None:
            item = Item(kind=ITEM_KIND_USER_MESSAGE, text=words.randbytes(10_000).hex(" ", 4))
            stub.Append(threads_pb2.AppendRequest(thread_id=thread_id, items=[item]))

        for thread_id in ("large", "small"):
            stub.CreateThread(threads_pb2.CreateThreadRequest(thread_id=thread_id))
            append(thread_id)
        vacuum()  # as on any database in use: a table's first vacuum needs room of its own
        appends = 0
        try:
            while appends < 10_000:
                append("large")
                appends += 1
        except grpc.RpcError as error:
            expect(error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED, f"unclear status: {error}")
        with suppress(OSError), ballast.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        stub.DeleteThread(threads_pb2.DeleteThreadRequest(thread_id="large"))
        for _ in range(appends // 4):
            append("small")
    return f"deleted {appends} items from a full disk, and stored {appends // 4} in their place"


def sqlite_delete_on_full_disk(folder: Path) -> str:
    with server_process(folder / "handoff.db", program=(*_on_small_disk(folder), *_HANDOFF)) as server:
        return delete_on_full_disk(server.address, _ballast(server.pid, folder))


def postgres_delete_on_full_disk() -> str:
    with _postgres_on_small_disk() as (postgres, ballast), server_process(postgres.url()) as server:
        return delete_on_full_disk(server.address, ballast, lambda: postgres.sql("VACUUM"))


def on_read_only_mount(folder: Path) -> tuple[str, ...]:
    """Starts a command for which alone `folder` is a read-only mount."""
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    return ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder))


@contextmanager
def _postgres_on_small_disk() -> Iterator[tuple[Postgres, Path]]:
    """With the ballast of its tables' disk. PostgreSQL stops when that of its own log is full, which is a restart."""
    with postgres_server() as postgres:
        postgres.stop()
        disk = postgres.new_folder("disk")
        postgres.start(*_on_small_disk(disk))
        postgres.sql(f"CREATE TABLESPACE small LOCATION '{disk}'")
        postgres.sql("ALTER USER postgres SET default_tablespace = small")
        yield postgres, _ballast(postgres.pid, disk)


@cache
def can_make_disks() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            return subprocess.run([*_on_small_disk(Path(folder)), "true"], capture_output=True).returncode == 0
        except FileNotFoundError:
            return False


class _Outage:
    def __init__(self, writers: Writers, pid: int, status: str) -> None:
        self.writers, self.pid, self._status = writers, pid, status
        self._resumed_after = 0.0

    def wait_for_refusal(self) -> None:
        wait_until(lambda: self.writers.failures.total() >= 8, "writes are refused")

    def end(self, mend: Callable[[], object]) -> None:
        mend()
        self._resumed_after = self.writers.wait_for_progress()

    def report(self) -> str:
        expect(set(self.writers.failures) == {self._status}, f"unclear statuses: {self.writers.failures}")
        return f"`{self._status}`, then writes again within {self._resumed_after:.1f} s; {_kept(self.writers)}"


@contextmanager
def _outage(db: str, status: str, program: tuple[str, ...] = _HANDOFF, padding: int = 400) -> Iterator[_Outage]:
    writers = Writers(padding)
    with server_process(db, program=program, env=_NO_RATE_LIMIT) as server:
        writers.use(server.address)
        with writers.running():
            writers.wait_for_progress(16)
            yield _Outage(writers, server.pid, status)


def _on_small_disk(folder: Path) -> tuple[str, ...]:
    """Starts a command for which alone `folder` is a disk with 8 MiB free, until its ballast is removed."""
    return ("unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT, str(folder))


def _ballast(pid: int, folder: Path) -> Path:
    return Path(f"/proc/{pid}/root{folder}/ballast")


def _locks(connection: sqlite3.Connection) -> bool:
    try:
        connection.execute("PRAGMA busy_timeout = 0")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        return False
    return True


def _check_file(db: str) -> None:
    if Path(db).exists():
        with closing(sqlite3.connect(db)) as connection:
            expect(connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)], "the file is damaged")
            connection.execute("INSERT INTO item_index (item_index) VALUES ('integrity-check')")


def _kept(writers: Writers) -> str:
    return f"{len(writers.acknowledged):,} appends, none lost or doubled"
