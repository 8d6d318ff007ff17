"""Creating, appending, listing and deleting, over gRPC."""

import json

import grpc
import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from handoff_service.core.limits import MIB
from handoff_service.v1 import service_pb2_grpc, threads_pb2
from tests.support.service import assistant, command, fails, user


async def test_a_repeated_create_returns_the_first_thread(api):
    first = await api.CreateThread(request_id="r1", title="Checkout")
    assert await api.CreateThread(request_id="r1", title="Checkout") == first
    with fails("REQUEST_ID_REUSED"):
        await api.CreateThread(request_id="r1", title="Other")
    with fails("THREAD_EXISTS"):
        await api.CreateThread(thread_id=first["thread"]["thread_id"])


async def test_a_worker_joins_its_parents_project(api):
    worker = (await api.CreateThread(parent_thread_id=await api.thread(project="shop")))["thread"]
    assert (worker["worker"], worker["project"]) == (True, "shop")


async def test_a_repeated_append_adds_nothing(api):
    batch = {"thread_id": await api.thread(), "request_id": "r1", "items": [user("a"), assistant("b")]}
    first = await api.Append(**batch)
    assert await api.Append(**batch) == first and await api.texts(batch["thread_id"]) == ["a", "b"]
    with fails("REQUEST_ID_REUSED"):
        await api.Append(**batch | {"items": [user("c")]})


async def test_a_failed_batch_leaves_nothing(api):
    thread = await api.thread()
    before = await api.GetThread(thread_id=thread)
    with fails("RUN_NOT_FOUND", "'r2'"):
        run = {"run_id": "r1", "provider_thread_id": "p"}
        await api.Append(thread_id=thread, runs=[run], items=[user("a", run_id="r1"), user("b", run_id="r2")])
    assert await api.GetThread(thread_id=thread) == before and await api.texts(thread) == []


async def test_an_item_changes_only_until_it_is_final(api):
    thread = await api.thread(command("make", item_id="c", status="ITEM_STATUS_IN_PROGRESS"), user("later"))
    done = command("make", "ok", item_id="c", exit_code=0)
    for _ in range(2):
        assert (await api.Append(thread_id=thread, items=[done]))["items"] == [{"item_id": "c", "position": 1}]
    assert await api.texts(thread) == ["$ make\nexit code: 0\nquoted output:\nok", "later"]
    with fails("ITEM_FINAL"):
        await api.Append(thread_id=thread, items=[done | {"output": "rewritten"}])


async def test_updating_a_run_keeps_what_the_update_leaves_out(api):
    thread, selection = await api.thread(), {"model": "gpt-5", "options": {"effort": "high"}}
    await api.Append(thread_id=thread, runs=[{"run_id": "a", "selection": selection}, {"run_id": "b"}])
    await api.Append(thread_id=thread, runs=[{"run_id": "a", "status": "RUN_STATUS_FAILED"}])
    await api.Append(thread_id=thread, runs=[{"run_id": "a", "provider_thread_id": "p"}])
    runs = (await api.GetThread(thread_id=thread))["runs"]
    assert [(run["ordinal"], run["status"]) for run in runs] == [(1, "RUN_STATUS_FAILED"), (2, "RUN_STATUS_RUNNING")]
    assert runs[0]["selection"] == selection


async def test_a_response_and_a_later_result_become_one_item(api):
    thread = await api.thread(user("Time?"))
    response = {
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [{"type": "tool_use", "id": "toolu_1", "name": "clock", "input": {}}],
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 500, "output_tokens": 7},
    }
    await api.Append(thread_id=thread, response_json=json.dumps(response), provider_thread_id="claude")
    result = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "09:30"}]}]
    await api.Append(thread_id=thread, messages_json=json.dumps(result))
    assert await api.texts(thread) == ["Time?", "clock {}\nquoted output:\n09:30"]
    assert (await api.GetThread(thread_id=thread))["provider_threads"][0]["usage"]["used_tokens"] == 517


