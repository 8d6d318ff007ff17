"""Forks, deletes and imports go in short steps. Others work between them, and see each whole or not at all."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager

import anyio
import pytest

from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError
from handoff_service.rpc.backend import open_backend
from handoff_service.store import bulk, claims, pool
from handoff_service.store.database import Access
from handoff_service.usecases.threads import housekeeping
from handoff_service.v1.threads_pb2 import ImportLogRequest
from scripts.faults.forked import doomed_server
from tests.support.service import Api, fails, running, user

pytestmark = pytest.mark.both_stores

TABLES = ("threads", "items", "item_index", "records")


def log_of(count):
    """A Claude Code session, so that it brings a record of each turn."""
    lines = []
    for n in range(count):
        role = "assistant" if n % 2 else "user"
        message = {"role": role, "id": f"m{n}", "content": [{"type": "text", "text": f"needle {n}"}]}
        message |= {"usage": {"input_tokens": n, "output_tokens": 1}, "model": "claude"} if n % 2 else {}
        parent = f"u{n - 1}" if n else None
        lines.append({"type": role, "sessionId": "s", "uuid": f"u{n}", "parentUuid": parent, "message": message})
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


JOBS = {
    "fork": lambda api: api.ForkThread(thread_id="long", fork_thread_id="new"),
    "delete": lambda api: api.DeleteThread(thread_id="long"),
    "import": lambda api: api.import_log(log_of(400), project="other"),
    "import more": lambda api: api.import_log(log_of(600), thread_id="long"),
}


async def seed(api):
    await api.CreateThread(thread_id="long", project="shop")
    await api.import_log(log_of(200), thread_id="long")
    await api.thread(user("hello"), thread_id="small", project="shop")


async def seen(api):
    """What every kind of read shows of all but the small thread."""
    threads = [it["thread_id"] for it in (await api.ListThreads())["threads"] if it["thread_id"] != "small"]
    found = await api.ThreadSearch(thread_id="small", query="needle 203", whole_project=True)
    shown = [found["items"]]
    for thread in threads:
        found = await api.ThreadSearch(thread_id=thread, query="needle 203")
        shown += [await api.export(thread), await api.ThreadRead(thread_id=thread, from_tail=True), found]
    return shown if threads else None


async def row_counts(api):
    async with api.service.store.read() as tx:
        return [(await tx.connection.fetch(f"SELECT COUNT(*) FROM {name}"))[0][0] for name in TABLES]


@asynccontextmanager
async def half_done(job, api, monkeypatch):
    """Yields the job's task while it is stopped between two steps, with some items moved."""
    stopped, resume, commit = asyncio.Event(), asyncio.Event(), pool._Loan.commit
    before = await row_counts(api)

    async def stopping(loan):
        await commit(loan)
        if loan._access.writes and not stopped.is_set() and abs((await row_counts(api))[1] - before[1]) > 60:
            stopped.set()
            await resume.wait()

    monkeypatch.setattr(claims, "STEP_SECONDS", 0)
    monkeypatch.setattr(pool._Loan, "commit", stopping)
    task = asyncio.create_task(JOBS[job](api))
    with anyio.fail_after(60):
        await stopped.wait()
        yield task
    resume.set()


@pytest.mark.parametrize(("waited", "steps"), [(0, 30), (0.3, 3), (60, 1)])
async def test_a_step_grows_with_the_queue_that_it_waited_in(api, monkeypatch, waited, steps):
    clock, ended = [0.0], []

    async def restart(*_, **__):
        ended.append(clock[0])

    monkeypatch.setattr(claims, "monotonic", lambda: clock[0])
    async with api.service.store.write() as tx:
        tx.connection.waited, tx.connection.restart = waited, restart
        for _ in range(30):
            clock[0] += 1.05 * claims.STEP_SECONDS
            await tx.claims.pause()
    assert len(ended) == steps


@pytest.mark.parametrize("job", JOBS)
async def test_between_steps_others_write_and_see_nothing_half_done(api, job, monkeypatch):
    await seed(api)
    before = await seen(api)
    async with half_done(job, api, monkeypatch) as task:
        await api.Append(thread_id="small", items=[user("meanwhile")])
        assert "meanwhile" in (await api.prepare("small", user_text="Go on."))["text"]
        assert await seen(api) == (None if job == "delete" else before)
        waiting = asyncio.create_task(api.Append(thread_id="long", items=[user("after")]))
        await asyncio.wait([waiting], timeout=60 if job == "import" else 0.1)
        assert waiting.done() == (job == "import")
    await task
    if job == "delete":
        with fails("THREAD_NOT_FOUND"):
            await waiting
    else:
        assert (await waiting)["last_position"] == (601 if job == "import more" else 201)
        assert "needle 199" in str(await api.ThreadRead(thread_id="new" if job == "fork" else "long", item_id="#200"))


