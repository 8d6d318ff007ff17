"""The archive, and pruning."""

import json
import re
from datetime import timedelta

import anyio
import pytest

from handoff_service.config.summaries import RetentionSettings
from handoff_service.usecases.common.service import now
from handoff_service.usecases.summaries import retention
from handoff_service.usecases.threads import housekeeping
from tests.summaries.support import compact, ranges, state, summaries, summarising, turns
from tests.support.fake_model import Status
from tests.support.service import TARGET, command, fails


async def pruned_positions(api, thread):
    return [it["position"] for it in (await api.ThreadRead(thread_id=thread, limit=100))["items"] if it["pruned"]]


async def found(api, thread, query):
    return [hit["position"] for hit in (await api.ThreadSearch(thread_id=thread, query=query))["items"]]


@pytest.fixture
async def thread(api, model):
    """Three turns, of which the first two have a summary each."""
    model.script = ["The zebra part.", "The yak part."]
    thread = await api.thread(*turns(3))
    for last in (3, 6):
        await compact(api, thread, through_position=last)
    return thread


async def test_the_archive_is_written_before_the_model_is_asked(database, model, tmp_path):
    folder, model.script = tmp_path / "archive", [Status(500)]
    async with summarising(database, model, archive_folder=str(folder)) as api:
        with fails("SUMMARISER_FAILED"):
            await compact(api, thread := await api.thread(*turns(2)))
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        assert [path.suffix for path in written] == [".json", ".md"]
        assert [folder / name for name in (await compact(api, thread))["archive_files"]] == written
        assert "out1x" in written[1].read_text() and written[0].stat().st_mode & 0o077 == 0
        await api.import_log(written[0].read_bytes(), thread_id="restored")
        assert await api.texts("restored") == await api.texts(thread)


async def test_any_thread_id_gets_its_own_folder_inside_the_archive(database, model, tmp_path):
    folder, names = tmp_path / "a" / "b" / "archive", ["../../up", "..", "Shop", "shop", "語" * 200]
    async with summarising(database, model, archive_folder=str(folder)) as api:
        for name in names:
            await compact(api, await api.thread(*turns(1), thread_id=name))
    files = list((tmp_path / "a").rglob("*.md"))
    assert len({path.parent.name.lower() for path in files}) == len(names)
    assert {path.parent.parent for path in files} == {folder / "default"}


async def test_nothing_is_compacted_or_pruned_without_its_archive(api, thread, database, model, tmp_path):
    (tmp_path / "file").touch()
    before = await state(api, thread)
    async with summarising(database, model, archive_folder=str(tmp_path / "file")) as blocked:
        with fails("BAD_CONFIG", "archive_folder"):
            await compact(blocked, thread)
        with fails("BAD_CONFIG", "archive_folder"):
            await blocked.PruneThread(thread_id=thread, max_age_days=0)
    assert await state(api, thread) == before


async def test_retention_is_off_by_default(api, thread):
    await api.service.jobs.idle()
    with fails("INVALID_ARGUMENT", "give max_age_days"):
        await api.PruneThread(thread_id=thread)
    assert await pruned_positions(api, thread) == []


@pytest.mark.both_stores
async def test_only_summarised_items_go_and_reading_one_says_so(api, thread):
    foreseen = await api.PruneThread(thread_id=thread, max_thread_bytes=0, dry_run=True)
    assert await pruned_positions(api, thread) == []
    assert await api.PruneThread(thread_id=thread, max_thread_bytes=0) == foreseen
    assert (foreseen["pruned_items"], await pruned_positions(api, thread)) == (5, [2, 3, 4, 5, 6])
    (item,) = (await api.ThreadRead(thread_id=thread, item_id="#5"))["items"]
    name = (await summaries(api, thread))[1]["summary_id"]
    assert item["text"] == f"[pruned: retention removed this item. Read {name} for a summary of #4-#6.]"
    assert [await found(api, thread, word) for word in ("ask0x", "out0x", "out2x")] == [[1], [], [8]]
    assert b"out1x" not in await api.export(thread)
    assert (await api.PruneThread(thread_id=thread, max_thread_bytes=0))["pruned_items"] == 0


@pytest.mark.both_stores
async def test_the_summary_that_a_pruned_item_names_is_read_in_slices_even_once_consolidated(database, model):
    model.script = ["The zebra part."]
    async with summarising(database, model, consolidate_at=2) as api:
        thread = await api.thread(*turns(2))
        for last in (3, 6):
            await compact(api, thread, through_position=last)
        await api.PruneThread(thread_id=thread, max_age_days=0)
        name = re.search(r"Read (\w+)", (await api.texts(thread))[1])[1]
        (piece,) = (await api.ThreadRead(thread_id=thread, item_id=name, text_offset=4, max_chars_per_item=5))["items"]
        assert (piece["text"], piece["next_text_offset"], piece["kind"]) == ("zebra", 9, "ITEM_KIND_SUMMARY")
        with fails("ITEM_NOT_FOUND"):
            await api.ThreadRead(thread_id=await api.thread(*turns(1)), item_id=name)


async def test_a_model_reads_the_summary_that_it_found(api, thread):
    async def ask(tool, **arguments):
        call = {"name": tool, "call_id": "c", "arguments": json.dumps(arguments)}
        return (await api.AnswerToolCall(thread_id=thread, call=call))["text"]

    name = (await summaries(api, thread))[1]["summary_id"]
    assert f"\n{name} summary from #4, text_offset=0: The yak part." in await ask("thread_search", query="yak")
    assert await ask("thread_read", item_id=name) == f"§ {name} summary (quoted history)\nThe yak part.\n§ end"


