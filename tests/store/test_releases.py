"""Every release's database and exports, as scripts/make_release_fixture.py wrote them, open whole."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from handoff_service.store.record_types import RECORD_TYPES
from handoff_service.usecases.common.access import list_keys
from tests.support.service import TARGET, running, user

RELEASES = Path(__file__).parent / "releases"


@pytest.fixture(params=sorted({version("handoff-service"), *(path.name for path in RELEASES.iterdir())}))
def release(request):
    return RELEASES / request.param


async def check_threads(api, release):
    exports = {path.stem: json.loads(path.read_bytes()) for path in release.glob("*.json")}
    assert {thread["thread_id"] for thread in (await api.ListThreads())["threads"]} == exports.keys() != set()
    for thread, export in exports.items():
        assert json.loads(await api.export(thread)) == export
        for record in export["records"]:
            RECORD_TYPES[record["shelf"]].parse(json.dumps(record["value"]))

    assert [hit["position"] for hit in (await api.ThreadSearch(thread_id="shop", query="菜单"))["items"]] == [1]
    assert (await api.texts("shop"))[-1] == "The menu is sorted."
    assert (await api.ThreadRead(thread_id="long", item_id="#2"))["items"][0]["pruned"]
    assert (await api.ListCheckpoints(thread_id="long"))["checkpoints"]
    assert (await api.PrepareContext(thread_id="long", target=TARGET, user_text="Next."))["summary_ids"]
    assert (await api.CreateThread(thread_id="shop", title="Café menu", project="shop", request_id="create"))["thread"]
    await api.Append(thread_id="shop", items=[user("Add tea.")])
    assert "Add tea." in (await api.prepare("shop", {"provider_thread_id": "b"}, user_text="Go on."))["text"]


async def test_a_released_database_opens(release, tmp_path):
    async with running(shutil.copy(release / "handoff.db", tmp_path)) as api:
        await check_threads(api, release)
        assert [entry["title"] for entry in (await api.ListEntries(project="shop"))["entries"]] == ["Money"]
        assert [key.name for key in await list_keys(api.service)] == ["reader"]


@pytest.mark.both_stores
async def test_released_exports_move_to_either_store_and_on_to_another_without_loss(release, api, tmp_path):
    async with running(tmp_path / "onward.db") as onward:
        for path in release.glob("*.json"):
            await api.import_log(path.read_bytes())
            await onward.import_log(await api.export(path.stem))
        await check_threads(api, release)
        await check_threads(onward, release)


@pytest.mark.both_stores
async def test_deleting_every_kind_of_thread_leaves_no_row(release, api):
    async def filled():
        async with api.service.store.read() as tx:
            return [name for name in tables if await tx.connection.fetch(f"SELECT 1 FROM {name} LIMIT 1")]

    tables = ["threads", "items", "item_index", "records", "keys"]
    threads = [(await api.import_log(path.read_bytes()))["thread_id"] for path in release.glob("*.json")]
    await api.prepare("shop", user_text="Go on.", read_token_seconds=60)
    assert await filled() == tables
    for thread in threads:
        await api.DeleteThread(thread_id=thread)
    assert await filled() == []
