"""Two servers on one database."""

import asyncio
import json

import anyio
import pytest

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store.tables import leases
from handoff_service.usecases.common import jobs
from tests.support.service import assistant, fails, running, user

pytestmark = pytest.mark.both_stores


@pytest.fixture
async def other(database):
    async with running(database) as served:
        yield served


async def test_no_cache_outlives_the_other_servers_write(api, other):
    async def seen():
        handoff = (await api.prepare("t", user_text="Go on."))["text"]
        return [word for word in ("apple", "berry", "cherry", "damson") if word in handoff]

    async def large_item():
        return (await api.ThreadRead(thread_id="t", item_id="big", max_chars_per_item=3))["items"][0]["text"]

    await other.thread(user("apple"), thread_id="t")
    assert await seen() == ["apple"]
    await other.Append(thread_id="t", items=[assistant("berry")])
    assert await seen() == ["apple", "berry"]
    await other.RollBack(thread_id="t", position=1)
    assert await seen() == ["apple"]
    for fruit, word in (("cherry", "old"), ("damson", "new")):  # the same id, at the same version
        await other.DeleteThread(thread_id="t")
        big = assistant(f"{word} " * 70_000, item_id="big", status="ITEM_STATUS_IN_PROGRESS")
        await other.thread(user(fruit), big, thread_id="t")
        assert await seen() == [fruit] and await large_item() == word
    await other.Append(thread_id="t", items=[assistant("end " * 70_000, item_id="big")])
    assert await large_item() == "end"


async def test_one_request_sent_to_both_is_done_once(api, other):
    async def on_both(call):
        first, *rest = await asyncio.gather(*(call(server) for server in (api, other) * 3))
        assert all(answer == first for answer in rest)
        return first

    thread = (await on_both(lambda server: server.CreateThread(request_id="r")))["thread"]["thread_id"]
    await on_both(lambda server: server.Append(thread_id=thread, request_id="a", items=[user("once")]))
    await on_both(lambda server: server.prepare(thread, request_id="p", user_text="Go on."))
    await on_both(lambda server: server.ForkThread(thread_id=thread, request_id="f"))
    assert await other.texts(thread) == ["once"] and len((await api.ListThreads())["threads"]) == 2


async def test_imports_at_once_meet_only_if_they_are_one_conversation(api, other):
    opening = [{"role": "user", "content": "Hi"}]
    same = await asyncio.gather(api.import_log(opening), other.import_log(opening))
    assert same[0]["thread_id"] == same[1]["thread_id"]
    replies = [[*opening, {"role": "assistant", "content": f"Reply {n}"}] for n in range(6)]
    apart = await asyncio.gather(
        *(server.import_log(log) for server, log in zip((api, other) * 3, replies, strict=True))
    )
    assert [await api.texts(done["thread_id"]) for done in apart] == [["Hi", f"Reply {n}"] for n in range(6)]


async def test_nul_in_every_field_of_a_log_is_kept(api, other):
    call = {"type": "tool_use", "id": "c\0", "name": "Ba\0sh", "input": {"command": "l\0s"}}
    contents = ["nul\0needle", [call], [{"type": "tool_result", "tool_use_id": "c\0", "content": "o\0k"}]]
    lines = [
        {"type": role, "sessionId": "s\0", "uuid": str(n), "parentUuid": str(n - 1) if n else None}
        | {"message": {"id": f"m\0{n}", "model": "m\0", "role": role, "content": content, "usage": {"input_tokens": 5}}}
        for n, (role, content) in enumerate(zip(("user", "assistant", "user"), contents, strict=True))
    ]
    log = "\n".join(map(json.dumps, lines)).encode()
    thread = (await api.import_log(log, title="ti\0tle"))["thread_id"]
    assert (await other.import_log(log))["added_items"] == 0
    first, second = await other.texts(thread)
    assert first == "nul\0needle" and "o\0k" in second
    assert (await other.GetThread(thread_id=thread))["thread"]["title"] == "ti\0tle"
    assert (await other.ThreadSearch(thread_id=thread, query="nul\0needle"))["items"]
    copy = await other.import_log(await api.export(thread), thread_id="copy")
    assert await api.texts(copy["thread_id"]) == [first, second]


async def test_a_job_runs_on_one_server_at_a_time(api, other):
    async with api.service.jobs.lease("job"), other.service.jobs.lease("another job"):
        with fails("JOB_RUNNING"):
            async with other.service.jobs.lease("job"):
                pass
    async with other.service.jobs.lease("job"):
        pass


@pytest.mark.parametrize("fault", ["taken", "cut off"])
async def test_a_job_stops_when_it_cannot_keep_its_lease(api, other, monkeypatch, fault):
    async def unreachable(*_):
        raise HandoffError(Reason.STORE_UNAVAILABLE, "cut off")

    monkeypatch.setattr(jobs, "LEASE_SECONDS", 1.0)
    with anyio.fail_after(60), fails("JOB_RUNNING", "lost its lease"):
        async with api.service.jobs.lease("job"):
            if fault == "taken":
                async with other.service.store.write() as tx:
                    await leases.revoke(tx.connection, "job")
                    await leases.claim(tx.connection, "job", "the other", 600)
            else:
                monkeypatch.setattr(leases, "claim", unreachable)
            await anyio.sleep_forever()
