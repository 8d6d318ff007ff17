"""Health, metrics and shutdown."""

import asyncio
import errno
import json
import re
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import anyio
import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from handoff_service.config.listen import parse_address
from handoff_service.config.server import MetricsSettings
from handoff_service.core.errors import HandoffError
from handoff_service.rpc import drain, health
from handoff_service.v1.threads_pb2 import ImportLogRequest
from tests.operations.callers import holding
from tests.support.needs import ROOT
from tests.support.service import TARGET, assistant, fails, running, server_process, user

UP, DOWN = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


async def until(condition):
    with anyio.fail_after(120):
        while not condition():
            await anyio.sleep(0.02)


def port_is_closed(server):
    """Calls cannot tell a test when a server has begun to stop: gRPC can lose one that arrives at that moment."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", parse_address(server.address).port)) == errno.ECONNREFUSED


def scrape(address):
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    return {(s.name, *(s.labels[k] for k in sorted(s.labels))): s.value for f in families for s in f.samples}


async def test_health_follows_the_store_and_needs_no_key(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(health, "_POLL_SECONDS", 0.02)
    caplog.set_level("INFO", "handoff_service")
    metrics = MetricsSettings("127.0.0.1:0")
    async with (
        running(tmp_path / "db", require_keys=True, metrics=metrics) as api,
        grpc.aio.insecure_channel(api.address) as channel,
    ):
        (exposed,) = [record.address for record in caplog.records if record.msg == "serving metrics"]
        stub = HealthStub(channel)
        watch = stub.Watch(HealthCheckRequest(), timeout=120)
        assert (await watch.read()).status == UP
        with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as newer:
            for change, status in (
                ("INSERT INTO handoff_migrations VALUES ('9999')", DOWN),
                ("DELETE FROM handoff_migrations WHERE name = '9999'", UP),
            ):
                newer.execute(change)
                assert (await watch.read()).status == status
                assert (await stub.Check(HealthCheckRequest(service="handoff.v1.HandoffService"))).status == status
                assert scrape(exposed)["handoff_store_up",] == (status == UP)
    assert [r.reason for r in caplog.records if r.msg == "the store is failing"] == ["STORE_TOO_NEW"]


async def test_metrics_count_latency_budgets_omissions_and_reads_after_a_handoff(tmp_path):
    with server_process(tmp_path / "db", "--metrics", "127.0.0.1:0") as server:
        async with holding("", server.address) as api:
            thread = await api.thread(*(assistant(f"step {n} " * 200) for n in range(30)), user("go on"))
            await api.ThreadRead(thread_id=thread)
            handoff = await api.prepare(thread, token_cap=2000)
            await api.ThreadRead(thread_id=thread, item_id="#2")
            await api.ThreadSearch(thread_id=thread, query="step")
            with fails("THREAD_NOT_FOUND"):
                await api.ThreadRead(thread_id="absent")
            context = await api.PrepareContext(thread_id=thread, target=TARGET)
        values = scrape(json.loads(server.log().splitlines()[0])["address"])

    budget, omitted = handoff["budget"], sum(part["item_count"] for part in handoff["omitted"])
    assert values["handoff_omitted_items_sum", "handoff"] == omitted > 0
    assert values["handoff_budget_used_ratio_sum", "handoff"] == budget["used_tokens"] / budget["tokens"]
    assert values["handoff_budget_used_ratio_sum", "context"] == context["budget"]["used_tokens"] / 128_000
    assert values["handoff_reads_after_handoff_total", "ThreadRead"] == 1
    assert values["handoff_reads_after_handoff_total", "ThreadSearch"] == 1
    assert values["handoff_call_seconds_count", "ThreadRead", "OK"] == 2
    assert values["handoff_call_seconds_count", "ThreadRead", "THREAD_NOT_FOUND"] == 1
    assert thread not in str(values)
    served = {
        re.sub("_(bucket|count|sum)$", "", name) for name, *_ in values if re.match("handoff_(?!.*_created)", name)
    }
    assert served == set(re.findall(r"^\| `(handoff_\w+)", (ROOT / "docs/operations.md").read_text(), re.MULTILINE))


async def test_metrics_without_their_extra_say_which(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with fails("BAD_CONFIG", "'metrics' extra"):
        async with running(tmp_path / "db", metrics=MetricsSettings("127.0.0.1:0")):
            pass


async def test_bytes_that_are_no_request_are_the_callers_fault(api):
    async with grpc.aio.insecure_channel(api.address) as channel:
        for call in (
            channel.unary_unary("/handoff.v1.HandoffService/ThreadRead")(b"\xff\xff"),
            channel.stream_unary("/handoff.v1.HandoffService/AppendStream")(iter([b"\xff\xff"])),
        ):
            assert await call.code() is grpc.StatusCode.INVALID_ARGUMENT
    with fails("LIMIT_EXCEEDED", "too large"):
        await api.ClassifyError(message="x" * 5_000_000)


class Upload:
    """An import that stays open, halfway through its file, until it is finished."""

    def __init__(self, api):
        self._api, self._answered, self._go_on = api, asyncio.Event(), asyncio.Event()
        self.result = asyncio.ensure_future(self._run())

    async def _run(self):
        try:
            async for response in self._api.backend.stream("ImportLog", self._chunks()):
                self._answered.set()
                last = response
            return last
        finally:
            self._answered.set()

    async def _chunks(self):
        yield ImportLogRequest(chunk=b'{"role": "user", "content": "one"}\n')
        await self._go_on.wait()
        yield ImportLogRequest(chunk=b'{"role": "assistant", "content": "two"}\n')

    async def under_way(self):
        """Returns once the server has reported progress."""
        await self._answered.wait()
        assert not self.result.done(), self.result.exception()

    async def finish(self):
        self._go_on.set()
        return await self.result


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_lets_running_calls_finish_and_takes_no_new_ones(tmp_path, number):
    with server_process(tmp_path / "db", env={"HANDOFF_SHUTDOWN_SECONDS": "600"}) as server:
        async with holding("", server.address) as api, grpc.aio.insecure_channel(server.address) as channel:
            watch = HealthStub(channel).Watch(HealthCheckRequest(), timeout=120)
            assert (await watch.read()).status == UP
            upload = Upload(api)
            await upload.under_way()
            server.send_signal(number)
            assert [response.status async for response in watch_on(watch)] == [DOWN]
            await until(lambda: port_is_closed(server))
            with fails("SERVER_UNAVAILABLE"):
                await api.ListThreads()
            assert (await upload.finish()).added_items == 2
            await until(lambda: server.poll() is not None)
        assert server.returncode == 0
        assert [json.loads(line)["message"] for line in server.log().splitlines()[1:]] == ["stopping", "stopped"]


async def test_a_drain_waits_for_the_calls_that_began_and_not_for_one_that_grpc_lost(monkeypatch):
    monkeypatch.setattr(drain, "_FLUSH_SECONDS", 0.2)
    arrived, go_on = [], asyncio.Event()

    def waiting_for(name, event):
        async def answer(request, context):
            arrived.append(name)
            await event.wait()
            return b"done"

        return grpc.method_handlers_generic_handler(name, {"Call": grpc.unary_unary_rpc_method_handler(answer)})

    server, calls = grpc.aio.server(), drain.RunningCalls()
    server.add_generic_rpc_handlers([waiting_for("Lost", asyncio.Event()), calls, waiting_for("Begun", go_on)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        lost, begun = (channel.unary_unary(f"/{name}/Call")(b"") for name in ("Lost", "Begun"))
        await until(lambda: len(arrived) == 2)
        draining = asyncio.create_task(calls.drain(server, 600))
        await anyio.sleep(3 * drain._FLUSH_SECONDS)
        go_on.set()
        assert await begun == b"done"
        await until(draining.done)
        await draining
        assert await lost.code() is grpc.StatusCode.UNAVAILABLE


async def watch_on(watch):
    while (response := await watch.read()) is not grpc.aio.EOF:
        yield response


@pytest.mark.parametrize(("seconds", "insist", "code"), [("0.2", False, 0), ("600", True, -signal.SIGTERM)])
async def test_a_call_that_outlasts_the_shutdown_fails_and_stores_nothing(tmp_path, seconds, insist, code):
    with server_process(tmp_path / "db", env={"HANDOFF_SHUTDOWN_SECONDS": seconds}) as server:
        async with holding("", server.address) as api:
            upload = Upload(api)
            await upload.under_way()
            server.terminate()
            with anyio.fail_after(120):
                while server.poll() is None:
                    await anyio.sleep(0.05)
                    if insist:
                        server.terminate()
            with pytest.raises(HandoffError, match="cannot reach"):
                await upload.result
        assert server.returncode == code
        assert {json.loads(line)["level"] for line in server.log().splitlines()} == {"info"}
    async with running(tmp_path / "db") as api:
        assert (await api.ListThreads())["threads"] == []
