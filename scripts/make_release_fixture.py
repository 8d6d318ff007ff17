"""A small database of this release and its threads' exports, which tests/store/test_releases.py opens.

Run `python -m scripts.make_release_fixture` just before a release. A released version's folder is never made again.
"""

import asyncio
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from handoff_service.config.knowledge import KnowledgeSettings
from handoff_service.config.summaries import SummarySettings
from handoff_service.store.record_types import RECORD_TYPES
from handoff_service.usecases.common.access import create_key
from handoff_service.usecases.common.service import Scope
from handoff_service.usecases.threads.backup import back_up
from tests.summaries.support import compact, turns
from tests.support.fake_model import Status, fake_model
from tests.support.service import TARGET, assistant, command, fails, running, user

_TESTS = Path(__file__).parents[1] / "tests"
_MAY_BE_EMPTY = {"leases", "many_terms"}  # only a running job, and the index of a huge item, fill these


async def _handoffs(api: Any) -> None:
    """Runs, a delivery, a fork that is merged back, and a rollback."""
    run = {"run_id": "r1", "provider_thread_id": "a", "selection": {"model": "claude-sonnet-4-5"}}
    await api.CreateThread(thread_id="shop", title="Café menu", project="shop", request_id="create")
    await api.Append(
        thread_id="shop",
        request_id="first",
        provider_threads=[{"provider_thread_id": "a", "native_id": "native-a"}],
        runs=[run],
        run_id="r1",
        turns=[{"usage": {"used_tokens": 900, "max_tokens": 200_000}}],
        items=[
            user(
                "Always use pnpm. The menu says 菜单 🙂\0.", attachments=[{"name": "m.png", "media_type": "image/png"}]
            ),
            command("pnpm test", "3 passed", exit_code=0),
            command("pnpm build", status="ITEM_STATUS_IN_PROGRESS"),
        ],
    )
    handoff = await api.prepare("shop", {"provider_thread_id": "b"}, user_text="Go on.", read_token_seconds=60)
    await api.RecordDelivery(thread_id="shop", handoff_id=handoff["handoff_id"], state="DELIVERY_STATE_DELIVERED")
    await api.ForkThread(thread_id="shop", fork_thread_id="fork")
    await api.Append(thread_id="fork", items=[assistant("The menu is sorted."), user("Undo this.")])
    await api.MergeBack(thread_id="fork")
    await api.Append(thread_id="shop", provider_thread_id="a", items=[assistant("Undo this too.")])
    await api.RollBack(thread_id="shop", position=4)


async def _files(api: Any) -> None:
    """An attachment's bytes, a message as its provider spelt it, and an erased item."""
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}
    marked = {"type": "text", "text": "Match this.", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": [image, marked]}, {"role": "assistant", "content": "Erase this."}]
    await api.CreateThread(thread_id="files")
    await api.Append(thread_id="files", messages_json=json.dumps(messages))
    await api.EraseItem(thread_id="files", item_id="#2")


async def _contexts(api: Any, model: Any) -> None:
    """Summaries, pruned items, a cut, a calibration, a checkpoint, and what a failed compaction keeps."""
    await api.thread(*turns(12), thread_id="long")
    await compact(api, "long", through_position=6)
    await api.PruneThread(thread_id="long", max_thread_bytes=1)
    context = await api.PrepareContext(thread_id="long", target=TARGET | {"context_window": 3_000}, user_text="Go on.")
    used = context["budget"]["used_tokens"]
    await api.ReportUsage(thread_id="long", context_id=context["context_id"], input_tokens=used + 50)
    await api.SaveCheckpoint(
        thread_id="long",
        identity={"provider": "openai", "api": "openai-responses", "model": "gpt-5"},
        output_json=json.dumps([{"type": "compaction", "id": "c1", "encrypted_content": "opaque"}]),
    )
    model.script = ["The first chunk.", Status(400)]
    with fails("SUMMARISER_FAILED"):
        await compact(api, "long")


async def _fill(db: Path, folder: Path) -> None:
    with fake_model() as model:
        summaries = SummarySettings(utility=model.endpoint(), background=False, keep_recent_tokens=0)
        async with running(db, summaries=summaries, knowledge=KnowledgeSettings(curate_every=0)) as api:
            await _handoffs(api)
            await _files(api)
            await api.import_log((_TESTS / "importers" / "samples" / "claude-code.jsonl").read_bytes())
            await api.AddEntry(project="shop", title="Money", text="Prices are in cents.", shared=True)
            model.script = [json.dumps({"entries": []})]
            await api.CurateEntries(thread_id="shop")
            await _contexts(api, model)
            await create_key(api.service, "acme", [Scope.READ], "reader", None)
            for thread in (await api.ListThreads())["threads"]:
                (folder / f"{thread['thread_id']}.json").write_bytes(await api.export(thread["thread_id"]))


def _uncovered(db: Path) -> set[str]:
    with closing(sqlite3.connect(db)) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        empty = {name for name in tables if not connection.execute(f"SELECT 1 FROM {name}").fetchall()}
        filled = {record_type for (record_type,) in connection.execute("SELECT shelf FROM records")}
    return (empty - _MAY_BE_EMPTY) | (RECORD_TYPES.keys() - filled)


def main() -> None:
    target = _TESTS / "store" / "releases" / version("handoff-service")
    with tempfile.TemporaryDirectory() as scratch:
        db, folder = Path(scratch, "live.db"), Path(scratch, "fixture")
        folder.mkdir()
        asyncio.run(_fill(db, folder))
        if uncovered := _uncovered(db):
            raise SystemExit(f"nothing fills {', '.join(sorted(uncovered))}: add the calls that do to this script")
        back_up(str(db), folder / "handoff.db", overwrite=False)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(folder, target)
    print(f"wrote {target}")


if __name__ == "__main__":
    main()
