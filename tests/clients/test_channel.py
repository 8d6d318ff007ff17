"""What the sync client puts on the wire, seen through grpcio-testing's channel, which plays the server's part."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import grpc_testing
import pytest

from handoff_client import Client, errors
from handoff_client._endpoint import credentials
from handoff_client.v1 import service_pb2, threads_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["HandoffService"]


@pytest.fixture
def channel(monkeypatch):
    channel = grpc_testing.channel([SERVICE], grpc_testing.strict_real_time())
    monkeypatch.setattr(grpc, "insecure_channel", lambda *_: channel)
    return channel


@pytest.fixture
def start(channel):
    """Starts a call of a client on another thread, and returns its future."""
    with ThreadPoolExecutor(1) as pool:
        client = Client("127.0.0.1:1", key="secret", retries=1, timeout=30)
        yield lambda name, **fields: pool.submit(getattr(client, name), **fields)


def answer(channel, name, code, response=None):
    """Ends the next call of that RPC. Returns its request and its headers."""
    headers, request, rpc = channel.take_unary_unary(SERVICE.methods_by_name[name])
    rpc.terminate(response, (), code, "as scripted")
    return request, dict(headers)


@pytest.mark.parametrize("given", ["", "mine"])
def test_a_retry_keeps_the_request_id_and_a_made_up_one_says_so(channel, start, given):
    call = start("create_thread", request_id=given)
    first = answer(channel, "CreateThread", grpc.StatusCode.UNAVAILABLE)[0].request_id
    created = threads_pb2.CreateThreadResponse(thread={"thread_id": "t"})
    second, headers = answer(channel, "CreateThread", grpc.StatusCode.OK, created)
    assert (call.result().thread_id, second.request_id, headers["authorization"]) == ("t", first, "Bearer secret")
    assert first == given if given else first.startswith("auto:")


@pytest.mark.parametrize(
    ("code", "tries", "kind"),
    [
        (grpc.StatusCode.UNAVAILABLE, 2, errors.UnavailableError),
        (grpc.StatusCode.ABORTED, 1, errors.StateError),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, 1, errors.LimitError),
        (grpc.StatusCode.DEADLINE_EXCEEDED, 1, errors.DeadlineError),
        (grpc.StatusCode.DATA_LOSS, 1, errors.HandoffError),
    ],
)
def test_only_an_unavailable_server_is_tried_again(channel, start, code, tries, kind):
    call = start("get_thread", thread_id="t")
    for _ in range(tries):
        answer(channel, "GetThread", code)
    assert type(call.exception()) is kind and "as scripted" in call.exception().message


@pytest.mark.parametrize(
    ("value", "encrypted"), [*((it, False) for it in ("true", "1", "YES", " on ")), ("0", True), ("", True)]
)
def test_insecure_is_spelt_as_for_the_command(monkeypatch, value, encrypted):
    monkeypatch.setenv("HANDOFF_INSECURE", value)
    assert (credentials("a.example:1", None) is not None) == encrypted
