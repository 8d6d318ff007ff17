"""Deadlines, retries, errors, keys and streams, for the sync and the async client alike."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from handoff_client import AsyncClient, Client, errors
from handoff_client._endpoint import credentials
from handoff_client.v1.model_pb2 import ITEM_KIND_COMMAND, ITEM_KIND_USER_MESSAGE, Item
from handoff_service.config import Settings
from handoff_service.config.listen import connects_with_tls, parse_address
from tests.clients.faults import closed_port
from tests.clients.samples import GPT, assistant, user

LARGE = "".join(f"line {number} é {'=' * 500}\n" for number in range(8_500))


def texts(client, thread):
    return [item.text for item in client.list_items(thread)]


def test_lists_are_iterators_over_every_page(client, thread):
    client.record(thread, messages=[user(f"message {n}") for n in range(7)])
    assert [item.position for item in client.list_items(thread, page_size=3)] == [1, 2, 3, 4, 5, 6, 7]
    made = [client.create_thread(project=thread).thread_id for _ in range(3)]
    assert sorted(one.thread_id for one in client.list_threads(project=thread, page_size=2)) == sorted(made)


def test_handoffs_are_looked_up(client, thread):
    client.record(thread, messages=[user("one"), assistant("two")])
    target = {"model": "gpt-4o", "format": "text"}
    made = [client.prepare_handoff(thread, target=target).details.handoff_id for _ in range(3)]
    assert [it.handoff_id for it in client.list_handoffs(thread, page_size=2)] == made[::-1]
    assert client.get_handoff(thread, handoff_id=made[0]).model == "gpt-4o"


def test_branches(client, thread):
    client.record(thread, messages=[user("one"), assistant("two")])
    fork = client.fork_thread(thread, position=1).thread_id
    client.append(fork, items=[Item(kind=ITEM_KIND_USER_MESSAGE, text="three")])
    assert client.merge_back(fork).merged_items == 1
    assert texts(client, thread) == ["one", "two", "three"]
    assert client.roll_back(thread_id=thread, position=1).undone_items == 2
    assert [hit.position for hit in client.thread_search(fork, query="three").items] == [2]
    assert [place.thread_id for place in client.erase_item(fork, item_id="#1").erased] == [fork, thread]
    client.delete_thread(fork)
    with pytest.raises(errors.NotFoundError):
        client.get_thread(fork)


def test_an_error_has_a_class_a_reason_and_its_values(client, thread):
    with pytest.raises(errors.NotFoundError) as missing:
        client.thread_read("nowhere")
    for error in (missing.value, pickle.loads(pickle.dumps(missing.value))):
        assert (error.reason, error.metadata) == ("THREAD_NOT_FOUND", {"thread_id": "nowhere"})
        assert str(error).startswith("THREAD_NOT_FOUND: ")
    with pytest.raises(errors.StateError, match="THREAD_EXISTS"):
        client.create_thread(thread_id=thread)
    with pytest.raises(errors.InvalidRequestError, match="page_size"):
        list(client.list_threads(page_size=-1))
    with pytest.raises(errors.InvalidRequestError, match="not JSON"):
        client.record(thread, response=iter(["a stream"]))
    with pytest.raises(errors.InvalidRequestError, match="wrong name, type or value"):
        client.read_item(thread, 1)


def test_a_write_whose_answer_is_lost_is_stored_once(connect, relay):
    client = connect(relay.address)
    relay.drop = 2
    thread = client.create_thread(project=relay.address).thread_id
    relay.drop = 4
    assert client.record(thread, messages=[user("once")]).last_position == 1
    assert relay.dropped == 4
    assert [one.thread_id for one in client.list_threads(project=relay.address)] == [thread]
    assert texts(client, thread) == ["once"]


def test_retries_run_out(connect, relay):
    relay.drop = 100
    with pytest.raises(errors.UnavailableError):
        connect(relay.address, retries=1).create_thread()
    assert 1 <= relay.dropped <= 2  # the second try may come before the connection is back


def test_no_server(connect):
    with closed_port() as address, pytest.raises(errors.UnavailableError, match="check the address") as caught:
        connect(address, retries=1).get_thread("t")
    assert caught.value.reason == "SERVER_UNAVAILABLE"


def test_a_silent_server_meets_the_deadline(connect, relay, thread, tmp_path):
    relay.stall = True
    with pytest.raises(errors.DeadlineError):
        connect(relay.address, timeout=0.3).get_thread(thread)
    with pytest.raises(errors.DeadlineError):
        connect(relay.address).with_timeout(0.3).export_thread(thread, tmp_path / "out.json")
    assert not list(tmp_path.iterdir())


def test_an_item_over_the_message_size_goes_in_once_and_comes_back_whole(connect, relay, thread):
    assert len(LARGE.encode()) > 4 << 20
    client = connect(relay.address)
    relay.drop = 1
    stored = client.append(thread, items=[Item(kind=ITEM_KIND_USER_MESSAGE, text=LARGE)])
    assert (relay.dropped, stored.last_position) == (1, 1)
    assert texts(client, thread) == [LARGE]


def test_read_item_joins_the_slices(client, thread):
    client.append(thread, items=[Item(kind=ITEM_KIND_COMMAND, command="make", output=LARGE[:120_000])])
    assert client.read_item(thread, "#1").endswith(LARGE[:120_000])
    with pytest.raises(errors.InvalidRequestError, match="item_id"):
        client.read_item(thread, "")


def test_a_log_is_streamed_in_and_out(connect, relay, thread, tmp_path):
    client, log, shares = connect(relay.address), tmp_path / "log.json", []
    log.write_text(json.dumps([user(thread), assistant(LARGE[:1_500_000])]))
    relay.drop = 1
    imported = client.import_log(log, project=thread, on_progress=shares.append)
    assert (relay.dropped, imported.last_position, shares[-1]) == (1, 2, 1)
    assert len(list(client.list_threads(project=thread))) == 1

    client.export_thread(imported.thread_id, tmp_path / "out.json")
    client.export_thread(imported.thread_id, tmp_path / "out.md")
    assert (tmp_path / "out.md").read_text().startswith("#")
    client.delete_thread(imported.thread_id)
    restored = client.import_log((tmp_path / "out.json").read_bytes())
    assert texts(client, restored.thread_id) == [thread, LARGE[:1_500_000]]


def test_an_export_that_is_cut_off_leaves_the_old_file(connect, relay, thread, tmp_path):
    client, path = connect(relay.address), tmp_path / "out.json"
    client.record(thread, messages=[user(LARGE[:2_000_000])])
    path.write_text("earlier")
    relay.spare, relay.drop = 1, 100
    with pytest.raises(errors.UnavailableError):
        connect(relay.address, retries=1).export_thread(thread, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_logs_that_cannot_be_imported(client, tmp_path):
    with pytest.raises(FileNotFoundError):
        client.import_log(tmp_path / "absent.jsonl")
    with pytest.raises(errors.InvalidRequestError, match="regular file"):
        client.import_log(tmp_path)
    with pytest.raises(errors.InvalidRequestError, match="UNREADABLE_LOG"):
        client.import_log(b"")
    with pytest.raises(errors.LimitError, match="log_bytes"):
        client.import_log(b" " * 40_000_000)


def test_half_a_surrogate_pair_is_replaced(client):
    thread = client.create_thread(title="a\ud83d")
    client.record(thread.thread_id, messages=[user("b\ud83d"), assistant("ok")])
    assert (thread.title, texts(client, thread.thread_id)[0]) == ("a\ufffd", "b\ufffd")
    handoff = client.prepare_handoff(thread.thread_id, GPT, user_text="c\ud83d")
    assert handoff.payload["messages"][-1]["content"].endswith("c\ufffd")


def test_a_read_token_opens_its_thread_alone(connect, server, client, thread, monkeypatch):
    client.record(thread, messages=[user("hello")])
    token = client.prepare_handoff(thread, GPT, read_token_seconds=600).details.read_token
    other = client.create_thread().thread_id
    monkeypatch.setenv("HANDOFF_SERVER", server)
    monkeypatch.setenv("HANDOFF_API_KEY", f"{token}\n")
    assert connect().read_item(thread, "#1") == "hello"
    with pytest.raises(errors.AccessError, match="PERMISSION_DENIED"):
        connect().read_item(other, "#1")
    with pytest.raises(errors.AccessError, match="UNAUTHENTICATED"):
        connect(key="wrong").import_log(b" " * 5_000_000)


def test_tls_with_a_key(connect, guarded, monkeypatch):
    thread = connect(**guarded).import_log(json.dumps([user("hello")]).encode()).thread_id
    with pytest.raises(errors.AccessError):
        connect(**guarded | {"key": ""}).get_thread(thread)
    for tls in (False, True):  # no public authority signed this certificate
        with pytest.raises(errors.UnavailableError, match="tls"):
            connect(**guarded | {"tls": tls}, retries=0).get_thread(thread)
    monkeypatch.setenv("HANDOFF_TLS_CA_FILE", guarded["tls"])
    assert connect(guarded["server"], key=guarded["key"]).read_item(thread, "#1") == "hello"


@pytest.mark.parametrize("server", ["127.0.0.1:1", "[::1]:1", "LOCALHOST:1", "unix:h", "192.0.2.1:1", "a.example:1"])
@pytest.mark.parametrize("insecure", [False, True])
def test_tls_is_on_where_the_command_has_it_on(server, insecure, monkeypatch):
    """The rule alone: no channel is made."""
    monkeypatch.setenv("HANDOFF_INSECURE", str(insecure))
    expected = connects_with_tls(parse_address(server), Settings(insecure=insecure))
    assert (credentials(server, None) is not None) == expected


@pytest.mark.parametrize("options", [{"key": "a\r\nb: c"}, {"key": "clé"}, {"server": "https://127.0.0.1:1"}])
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(errors.InvalidRequestError):
        Client(**options)


def test_threads_share_a_client(server):
    with Client(server) as client, ThreadPoolExecutor(4) as pool:
        thread = client.create_thread().thread_id
        list(pool.map(lambda n: client.record(thread, messages=[user(str(n))]), range(12)))
        assert sorted(map(int, texts(client, thread))) == list(range(12))


def test_an_async_client_serves_one_event_loop_after_another(server):
    client = AsyncClient(server)
    thread = anyio.run(client.create_thread).thread_id
    assert anyio.run(client.get_thread, thread).thread.thread_id == thread


async def test_the_sync_client_works_inside_an_event_loop(server):
    with Client(server) as client:
        thread = client.create_thread().thread_id
        with client.hand_off(thread, GPT, user_text="hello") as handoff:
            assert handoff.payload == {"messages": [user("hello")]}
        assert texts(client, thread) == []