@pytest.mark.parametrize("job", ["fork", "import", "import more"])
async def test_a_cancel_between_steps_leaves_nothing(api, job, monkeypatch):
    await seed(api)
    before, rows = await seen(api), await row_counts(api)
    async with half_done(job, api, monkeypatch) as task:
        task.cancel()
        while await row_counts(api) != rows:
            await anyio.sleep(0.02)
    assert await seen(api) == before


@pytest.mark.parametrize("job", JOBS)
async def test_a_kill_between_steps_leaves_it_undone_or_done_and_a_server_cleans_up(database, job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(housekeeping, "TIDY_SECONDS", 3_600)
        async with running(database) as api:
            await seed(api)
            before, rows = await seen(api), await row_counts(api)
            with (
                doomed_server(database, dies_after_steps=19 if job == "import more" else 4) as address,
                pytest.raises(HandoffError),
            ):
                async with open_backend(Settings(server=address)) as backend:
                    await JOBS[job](Api(backend, address))
            assert await row_counts(api) != rows
            assert await seen(api) == (None if job == "delete" else before)
            if job == "import more":  # a writer that meets the leftovers removes them itself
                assert (await api.Append(thread_id="long", items=[user("next")]))["last_position"] == 201
                rows = [rows[0], rows[1] + 1, rows[2] + 1, rows[3]]
    monkeypatch.setattr(housekeeping, "TIDY_SECONDS", 0.02)
    async with running(database) as api:
        with anyio.fail_after(60):
            while await row_counts(api) != ([1, 1, 1, 0] if job == "delete" else rows):
                await anyio.sleep(0.02)


async def test_two_imports_of_one_log_meet_in_one_thread(api, monkeypatch):
    monkeypatch.setattr(claims, "STEP_SECONDS", 0)
    results = await asyncio.gather(api.import_log(log_of(200)), api.import_log(log_of(200)))
    assert sorted(it["added_items"] for it in results) == [0, 200] and len({it["thread_id"] for it in results}) == 1


async def test_long_reads_leave_readers_to_small_calls(api):
    thread, release = await api.thread(user("hello")), asyncio.Event()

    async def long_read(access):
        async with api.service.store.long_read(access):
            await release.wait()

    reads = [asyncio.create_task(long_read(access)) for access in [Access.EXPORT, Access.SEARCH] * pool.READERS]
    with anyio.fail_after(60):
        assert await api.texts(thread) == ["hello"]
    release.set()
    await asyncio.gather(*reads)


async def test_an_import_into_an_unknown_thread_is_refused_before_the_log_has_arrived(api):
    async def stalling():
        yield ImportLogRequest(thread_id="absent", chunk=log_of(2))
        await asyncio.Event().wait()

    with anyio.fail_after(60), fails("THREAD_NOT_FOUND"):
        async for _ in api.backend.stream("ImportLog", stalling()):
            pass


async def test_bulk_work_takes_turns(monkeypatch):
    monkeypatch.setattr(bulk, "_LONGEST_WAIT_SECONDS", 60)
    monkeypatch.setattr(bulk, "_TURN_SECONDS", 0)
    monkeypatch.setattr(bulk, "_SLICE_SECONDS", 0)
    order, busy = [], threading.Lock()

    def work(name):
        while order[-4:] not in (list("abab"), list("baba")) and len(order) < 10_000:
            assert busy.acquire(blocking=False)
            order.append(name)
            threading.Event().wait(0.001)
            busy.release()
            bulk.pause()

    await asyncio.gather(bulk.run(work, "a"), bulk.run(work, "b"))
    assert len(order) < 10_000


async def test_bulk_work_gives_way_to_a_small_call_but_not_to_its_own(monkeypatch):
    for name, seconds in (("_SLICE_SECONDS", 0), ("_GIVING_WAY_SECONDS", 600), ("_SMALL_SECONDS", 600)):
        monkeypatch.setattr(bulk, name, seconds)
    begun = asyncio.Event()

    async def other_call():
        await begun.wait()
        await bulk.run(bulk.pause)

    working = asyncio.create_task(other_call())
    with anyio.fail_after(60), bulk.small_call():
        begun.set()
        assert not (await asyncio.wait([working], timeout=0.05))[0]
        await bulk.run(bulk.pause)
        await working
