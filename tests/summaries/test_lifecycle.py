"""Summaries in handoffs and searches, through branches and exports, and in the background."""

from handoff_service.usecases.common.service import Caller
from handoff_service.usecases.summaries.background import summarise_if_due
from tests.summaries.support import compact, ranges, summaries, summarising, turns
from tests.support.fake_model import Hang, Status
from tests.support.service import TARGET, command


async def in_three_parts(api):
    thread = await api.thread(*turns(3))
    for last in (3, 6, 9):
        await compact(api, thread, through_position=last)
    return thread


async def row_of(api, thread):
    async with api.service.store.read() as tx:
        return await tx.threads.get(Caller().tenant, thread)


async def test_a_handoff_uses_a_summary_only_for_what_it_omits(api, model):
    model.default = "The zebra shards were sound."
    await compact(api, thread := await api.thread(*turns(20)), through_position=45)
    short = await api.prepare(thread, token_cap=1_500, user_text="Go on.")
    assert "summary of #1-#45\\nThe zebra shards were sound." in short["text"]
    assert "zebra" not in (await api.prepare(thread, user_text="Go on."))["text"]
    (hit,) = (await api.ThreadSearch(thread_id=thread, query="zebra"))["items"]
    assert "zebra" in hit["snippet"]


async def test_a_context_uses_a_summary_for_its_older_part(api, model):
    model.default = "The zebra shards were sound."
    (summary,) = (await compact(api, thread := await api.thread(*turns(20)), through_position=54))["summaries"]
    context = await api.PrepareContext(thread_id=thread, target=TARGET | {"context_window": 6_000}, user_text="Go on.")
    assert context["summary_ids"] == [summary["summary_id"]] and "zebra" in context["payload"]


async def test_a_fork_takes_the_summaries_before_it_and_keeps_them(api):
    thread = await in_three_parts(api)
    kept = (await summaries(api, thread))[:2]
    fork = (await api.ForkThread(thread_id=thread, position=8))["thread"]["thread_id"]
    row = await row_of(api, thread)
    await api.DeleteThread(thread_id=thread)
    assert await summaries(api, fork) == kept
    async with api.service.store.read() as tx:
        assert [page async for page in tx.records.all_raw(row.key)] == []


async def test_a_fork_and_a_rollback_inside_a_summary_reuse_its_chunks(api):
    whole = await compact(api, thread := await api.thread(*turns(20)))
    fork = (await api.ForkThread(thread_id=thread, position=59))["thread"]["thread_id"]
    await api.RollBack(thread_id=thread, position=59)
    for branch in (fork, thread):
        assert await ranges(api, branch) == []
        assert (await compact(api, branch))["chunks_reused"] == whole["chunks"] - 1


async def test_an_update_drops_only_its_summary_and_the_gap_is_filled(api):
    open_call = command("make", item_id="c", status="ITEM_STATUS_IN_PROGRESS")
    thread = await api.thread(*turns(1), open_call, *turns(2, 1))
    for last in (3, 7, 10):
        await compact(api, thread, through_position=last)
    await api.Append(thread_id=thread, items=[command("make", "built", item_id="c")])
    assert await ranges(api, thread) == [(1, 3), (8, 10)]
    await compact(api, thread)
    assert await ranges(api, thread) == [(1, 3), (4, 7), (8, 10)]


async def test_summaries_survive_an_export(api):
    thread = await in_three_parts(api)
    await api.import_log(await api.export(thread), thread_id="copy")
    assert await summaries(api, "copy") == await summaries(api, thread)
    await api.RollBack(thread_id="copy", position=7)
    assert await ranges(api, "copy") == [(1, 3), (4, 6)]


def in_background(database, model):
    return summarising(database, model, background=True, background_tokens=1_000, keep_recent_tokens=320)


async def test_the_background_starts_once_enough_is_unsummarised_and_no_call_waits(database, model):
    model.script = [hang := Hang()]
    async with in_background(database, model) as api:
        thread = await api.thread(*turns(3))
        await api.service.jobs.idle()
        assert not model.requests
        await api.Append(thread_id=thread, items=turns(2, 3))
        await model.asked(1)
        await api.Append(thread_id=thread, items=turns(5, 5))
        await api.prepare(thread, user_text="Go on.")
        hang.release.set()
        await api.service.jobs.idle()
        assert await ranges(api, thread) == [(1, 12), (13, 27)]


async def test_a_cut_is_summarised_however_small(database, model):
    async with in_background(database, model) as api:
        thread = await api.thread(*turns(2))
        for _ in range(2):
            summarise_if_due(api.service, Caller(), await row_of(api, thread), through_position=2)
            await api.service.jobs.idle()
        assert (await ranges(api, thread), len(model.requests)) == ([(1, 2)], 1)


async def test_a_worker_is_summarised_only_on_request(database, model):
    async with in_background(database, model) as api:
        worker = await api.thread(*turns(10), parent_thread_id=await api.thread())
        summarise_if_due(api.service, Caller(), await row_of(api, worker), through_position=9)
        await api.service.jobs.idle()
        assert not model.requests
        assert (await compact(api, worker))["summaries"]


async def test_the_background_rests_after_a_failure(database, model):
    model.script = [Status(500)]
    async with in_background(database, model) as api:
        thread = await api.thread(*turns(6))
        await api.service.jobs.idle()
        await api.Append(thread_id=thread, items=turns(1, 6))
        await api.service.jobs.idle()
        assert (await ranges(api, thread), len(model.requests)) == ([], 1)


async def test_one_server_at_a_time_works_in_the_background(database, model):
    model.script = [hang := Hang()]
    async with in_background(database, model) as api, in_background(database, model) as other:
        thread = await api.thread(*turns(5))
        await model.asked(1)
        await other.Append(thread_id=thread, items=turns(1, 5))
        await other.service.jobs.idle()
        hang.release.set()
        await api.service.jobs.idle()
        assert (await ranges(api, thread), len(model.requests)) == ([(1, 12)], 1)