async def test_an_item_over_the_message_size_streams_in(api):
    thread, text = await api.thread(), "line of text\n" * (MIB // 2)
    data = ParseDict({"thread_id": thread, "items": [user(text)]}, threads_pb2.AppendRequest()).SerializeToString()

    async def chunks():
        for at in range(0, len(data), MIB):
            yield threads_pb2.AppendStreamRequest(chunk=data[at : at + MIB])

    await api.backend.call("AppendStream", chunks())
    (piece,) = (await api.ThreadRead(thread_id=thread, item_id="#1", text_offset=len(text) - 5))["items"]
    assert (piece["text"], piece["total_chars"]) == ("text\n", len(text))


async def test_threads_and_items_page_to_the_end(api):
    made = [await api.thread(user("a"), user("b"), user("c"), project="shop") for _ in range(3)]
    await api.thread(project="other")
    first = await api.ListThreads(project="shop", page_size=2)
    last = await api.ListThreads(project="shop", page_size=2, page_token=first["next_page_token"])
    assert [thread["thread_id"] for thread in first["threads"] + last["threads"]] == made[::-1]
    assert last["next_page_token"] == ""
    with fails("INVALID_ARGUMENT", "page_token"):
        await api.ListThreads(project="other", page_token=first["next_page_token"])
    first = await api.ListItems(thread_id=made[0], page_size=2)
    last = await api.ListItems(thread_id=made[0], page_token=first["next_page_token"])
    assert ([item["text"] for item in first["items"] + last["items"]], last["next_page_token"]) == (list("abc"), "")


async def test_a_deleted_thread_is_gone_and_its_id_starts_afresh(api):
    await api.prepare(await api.thread(user("old"), assistant("reply"), thread_id="t"), user_text="Next.")
    await api.DeleteThread(thread_id="t")
    with fails("THREAD_NOT_FOUND"):
        await api.ThreadRead(thread_id="t", item_id="#1")
    assert "old" not in (await api.prepare(await api.thread(user("new"), thread_id="t"), user_text="Next."))["text"]


@pytest.mark.parametrize(
    ("batch", "advice"),
    [
        ({"items": [{"text": "no kind"}]}, r"items\[0\].kind is required"),
        ({"items": [{"kind": 99}]}, "not a value"),
        ({"items": [user("a", item_id="#3")]}, "not start with"),
        ({"items": [user("a", item_id="x"), user("b", item_id="x")]}, "unique"),
        ({"items": [user("a", item_id="line\nbreak")]}, "control character"),
        ({"runs": [{"run_id": "r" * 201}]}, "at most 200"),
        ({"runs": [{"run_id": "r", "status": "RUN_STATUS_UNDONE"}]}, "RollBack"),
        ({"turns": [{"usage": {"used_tokens": -1}}]}, "negative"),
        ({"turns": [{"attempt_id": "a"}]}, "no attempt"),
        ({"messages_json": "{"}, "not valid JSON"),
    ],
)
async def test_a_bad_batch_says_what_to_change(api, batch, advice):
    with fails("INVALID_ARGUMENT", advice):
        await api.Append(thread_id=await api.thread(), **batch)


async def test_a_failure_has_its_status_code_and_error_info(api):
    async with grpc.aio.insecure_channel(api.address) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await service_pb2_grpc.HandoffServiceStub(channel).GetThread(threads_pb2.GetThreadRequest(thread_id="x"))
    info = ErrorInfo()
    Status.FromString(caught.value.trailing_metadata()["grpc-status-details-bin"]).details[0].Unpack(info)
    assert caught.value.code() is grpc.StatusCode.NOT_FOUND
    assert (info.reason, info.domain, dict(info.metadata)) == ("THREAD_NOT_FOUND", "handoff", {"thread_id": "x"})


async def test_a_delete_leaves_no_text_in_the_servers_caches(api):
    thread = await api.thread(user("Keep this."), assistant("large " * 100_000), user("And?"))
    await api.PrepareContext(thread_id=thread, target={"model": "gpt-5.5", "format": "openai-chat"})
    await api.ThreadRead(thread_id=thread, item_id="#2")
    caches = [api.service.cache._snapshots, api.service.contexts, api.service.large_items]
    assert [len(cache._values) for cache in caches] == [1, 1, 1]
    await api.DeleteThread(thread_id=thread)
    assert [len(cache._values) for cache in caches] == [0, 0, 0]


async def test_markdown_cannot_drive_a_terminal(api):
    thread = await api.thread(user("a\x1b]0;title\x07b\u202e\tc\r"), title="\x1b[2J")
    markdown = (await api.export(thread, format="EXPORT_FORMAT_MARKDOWN")).decode()
    assert "a\\u001b]0;title\\u0007b\\u202e\tc\\u000d" in markdown and "\x1b" not in markdown
