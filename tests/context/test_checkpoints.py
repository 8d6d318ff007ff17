import json

import pytest

from handoff_service.config.context import ContextSettings
from handoff_service.config.summaries import SummarySettings
from tests.context.talk import CLAUDE, GPT_5, TASK, asking, call, context, extends, long_talk, messages, opened, prose
from tests.support.fake_model import Hang, Raw, Status, fake_model
from tests.support.sdk_checks import sdk_faults
from tests.support.service import assistant, fails, running, user

IDENTITY = {"provider": "openai", "api": "openai-responses", "model": "gpt-5"}
OUTPUT = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": TASK}]},
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "OPAQUE" * 100},
]
COMPACTED = Raw(json.dumps({"output": OUTPUT, "usage": {"output_tokens": 700}}), "application/json")


def catalog(*names):
    return json.dumps([{"name": name, "input_schema": {"type": "object", "properties": {}}} for name in names])


async def save(api, thread, **fields):
    fields = {"identity": IDENTITY, "output_json": json.dumps(OUTPUT)} | fields
    return (await api.SaveCheckpoint(thread_id=thread, **fields))["checkpoint"]


@pytest.fixture
def model():
    with fake_model() as model:
        model.default = COMPACTED
        yield model


@pytest.mark.both_stores
async def test_replay_is_a_fresh_preamble_then_the_checkpoint_then_the_tail(api):
    thread = await api.thread(*long_talk(), assistant("Done."))
    checkpoint = await save(api, thread, request_id="a")
    assert await save(api, thread, request_id="a") == checkpoint
    await api.Append(thread_id=thread, items=[user("Next?")])
    made = await context(api, thread, GPT_5, system="Today is Friday.", base_url="https://api.openai.com/v1/")
    turn = {"type": "message", "role": "user", "content": "Next?"}
    assert made["payload"] == {"instructions": "Today is Friday.", "input": [*OUTPUT, turn]}
    assert made["checkpoint_id"] == checkpoint["checkpoint_id"] and made["budget"]["used_tokens"] > checkpoint["tokens"]


@pytest.mark.parametrize(
    "other",
    [
        {"target": GPT_5 | {"model": "gpt-5-mini"}},
        {"target": GPT_5 | {"format": "openai-chat"}},
        {"target": GPT_5, "provider": "azure"},
        {"target": GPT_5, "base_url": "https://proxy.example/v1"},
    ],
)
async def test_any_other_identity_gets_a_view_of_the_log(api, other):
    await save(api, thread := await api.thread(*long_talk()))
    made = await context(api, thread, **other)
    assert "OPAQUE" not in made["text"] and "Question 29?" in made["text"] and not made["checkpoint_id"]


async def test_a_tail_that_outgrows_the_window_is_cut_after_the_checkpoint(api):
    await save(api, thread := await api.thread(*long_talk(2)))
    await api.Append(thread_id=thread, items=[user("Next?"), *(call(n, 400) for n in range(10, 40))])
    made = await context(api, thread, GPT_5)
    assert made["layer"] and messages(made)[:2] == OUTPUT and "Next?" in made["text"]
    await api.Append(thread_id=thread, items=[call(50)])
    assert extends(await context(api, thread, GPT_5), made)


@pytest.mark.parametrize("cause", ["rolled back", "too little of the window", "lacks its active tool"])
async def test_a_checkpoint_that_cannot_be_continued_is_refused_unless_a_break_is_allowed(api, cause):
    thread = await api.thread(*long_talk(3))
    tools = {"active_tools": ["mail"], "deferred_tools_json": catalog("mail")} if "tool" in cause else {}
    await save(api, thread, tokens=8_000 if "window" in cause else 100, **tools)
    if cause == "rolled back":
        await api.RollBack(thread_id=thread, position=7)
    with fails("CONTINUITY_BREAK", cause):
        await context(api, thread, GPT_5, user_text=prose(400))
    made = await context(api, thread, GPT_5, user_text=prose(400), allow_continuity_break=True)
    assert "OPAQUE" not in made["text"] and "Question 1?" in made["text"] and cause in made["warnings"][0]


