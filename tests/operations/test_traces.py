"""OpenTelemetry traces, as a collector on the loopback address receives them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from handoff_service.rpc.tracing import start_tracing
from tests.operations.callers import holding
from tests.support.service import TARGET, assistant, fails, server_process, user

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    """Keeps what it is sent."""

    def __init__(self):
        self.received = []

    def Export(self, request, context):
        self.received += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(0)


def attributes(holder):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in holder.attributes}


@pytest.mark.parametrize("workers", ["1", "2"] if sys.platform == "linux" else ["1"])
async def test_each_call_is_a_span_with_numbers_and_no_text(tmp_path, collector, workers):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    with server_process(tmp_path / "db", "--workers", workers, env=env) as server:
        async with holding("", server.address) as api, grpc.aio.insecure_channel(server.address) as channel:
            thread = await api.thread(
                *(assistant("private " * 300) for _ in range(30)), user("go"), thread_id="private"
            )
            handoff = await api.prepare(thread, token_cap=2000, user_text="private")
            context = await api.PrepareContext(thread_id=thread, target=TARGET, user_text="private")
            assert b"private" in await api.export(thread)
            assert (await api.import_log([{"role": "user", "content": "private"}]))["added_items"] == 1
            with fails("THREAD_NOT_FOUND", "private"):
                await api.ThreadRead(thread_id="private-and-absent")
            parent = [("traceparent", f"00-{TRACE_ID}-00f067aa0ba902b7-01")]
            await channel.unary_unary("/handoff.v1.HandoffService/ListThreads")(b"", metadata=parent)
            assert (await HealthStub(channel).Watch(HealthCheckRequest()).read()).status == HealthCheckResponse.SERVING

    assert "private" not in str(collector.received)
    assert attributes(collector.received[0].resource)["service.name"] == "handoff"
    spans = {it.name.split("/")[-1]: it for sent in collector.received for s in sent.scope_spans for it in s.spans}
    assert spans.keys() >= {"Append", "ExportThread", "ImportLog"}
    assert spans["ListThreads"].trace_id.hex() == TRACE_ID
    assert attributes(spans["ThreadRead"])["rpc.grpc.status_code"] == grpc.StatusCode.NOT_FOUND.value[0]
    told = attributes(spans["PrepareHandoff"])
    assert told["handoff.budget.tokens"] == handoff["budget"]["tokens"] == 2000
    assert told["handoff.budget.used_tokens"] == handoff["budget"]["used_tokens"]
    assert told["handoff.items.count"] == len(handoff["items"]) > 0
    assert told["handoff.omitted.count"] == sum(part["item_count"] for part in handoff["omitted"]) > 0
    assert attributes(spans["PrepareContext"])["handoff.budget.used_tokens"] == context["budget"]["used_tokens"]


@pytest.mark.parametrize("env", [{}, {"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "true"}])
def test_nothing_is_traced_unless_asked(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert start_tracing() is None


def test_traces_without_their_extra_say_which(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setitem(sys.modules, "opentelemetry.distro", None)
    assert start_tracing() is None
    assert "'otel' extra" in caplog.text
