"""Reasoning that a model wrote in tags at the start of its text goes back to that model, and to no other."""

import json

import pytest

from handoff_service import fit, hand_off
from handoff_service.core.serialise import dump
from handoff_service.formats.importers import read_value
from tests.wire.histories import assistant, call, result, user
from tests.wire.recordings import CLAUDE, GPT, answer, context, imported, key_of, recorded, text, use

QWEN = "qwen3-8b"
THOUGHT = "<think>\nFrost kills them.\n</think>\n\n"
CALLING = {"tool_calls": [call("c1", "f")]}
OUTPUT = {"type": "message", "id": "msg_1", "role": "assistant"}
REPLIES = {
    "text": (QWEN, "openai-chat", [assistant(THOUGHT + "May."), user("And?")]),
    "a block": (QWEN, "openai-chat", [assistant([text(THOUGHT + "May."), text("Or June.")]), user("And?")]),
    "text and a call": (QWEN, "openai-chat", [assistant(THOUGHT + "May.") | CALLING, result("c1", "May.")]),
    "only a call": (QWEN, "openai-chat", [assistant(THOUGHT) | CALLING, result("c1", "May.")]),
    "after a message of the same shape": (
        QWEN,
        "openai-chat",
        [
            assistant("So.") | CALLING,
            result("c1", "ok"),
            assistant(THOUGHT) | {"tool_calls": [call("c2", "f")]},
            result("c2", "May."),
        ],
    ),
    "empty": (QWEN, "openai-chat", [assistant("<think>\n\n</think>\n\nMay."), user("And?")]),
    "an item": (
        QWEN,
        "openai-responses",
        [OUTPUT | {"content": [{"type": "output_text", "text": THOUGHT + "May."}]}, user("And?")],
    ),
    "Claude's": (
        CLAUDE,
        "anthropic",
        [assistant([text("<thinking>Frost kills them.</thinking>"), use("a")]), user([answer("a", "May.")])],
    ),
}
replies = pytest.mark.parametrize(("model", "to", "reply"), REPLIES.values(), ids=REPLIES)


def body_of(model, to, reply):
    return {"model": model, "input" if to == "openai-responses" else "messages": [user("When?"), *reply]}


@replies
def test_it_goes_back_to_its_writer_named_or_not(model, to, reply):
    body = body_of(model, to, reply)
    key = key_of(body)
    for history in (body, body[key]):
        made = fit(history, model=model, to=to)
        assert (made.payload, made.not_carried, made.warnings) == ({key: body[key]}, (), ())


@replies
@pytest.mark.parametrize("store", [imported, recorded])
async def test_it_goes_back_from_a_stored_thread(api, store, model, to, reply):
    body = body_of(model, to, reply)
    made = await context(api, await store(api, body), model, to)
    assert (made["payload"], made["not_carried"]) == ({key_of(body): body[key_of(body)]}, [])


@replies
def test_no_other_model_gets_it_but_each_gets_the_reply(model, to, reply):
    body = body_of(model, to, reply)
    for history, other in ((body, GPT), (body[key_of(body)], GPT), (body, "deepseek-r1"), (body[key_of(body)], "x-1")):
        made = fit(history, model=other, to=to)
        sent = json.dumps(made.payload)
        assert made.not_carried and "May." in sent and "think" not in sent and "Frost" not in sent
    assert "Frost" not in json.dumps(hand_off(body, model=model, to=to, tools="native").payload)


@replies
def test_no_original_holds_a_copy_of_it_or_of_the_reply(model, to, reply):
    kept = json.dumps([dump(it.original) for it in read_value(body_of(model, to, reply)).events])
    assert "Frost" not in kept and "May." not in kept


def test_it_is_counted_and_a_cut_drops_it():
    history = [user("When?"), assistant(f"<think>{'Frost kills them. ' * 2_000}</think>May."), user("And?")]
    assert fit(history, model=QWEN, to="openai-chat", context_window=64_000).budget.used_tokens > 8_000
    cut = fit(history, model=QWEN, to="openai-chat", context_window=8_000)
    assert "May." in json.dumps(cut.payload) and "Frost" not in json.dumps(cut.payload)


@pytest.mark.parametrize("said", ["<think></think>", "<think>\nFrost kills"])
def test_a_reply_with_nothing_else_leaves_its_neighbours_as_they_were(said):
    for history in ([user("When?"), assistant(said), user("And?")], [assistant(said), user("When?"), user("And?")]):
        sent = fit(history, model=QWEN, to="openai-chat").payload["messages"]
        assert [it for it in sent if it != assistant("<think></think>")] == [user("When?"), user("And?")]


@pytest.mark.parametrize(
    "content", [[text("<think>Frost"), text("kills</think>May.")], [text(THOUGHT), use("a"), text(THOUGHT + "May.")]]
)
def test_reasoning_that_is_spread_over_blocks_is_left_out_and_named(content):
    made = fit([user("When?"), assistant(content), user("And?")], model=QWEN, to="anthropic")
    assert "May." in json.dumps(made.payload) and "Frost" not in json.dumps(made.payload)
    assert any(line.startswith("reasoning or provider state") for line in made.not_carried)