async def test_active_deferred_tools_come_back_right_after_the_checkpoint(api):
    thread = await api.thread(*long_talk(2))
    checkpoint = await save(api, thread, active_tools=["b", "a", "b"], deferred_tools_json=catalog("a", "b", "c"))
    assert checkpoint["active_tools"] == ["a", "b"]
    for names, warnings in ((("c", "b", "a"), 0), (("a", "b"), 1)):
        request = asking(thread, GPT_5, user_text="Next?", deferred_tools_json=catalog(*names))
        made = opened(await api.PrepareContext(**request))
        loaded = messages(made)[2]
        assert (loaded["type"], [tool["name"] for tool in loaded["tools"]]) == ("additional_tools", ["a", "b"])
        assert len(made["warnings"]) == warnings and sdk_faults("openai-responses", made["payload"]) == []


async def test_an_anthropic_checkpoint_opens_the_messages_and_its_tools_are_listed(api):
    block = {"type": "compaction", "content": "We audited.", "signature": "OPAQUE"}
    thread, tools = await api.thread(*long_talk(2)), {"deferred_tools_json": catalog("a", "b")}
    identity = {"api": "anthropic", "model": CLAUDE["model"]}
    await save(api, thread, identity=identity, output_json=json.dumps(block), active_tools=["a"], **tools)
    made = opened(await api.PrepareContext(**asking(thread, CLAUDE, user_text="Next?", **tools)))
    assert messages(made) == [{"role": "assistant", "content": [block]}, {"role": "user", "content": "Next?"}]
    assert [tool["name"] for tool in made["payload"]["tools"]] == ["a"]


async def test_each_identity_lists_its_newest(api):
    thread = await api.thread(*long_talk(2))
    saved = [await save(api, thread, identity=IDENTITY | {"model": model}) for model in ("gpt-5", "o3", "gpt-5")]
    first = await api.ListCheckpoints(thread_id=thread, page_size=1)
    second = await api.ListCheckpoints(thread_id=thread, page_token=first["next_page_token"])
    assert first["checkpoints"] + second["checkpoints"] == [saved[2], saved[1]] and not second["next_page_token"]


@pytest.mark.parametrize(
    ("fields", "match"),
    [
        ({"output_json": "{"}, "not valid JSON"),
        ({"output_json": '[{"type": "compaction", "content": null}]'}, "did not fail"),
        ({"identity": IDENTITY | {"api": "gemini"}}, "an api of"),
        ({"through_position": 99}, "last is 3"),
        ({"active_tools": ["mail"]}, "add its definition"),
        ({}, "#3 is still in progress"),
    ],
)
async def test_bad_checkpoints_are_refused(api, fields, match):
    thread = await api.thread(user(TASK), call(1), call(2, 0, status="ITEM_STATUS_IN_PROGRESS"))
    with fails("INVALID_ARGUMENT", match):
        await save(api, thread, **fields)


async def test_a_thread_compacted_at_openai_hands_off_to_anthropic(database, model, tmp_path):
    endpoint, archive = model.endpoint(model="gpt-5-mini"), tmp_path / "archive"
    settings = {"context": ContextSettings(compact=endpoint), "summaries": SummarySettings(archive_folder=str(archive))}
    async with running(database, **settings) as api:
        thread = await api.thread(*long_talk(15))
        request = asking(thread, GPT_5, base_url=endpoint.base_url)
        checkpoint = (await api.CreateCheckpoint(request=request, request_id="a"))["checkpoint"]
        assert (await api.CreateCheckpoint(request=request, request_id="a"))["checkpoint"] == checkpoint
        (sent,) = model.requests
        assert (sent.path, sent.body["model"], len(sent.body["input"])) == ("/v1/responses/compact", "gpt-5-mini", 61)
        assert checkpoint["producer_model"] == "gpt-5-mini" and 700 < checkpoint["tokens"] < 760
        assert sorted(path.suffix for path in archive.rglob("*.*")) == [".json", ".md"]

        await api.Append(thread_id=thread, items=[user("Next?"), assistant("All sound.")])
        assert messages(await context(api, thread, GPT_5, base_url=endpoint.base_url))[:2] == OUTPUT
        handoff = await api.prepare(thread, CLAUDE, user_text="Take over.")
        for text in (handoff["text"], (await context(api, thread, CLAUDE))["text"]):
            assert "OPAQUE" not in text and "cmp_1" not in text
            assert all(said in text for said in (TASK, "Question 14?", "All sound."))
        assert "Question 0?" in handoff["text"] and "OPAQUE" not in "".join(await api.texts(thread))


