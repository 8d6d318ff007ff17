"""A log that release 0.1.0 misread continues its thread. scripts/make_import_fixture.py made the database with it."""

import gzip
import json
from pathlib import Path

import pytest

from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import PRIVATE_KINDS
from handoff_service.formats.importers import file_to_upload
from tests.importers.reading import FAULTS, load, records
from tests.support.service import running

# The log that starts from a handoff names no thread of this database.
LOGS = {path.name: path for path in sorted(FAULTS.rglob("*.json*")) if path.name != "codex-exec-handoff.jsonl"}
FORK = next(name for name in LOGS if "T09-05" in name)
ELSEWHERE = [("user_message", "Asked elsewhere."), ("assistant_message", "Answered elsewhere.")]


@pytest.fixture
async def api(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((Path(__file__).parent / "imported-by-0.1.0.db.gz").read_bytes()))
    async with running(tmp_path / "old.db") as served:
        yield served


def grown(path, *prompts):
    """The log with more prompts, as its agent would write them."""
    lines, format = records(path), load(path).info.format
    for said in prompts:
        if format == "claude-code":
            parent = [line["uuid"] for line in lines if "uuid" in line][-1]
            lines.append({"type": "user", "uuid": said, "parentUuid": parent, "message": {"content": said}})
        elif format == "codex":
            message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": said}]}
            lines.append({"type": "response_item", "payload": message})
        elif format == "gemini-cli":
            lines.append({"id": said, "type": "user", "content": said})
        elif format == "opencode":
            lines[0]["messages"].append({"info": {"role": "user"}, "parts": [{"type": "text", "text": said}]})
        else:
            (lines[0] if isinstance(lines[0], list) else lines[0]["messages"]).append({"role": "user", "content": said})
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def as_read(path):
    return [
        (it.kind.value, it.text if "message" in it.kind else "")
        for it in load(path).items
        if it.kind not in PRIVATE_KINDS
    ]


async def stored(api, thread):
    export = json.loads(await api.export(thread))
    items = (row["item"] for row in export["items"] if not row.get("undone"))
    return [
        (it["kind"], it["text"] if "message" in it["kind"] else "") for it in items if it["kind"] not in PRIVATE_KINDS
    ]


async def threads(api, project):
    listed = (await api.ListThreads(project=project, page_size=100))["threads"]
    return {thread["title"]: thread["thread_id"] for thread in listed}


@pytest.mark.parametrize(("project", "first_as_it_was"), [("alone", False), ("moved", True)])
async def test_every_item_is_there_once_and_in_its_place(api, project, first_as_it_was):
    known = await threads(api, project)
    for name in LOGS.keys() - {FORK}:
        steps = [(), ("Next.",), ("Next.",), ("Next.", "Last.")][not first_as_it_was :]
        results = [await api.import_log(grown(LOGS[name], *prompts), project=project) for prompts in steps]
        assert {result["thread_id"] for result in results} == {known[name]}, name
        assert [results[-2][f"{what}_items"] for what in ("added", "updated", "undone")] == [0, 0, 0], name
        assert (results[-1]["added_items"], results[-1]["undone_items"]) == (1, 0), name
        assert not [it for result in results for it in result["warnings"] if "preview" not in it], name
        items, own = await stored(api, known[name]), as_read(LOGS[name])
        assert [it for it in items if it not in ELSEWHERE] == [
            *own,
            ("user_message", "Next."),
            ("user_message", "Last."),
        ], name
        if project == "moved":  # of the log, only a last item that the release missed comes after them
            after = items[items.index(ELSEWHERE[0]) :]
            assert after[:2] == ELSEWHERE and len(after) == 4 + (
                name in ("codex-limit.jsonl", "codex-agent-message.jsonl")
            ), name


async def test_a_fork_gains_its_earlier_history_or_says_why_not(api, tmp_path):
    upload = file_to_upload(LOGS[FORK], tmp_path, Limits()).read_bytes()
    alone, moved = [await api.import_log(upload, project=project) for project in ("alone", "moved")]
    assert (alone["thread_id"], alone["warnings"]) == ((await threads(api, "alone"))[FORK], [])
    assert await stored(api, alone["thread_id"]) == as_read(LOGS[FORK])
    assert await stored(api, moved["thread_id"]) == [*as_read(LOGS[FORK])[2:], *ELSEWHERE]
    assert "missed 2 of the log's items" in moved["warnings"][0]


async def test_a_rewind_and_an_older_copy_of_a_matched_log(api):
    path, thread = LOGS["claude-peers.jsonl"], (await threads(api, "moved"))["claude-peers.jsonl"]
    lines = records(path)
    await api.import_log(grown(path), project="moved")
    older = await api.import_log("".join(json.dumps(line) + "\n" for line in lines[:4]).encode(), project="moved")
    assert (older["added_items"], older["undone_items"]) == (0, 0)
    other_way = {"type": "user", "uuid": "u", "parentUuid": lines[3]["uuid"], "message": {"content": "Stop."}}
    await api.import_log(grown(path) + json.dumps(other_way).encode(), project="moved")
    assert await stored(api, thread) == [*as_read(path)[:4], *ELSEWHERE, ("user_message", "Stop.")]


async def test_a_rollback_holds(api):
    thread = (await threads(api, "alone"))["codex-hook.jsonl"]
    await api.RollBack(thread_id=thread, position=2)
    imported = await api.import_log(grown(LOGS["codex-hook.jsonl"], "Next."), project="alone")
    assert "rollback holds" in imported["warnings"][0]
    assert await api.texts(thread) == ["Rename the pots table.", "Renamed.", "Next."]


async def test_a_list_with_another_result_is_another_thread(api):
    other = LOGS["base64.json"].read_bytes().replace(b"Two leaves", b"No leaves")
    assert (await api.import_log(other, project="alone"))["thread_id"] != (await threads(api, "alone"))["base64.json"]


async def test_an_erased_item_does_not_return(api):
    thread = (await threads(api, "alone"))["codex-goal.jsonl"]
    await api.EraseItem(thread_id=thread, item_id=(await api.ListItems(thread_id=thread))["items"][-1]["item_id"])
    imported = await api.import_log(grown(LOGS["codex-goal.jsonl"], "Next."), project="alone")
    assert imported["added_items"] == 1 and b"One still fails" not in await api.export(thread)