async def test_a_size_limit_takes_the_oldest_first(api, thread):
    size = int((await api.PruneThread(thread_id=thread, max_thread_bytes=10**9))["kept_bytes"])
    assert (await api.PruneThread(thread_id=thread, max_thread_bytes=size))["pruned_items"] == 0
    await api.PruneThread(thread_id=thread, max_thread_bytes=size - 1)
    assert await pruned_positions(api, thread) == [2, 3]
    assert [it["pruned"] for it in await summaries(api, thread)] == [True, False]


async def test_a_negative_size_limit_is_refused(api, thread):
    with fails("INVALID_ARGUMENT", "must not be negative"):
        await api.PruneThread(thread_id=thread, max_thread_bytes=-1)


async def test_an_age_limit(api, thread, monkeypatch):
    monkeypatch.setattr(retention, "now", lambda: now() + timedelta(days=30))
    assert (await api.PruneThread(thread_id=thread, max_age_days=31))["pruned_items"] == 0
    assert (await api.PruneThread(thread_id=thread, max_age_days=30))["pruned_items"] == 5


async def test_views_with_room_for_everything_carry_the_summaries_of_pruned_items(api, thread):
    await api.PruneThread(thread_id=thread, max_age_days=0)
    handoff = (await api.prepare(thread, user_text="Go on."))["text"]
    context = (await api.PrepareContext(thread_id=thread, target=TARGET, user_text="Go on."))["payload"]
    for view in (handoff, context):
        assert all(word in view for word in ("ask0x", "zebra", "yak", "out2x")) and "out1x" not in view


async def test_a_cut_inside_a_pruned_range_is_refused(api, thread):
    await api.PruneThread(thread_id=thread, max_age_days=0)
    for call in (api.RollBack, api.ForkThread):
        with fails("INVALID_ARGUMENT", "cut at position 3 or 6"):
            await call(thread_id=thread, position=5)
    await api.RollBack(thread_id=thread, position=3)
    assert await ranges(api, thread) == [(1, 3)]


@pytest.mark.both_stores
async def test_an_open_item_stays_and_can_finish_without_losing_the_summary(api):
    thread = await api.thread(*turns(1), command("make", item_id="c", status="ITEM_STATUS_IN_PROGRESS"), *turns(1, 1))
    await compact(api, thread)
    await api.PruneThread(thread_id=thread, max_age_days=0)
    await api.Append(thread_id=thread, items=[command("make", "built", item_id="c")])
    await api.PruneThread(thread_id=thread, max_age_days=0)
    assert (await ranges(api, thread), await found(api, thread, "built")) == ([(1, 7)], [4])


async def test_a_pruned_thread_survives_an_export(api, thread):
    await api.PruneThread(thread_id=thread, max_age_days=0)
    await api.import_log(await api.export(thread), thread_id="copy")
    assert (await state(api, "copy"))[1:] == (await state(api, thread))[1:]
    assert await found(api, "copy", "retention") == []


@pytest.mark.both_stores
@pytest.mark.parametrize("prunes", [False, True])
async def test_an_export_with_a_newer_summary_or_pruning_is_refused_as_differing(api, thread, prunes):
    await api.import_log(await api.export(thread), thread_id="copy")
    await (api.PruneThread(thread_id=thread, max_age_days=0) if prunes else compact(api, thread))
    newer = await api.export(thread)
    with fails("THREAD_EXISTS", "differs"):
        await api.import_log(newer, thread_id="copy")
    assert (await api.import_log(newer))["added_items"] == 0


async def test_importing_a_log_again_does_not_bring_pruned_items_back(api):
    log = [{"role": role, "content": f"{role} {n}"} for n in range(3) for role in ("user", "assistant")]
    thread = (await api.import_log(log[:4]))["thread_id"]
    await compact(api, thread)
    await api.PruneThread(thread_id=thread, max_age_days=0)
    again = await api.import_log(log)
    assert (again["thread_id"], again["added_items"], await pruned_positions(api, thread)) == (thread, 2, [2, 3, 4])


async def test_a_merge_back_brings_the_summary_of_what_the_fork_pruned(api, model):
    model.default, parent = "The zebra part.", await api.thread(*turns(1))
    fork = (await api.ForkThread(thread_id=parent))["thread"]["thread_id"]
    await api.Append(thread_id=fork, items=turns(1, 1))
    await compact(api, fork)
    await api.PruneThread(thread_id=fork, max_age_days=0)
    assert [(await api.MergeBack(thread_id=fork))["merged_items"] for _ in range(2)] == [1, 0]
    assert (await api.texts(parent))[3:] == ["The zebra part."]


async def test_the_servers_settings_apply_after_a_compaction_with_an_archive_first(database, model, tmp_path):
    settings = {"retention": RetentionSettings(max_thread_bytes=0), "archive_folder": str(tmp_path / "archive")}
    async with summarising(database, model, **settings) as api:
        thread = await api.thread(*turns(2))
        await api.service.jobs.idle()
        await compact(api, thread, through_position=3)
        await api.service.jobs.idle()
        assert await pruned_positions(api, thread) == [2, 3]
    archives = [json.loads(path.read_bytes()) for path in (tmp_path / "archive").rglob("*.json")]
    assert ["out0x" in str(archive["items"]) for archive in archives] == [True, True]


@pytest.mark.both_stores
async def test_retention_reaches_a_thread_that_nobody_writes_to(database, model, monkeypatch):
    async with summarising(database, model) as api:
        await compact(api, thread := await api.thread(*turns(2)), through_position=3)
    monkeypatch.setattr(housekeeping, "TIDY_SECONDS", 0.02)
    async with summarising(database, model, retention=RetentionSettings(max_age_days=0)) as api:
        with anyio.fail_after(60):
            while await pruned_positions(api, thread) != [2, 3]:
                await anyio.sleep(0.02)