@pytest.mark.parametrize("fault", [Status(429), Hang(), Raw("<html>"), Raw('{"output": []}', "application/json")])
async def test_a_failed_compaction_stores_nothing(database, model, fault):
    endpoint, model.default = model.endpoint(timeout_seconds=0.5 if isinstance(fault, Hang) else 60), fault
    async with running(database, context=ContextSettings(compact=endpoint)) as api:
        thread = await api.thread(*long_talk(2))
        with fails("SUMMARISER_FAILED"):
            await api.CreateCheckpoint(request=asking(thread, GPT_5, base_url=endpoint.base_url))
        assert (await api.ListCheckpoints(thread_id=thread))["checkpoints"] == []


async def test_only_the_configured_endpoint_is_called(api, database, model):
    thread = await api.thread(*long_talk(2))
    with fails("NO_SUMMARISER", "context.compact"):
        await api.CreateCheckpoint(request=asking(thread, GPT_5))
    async with running(database, context=ContextSettings(compact=model.endpoint())) as configured:
        with fails("INVALID_ARGUMENT", "base_url"):
            await configured.CreateCheckpoint(request=asking(thread, GPT_5, base_url=f"{model.url}/other"))
    assert model.requests == []


async def test_an_export_restores_the_checkpoint_and_the_cut(api, tmp_path):
    await save(api, thread := await api.thread(*long_talk(2)))
    await api.Append(thread_id=thread, items=long_talk())
    made = await context(api, thread, GPT_5)
    async with running(tmp_path / "other.db") as other:
        await other.import_log(await api.export(thread))
        assert await context(other, thread, GPT_5) == made | {"compacted": False}


async def test_a_checkpoint_of_a_cut_thread_says_what_the_endpoint_did_not_get(database, model):
    async with running(database, context=ContextSettings(compact=model.endpoint())) as api:
        where = {"base_url": model.endpoint().base_url}
        request = asking(await api.thread(*long_talk(2)), GPT_5, **where)
        assert (await api.CreateCheckpoint(request=request))["warnings"] == []
        request = asking(await api.thread(*long_talk(2)), GPT_5, max_result_tokens=100, **where)
        (warning,) = (await api.CreateCheckpoint(request=request))["warnings"]
        assert warning.startswith("2 of the tool results in #4-#7 reached")

        request = asking(thread := await api.thread(*long_talk(60)), GPT_5, **where)
        omitted = (await context(api, thread, GPT_5, **where))["omitted"]
        made = await api.CreateCheckpoint(request=request, request_id="a")
        count = sum(it["item_count"] for it in omitted)
        left_out = f"{count} of the items in #{omitted[0]['first']}-#{omitted[-1]['last']} did not"
        assert f"window of 8,192, so {left_out}" in made["warnings"][0]
        assert await api.CreateCheckpoint(request=request, request_id="a") == made


async def test_a_model_with_the_read_tools_is_told_what_lies_behind_a_checkpoint(database, model):
    target = GPT_5 | {"include_read_tools": True}
    fields = {"deferred_tools_json": catalog("a"), "base_url": model.endpoint().base_url}
    async with running(database, context=ContextSettings(compact=model.endpoint())) as api:
        request = asking(thread := await api.thread(*long_talk(2)), target, **fields)
        await api.CreateCheckpoint(request=request, active_tools=["a"])
        first = opened(await api.PrepareContext(**request, user_text="Next?"))
        assert messages(first)[:2] == OUTPUT and messages(first)[2]["type"] == "additional_tools"
        told = json.dumps(messages(first)[3:])
        order = [told.index(words) for words in ("up to #7", "thread_read(", thread, "thread_search(", "Next?")]
        assert order == sorted(order) and sdk_faults("openai-responses", first["payload"]) == []

        await api.Append(thread_id=thread, items=[user("Next?"), assistant("See § 2."), call(9)])
        assert extends(opened(await api.PrepareContext(**request)), first)
        await api.CreateCheckpoint(request=request)
        assert "up to #7" not in json.dumps(model.requests[-1].body)


async def test_an_anthropic_checkpoint_has_that_note_too(api):
    block, thread = {"type": "compaction", "content": "We audited."}, await api.thread(*long_talk(2))
    await save(api, thread, identity={"api": "anthropic", "model": CLAUDE["model"]}, output_json=json.dumps(block))
    made = opened(await api.PrepareContext(**asking(thread, CLAUDE | {"include_read_tools": True}, user_text="Next?")))
    compaction, turn = messages(made)
    assert compaction["content"] == [block] and "thread_search(" in str(turn) and "Next?" in str(turn)
