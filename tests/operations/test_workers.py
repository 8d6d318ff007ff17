"""`handoff serve --workers`."""

import json
import socket
import stat
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import grpc
import pytest

from handoff_service.config import Settings
from handoff_service.config.listen import parse_address
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.rpc.health import Health
from handoff_service.rpc.remote import Remote
from handoff_service.rpc.workers.port import shared_port
from handoff_service.usecases.common.deadlines import Deadlines
from tests.operations.callers import new_secret
from tests.operations.test_server import Upload, port_is_closed, scrape, until
from tests.summaries.support import config_file, ranges, turns
from tests.support.fake_model import Hang, fake_model
from tests.support.service import Api, fails, handoff_command, running, server_process, user
from tests.support.workers import channel_to_each, has_ended, workers_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux spreads a port over processes")


@asynccontextmanager
async def each_worker(server):
    """A client of each of the server's workers."""
    async with AsyncExitStack() as stack:
        channels = [await stack.enter_async_context(it) for it in await channel_to_each(server)]
        blocking = [stack.enter_context(it) for it in await channel_to_each(server, blocking=True)]
        yield [Api(Remote(*both, Settings(), ""), server.address) for both in zip(channels, blocking, strict=True)]


def logged(server, message):
    return [line for line in map(json.loads, server.log().splitlines()) if line["message"] == message]


async def test_workers_act_as_one_server(tmp_path):
    async with running(tmp_path / "db") as api:
        secret = await new_secret(api, "default")
    arguments = ("--workers", "2", "--metrics", "127.0.0.1:0")
    env = {"HANDOFF_LIMITS_CALLS_PER_MINUTE": "2", "HANDOFF_SHUTDOWN_SECONDS": "600"}
    with server_process(tmp_path / "db", *arguments, env=env) as server:
        (metrics,) = [line["address"] for line in logged(server, "serving metrics")]
        async with each_worker(server) as (one, other):
            await one.ListThreads(secret)
            await other.ListThreads(secret)
            for api in (one, other):
                with fails("RATE_LIMITED"):
                    await api.ListThreads(secret)

            thread = await one.thread(user("the password is swordfish"), user("go on"))
            assert "swordfish" in (await other.prepare(thread))["text"]
            await one.EraseItem(thread_id=thread, item_id="#1")
            assert "swordfish" not in str(await one.texts(thread))

            values = scrape(metrics)
            assert values["handoff_call_seconds_count", "ListThreads", "OK"] == 2
            assert values["handoff_call_seconds_count", "ListThreads", "RATE_LIMITED"] == 2
            assert values["handoff_reads_after_handoff_total", "ThreadRead"] == 1  # handed off by the other worker
            assert values["handoff_store_up",] == 1
            assert values["process_resident_memory_bytes",] > sum(it.memory_info().rss for it in workers_of(server))
            assert "swordfish" not in (await other.prepare(thread))["text"]
            assert not (await other.ThreadSearch(thread_id=thread, query="swordfish"))["items"]

        with fails("BAD_CONFIG", "cannot listen"):
            async with shared_port(parse_address(server.address), 2):
                pass
        second = handoff_command("serve", "--db", tmp_path / "db", "--listen", server.address, check=False)
        assert second.returncode == 1 and "cannot listen" in second.stderr

        dead, survivor = workers_of(server)
        dead.kill()
        await until(lambda: logged(server, "replaced a worker"))
        workers = workers_of(server)
        assert len(workers) == 2 and survivor in workers
        assert scrape(metrics)["handoff_call_seconds_count", "ListThreads", "OK"] == 2
        async with each_worker(server) as apis:
            uploads = list(map(Upload, apis))
            for upload in uploads:
                await upload.under_way()
            server.terminate()
            await until(lambda: port_is_closed(server))
            for api in apis:
                with fails("SERVER_UNAVAILABLE"):
                    await api.ListThreads()
            for upload in uploads:
                assert (await upload.finish()).last_position == 2
        await until(lambda: server.poll() is not None)
        assert server.returncode == 0 and all(map(has_ended, workers))
        assert [line["status"] for line in logged(server, "replacing a worker that ended")] == [-9]
        assert '"error"' not in server.log()


async def test_a_background_summary_is_made_once_whichever_workers_took_the_appends(tmp_path):
    env = {"HANDOFF_SUMMARIES_BACKGROUND": "true", "HANDOFF_SUMMARIES_BACKGROUND_TOKENS": "1"}
    with fake_model() as model:
        model.script = [first := Hang()]
        arguments = ("--workers", "2", "--config", config_file(tmp_path, model.endpoint()))
        with server_process(tmp_path / "db", *arguments, env=env) as server:
            async with each_worker(server) as (one, other):
                thread = await one.thread(*turns(1))
                await model.asked(1)
                await other.Append(thread_id=thread, items=turns(1, start=1))
                first.release.set()
                with anyio.fail_after(60):
                    while [last for _, last in await ranges(other, thread)][-1:] != [6]:
                        await anyio.sleep(0.05)
        assert [sum(word in it.prompt for it in model.requests) for word in ("out0x", "out1x")] == [1, 1]


async def test_workers_share_a_unix_socket_and_die_with_their_parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    arguments = ("--listen", f"unix:{folder}/s", "--workers", "2")
    with server_process(folder / "db", *arguments) as server:
        workers = workers_of(server)
        async with AsyncExitStack() as stack:
            for _ in workers:
                channel = grpc.aio.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)])
                api = Api(Remote(await stack.enter_async_context(channel), None, Settings(), ""), server.address)
                assert await api.texts(await api.thread(user("hello"))) == ["hello"]
            for worker in workers:  # the one that listens, and one connection
                assert len([it for it in worker.net_connections("unix") if it.laddr]) == 2
        assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in folder.glob("s*")] == [0, 0, 0]
        assert (
            "a server is listening" in handoff_command("serve", "--db", folder / "db", *arguments, check=False).stderr
        )
        server.kill()
        await until(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_port_is_held_while_no_worker_listens(host):
    async with shared_port(parse_address(f"{host}:0"), 2) as (address, _):
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", address.port))
        with fails("BAD_CONFIG", "cannot listen"):
            async with shared_port(address, 2):
                pass


def test_a_worker_that_cannot_start_gives_its_error(tmp_path):
    (config := tmp_path / "config.toml").write_text('workers = 2\n[tls]\ncert_file = "absent"\nkey_file = "absent"')
    done = handoff_command("serve", "--db", tmp_path / "db", "--listen", "127.0.0.1:0", "--config", config, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("handoff: cannot read the file in tls.key_file") and done.stderr.count("\n") == 1


async def test_a_fault_that_one_worker_sees_is_in_the_health_of_all(tmp_path):
    faults = [HandoffError(Reason.STORE_FULL, "full")]

    async def writes():
        if faults:
            raise faults.pop()

    async def only_reads():
        pass

    with (tmp_path / "table").open("wb+") as file:
        workers = [Health(check, [], Deadlines(file.fileno())) for check in (writes, only_reads)]
        for works in (False, True):
            for health in workers:
                await health.refresh()
                assert health.store_works is works


def test_a_full_table_drops_its_earliest_deadlines():
    deadlines = Deadlines()
    deadlines["late"] = 1e9
    for number in range(100_000):
        deadlines[str(number)] = number + 1
    assert (deadlines["late"], deadlines["99999"], deadlines["absent"]) == (1e9, 100_000, 0)
