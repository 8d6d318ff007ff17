"""Attachments' bytes are stored once, and go wherever their items go."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from handoff_service.core.limits import Limits
from handoff_service.store import migrations, open_store
from tests.summaries.support import compact, summarising, turns
from tests.support.fake_model import fake_model
from tests.support.media import b64, pdf, png
from tests.support.service import assistant, fails, running, user

RELEASE = Path(__file__).parent / "release"
"""Written by release 0.1.0: thread "inline" and its fork hold bytes in their items, and list.json is imported."""


def showing(*contents, **fields):
    return user("Look.", attachments=[{"data": b64(data)} for data in contents], **fields)


async def stored(api):
    async with api.service.store.read() as tx:
        return sorted(row[0] for row in await tx.connection.fetch("SELECT data FROM blobs"))


async def attachments(api, thread):
    return [file for item in (await api.ListItems(thread_id=thread))["items"] for file in item["attachments"]]


async def contents(api, thread):
    return [file["data"] for file in await attachments(api, thread)]


@pytest.mark.both_stores
async def test_content_is_measured_stored_once_and_removed_with_its_last_thread(api):
    first = await api.thread(showing(png(1), png(1)), showing(png(1), png(2)))
    second = await api.thread(showing(png(1)))
    assert await stored(api) == sorted([png(1), png(2)])
    assert await contents(api, first) == [*[b64(png(1))] * 3, b64(png(2))]
    (file,) = await attachments(api, second)
    assert (file["media_type"], file["width"], file["height"]) == ("image/png", 64, 48)
    assert (file["content_hash"], int(file["size_bytes"])) == (sha256(png(1)).hexdigest(), len(png(1)))
    await api.DeleteThread(thread_id=first)
    assert await stored(api) == [png(1)]
    await api.DeleteThread(thread_id=second)
    assert await stored(api) == []


@pytest.mark.both_stores
async def test_threads_that_share_content_can_be_written_and_deleted_at_once(api):
    async def come_and_go():
        for _ in range(5):
            thread = await api.thread(showing(png(1), png(2)))
            assert await contents(api, thread) == [b64(png(1)), b64(png(2))]
            await api.DeleteThread(thread_id=thread)

    await asyncio.gather(*(come_and_go() for _ in range(6)))
    assert await stored(api) == []


@pytest.mark.both_stores
async def test_a_fork_outlives_its_parent_and_a_merge_outlives_its_fork(api):
    parent = await api.thread(showing(png(1)))
    for name in ("merged", "left"):
        await api.ForkThread(thread_id=parent, fork_thread_id=name)
    await api.Append(thread_id="merged", items=[showing(png(2))])
    assert [(await api.MergeBack(thread_id="merged"))["merged_items"] for _ in range(2)] == [1, 0]
    await api.DeleteThread(thread_id="merged")
    assert await contents(api, parent) == [b64(png(1)), b64(png(2))]
    await api.DeleteThread(thread_id=parent)
    assert (await contents(api, "left"), await stored(api)) == ([b64(png(1))], [png(1)])


async def test_an_item_that_changes_lets_go_of_its_old_content(api):
    thread = await api.thread(showing(png(1), item_id="a", status="ITEM_STATUS_IN_PROGRESS"))
    await api.Append(thread_id=thread, items=[showing(png(2), item_id="a")])
    assert await stored(api) == [png(2)]


async def test_a_hash_stands_for_stored_content_only(api):
    by_hash = user("Again.", attachments=[{"media_type": "image/png", "content_hash": sha256(png()).hexdigest()}])
    with fails("INVALID_ARGUMENT", "give its data"):
        await api.thread(by_hash)
    await api.thread(showing(png()))
    assert await contents(api, await api.thread(by_hash)) == [b64(png())]


async def test_a_data_url_is_stored_as_its_bytes(api):
    await api.thread(user("Look.", attachments=[{"url": f"data:image/png;base64,{b64(png())}"}]))
    assert await stored(api) == [png()]


async def test_the_limit_on_an_item_counts_its_bytes(database):
    async with running(database, limits=Limits(item_bytes=1000)) as api:
        with fails("LIMIT_EXCEEDED", "item_bytes"):
            await api.thread(showing(png(1, padding=500), png(2, padding=500)))
        assert await stored(api) == []


async def test_a_page_of_items_is_bounded_by_their_bytes(api):
    thread = await api.thread(*(showing(png(shade, padding=1_200_000)) for shade in range(3)))
    page = await api.ListItems(thread_id=thread)
    assert len(page["items"]) == 2 and page["next_page_token"]


@pytest.mark.both_stores
async def test_an_export_holds_each_content_once_and_restores_it(api):
    thread = await api.thread(showing(png(1)), assistant("Seen."), showing(png(1), png(2)))
    export, before = await api.export(thread), await attachments(api, thread)
    assert json.loads(export)["handoff_export"] == 2 and export.count(b64(png(1)).encode()) == 1
    await api.DeleteThread(thread_id=thread)
    with fails("UNREADABLE_LOG", "attachment of item 1 is missing or altered"):
        await api.import_log(export.replace(b64(png(1)).encode(), b64(png(9)).encode()))
    await api.import_log(export)
    assert (await attachments(api, thread), await api.export(thread)) == (before, export)


@pytest.mark.both_stores
async def test_retention_weighs_the_bytes_and_removes_them(database):
    kept, old = png(1), png(2, padding=100_000)
    with fake_model() as model:
        async with summarising(database, model) as api:
            thread = await api.thread(showing(kept), showing(kept, old), *turns(3))
            await compact(api, thread, through_position=5)
            pruned = await api.PruneThread(thread_id=thread, max_thread_bytes=50_000)
            assert int(pruned["pruned_bytes"]) > len(old) and await stored(api) == [kept]


async def copy_of_release(location, monkeypatch):
    """The release's rows in either store, under the release's schema."""
    with (
        monkeypatch.context() as patch,
        closing(sqlite3.connect(f"file:{RELEASE}/handoff.db?immutable=1", uri=True)) as old,
    ):
        patch.setattr(migrations, "MIGRATIONS", dict([min(migrations.MIGRATIONS.items())]))
        async with open_store(location) as store, store.write() as tx:
            columns = "tenant, thread_id, project, version, last_position, update_time, body"
            for table, names in ((f"threads ({columns})", columns), ("items", "*")):
                rows = old.execute(f"SELECT {names} FROM {table.split()[0]} ORDER BY rowid").fetchall()
                await tx.connection.execute_many(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)


@pytest.mark.both_stores
async def test_bytes_that_the_release_kept_inline_are_moved_and_measured(database, monkeypatch):
    await copy_of_release(database, monkeypatch)
    async with running(database) as api:
        assert await stored(api) == sorted([pdf(90), png(1)])
        for thread in ("inline", "fork"):
            report, image = await attachments(api, thread)
            assert (report["pages"], report["data"], image["width"]) == (90, b64(pdf(90)), 64)
        files = [{"name": "report.pdf", "data": b64(pdf(90))}, {"name": "m.png", "data": b64(png(1))}]
        again = await api.Append(thread_id="inline", items=[user("Read these.", item_id="first", attachments=files)])
        assert again["last_position"] == 2


async def test_the_releases_export_restores_as_its_database_migrates(api, tmp_path):
    await api.import_log((RELEASE / "inline.json").read_bytes())
    async with running(shutil.copy(RELEASE / "handoff.db", tmp_path / "old.db")) as migrated:
        assert await attachments(api, "inline") == await attachments(migrated, "inline") != []
