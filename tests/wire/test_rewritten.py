"""What a target is sent in place of a recorded message that it cannot take, and what is named as lost."""

import base64
import json

import pytest

from handoff_service import fit, hand_off
from tests.wire.histories import assistant, user
from tests.wire.recordings import (
    CITED,
    CLAUDE,
    GEMINI,
    GPT,
    ITEMS,
    MODELS,
    NAMESPACE,
    PNG,
    SAMPLES,
    SEARCH,
    SOUND,
    THINKING,
    UPLOAD,
    answer,
    text,
    use,
)


@pytest.mark.parametrize(
    ("sample", "to", "named"),
    [
        ("a cache mark", "openai-chat", ["cache_control"]),
        ("cache points", "gemini", ["cachePoint"]),
        ("detail", "anthropic", ["detail"]),
        ("a later system message", "anthropic", ["later system message"]),
        ("server tools and citations", "openai-chat", ["citations", "server tools"]),
        ("blocks of an unknown kind", "gemini", ["block poll", "block hint"]),
        ("phase, namespace and ids", "anthropic", ["phase", ": namespace", ": id", "tool crm"]),
    ],
)
def test_what_another_target_is_not_sent_is_named(sample, to, named):
    made = fit(SAMPLES[sample][1], model=MODELS[to], to=to)
    assert [word for word in named if not any(word in line for line in made.not_carried)] == []
    assert [word for word in ("cache_control", "cachePoint", "encrypted_", "poll") if word in str(made.payload)] == []


@pytest.mark.parametrize("to", ["openai-chat", "anthropic"])
def test_a_server_tool_is_never_sent_as_the_clients(to):
    made = [hand_off(SEARCH, model=MODELS[to], to=to, tools="native"), fit(SEARCH, model=GPT, to="openai-chat")]
    for sent in (json.dumps(it.payload) for it in made):
        assert "https://example.com" in sent and "srvtoolu" not in sent


def test_state_in_an_unknown_field_or_a_server_tool_goes_to_no_other_maker():
    signed = assistant("Hello") | {"reasoning_details": [{"type": "reasoning.encrypted", "data": "ZW5j"}]}
    for history, model, to in (
        ([user("Hi"), signed, user("And?")], GPT, "openai-chat"),
        (SEARCH, "glm-5", "anthropic"),
    ):
        made = fit(history, model=model, to=to)
        assert made.not_carried and "ZW5j" not in json.dumps(made.payload)


def test_ids_go_only_with_their_reasoning_but_phase_and_namespace_always():
    body = {"model": "gpt-5.4", "input": ITEMS}
    items = fit(body, model=GPT, to="openai-responses").payload["input"]
    assert [(it.get("id"), it.get("phase"), it.get("namespace")) for it in items[1:3]] == [
        (None, "commentary", None),
        (None, None, "crm"),
    ]
    handoff = hand_off(body, model=GPT, to="openai-responses", tools="native", tool_definitions=[NAMESPACE])
    assert (handoff.payload["input"][-2]["namespace"], handoff.payload["tools"]) == ("crm", [NAMESPACE])


def test_another_model_of_the_family_gets_the_blocks_without_the_thinking():
    body = {"model": "claude-opus-4-7", "messages": [user("Go"), assistant([THINKING, CITED]), user("And?")]}
    assert fit(body, model=CLAUDE, to="anthropic").payload["messages"][1] == assistant([CITED])


def test_an_image_in_a_chat_results_text_is_sent_as_an_image():
    encoded = base64.b64encode(base64.b64decode(PNG) + bytes(300)).decode()
    asked = {"id": "c1", "type": "function", "function": {"name": "camera", "arguments": "{}"}}
    history = [
        user("Look."),
        {"role": "assistant", "content": None, "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": encoded},
    ]
    sent = fit(history, model=GPT, to="openai-chat").payload["messages"]
    assert f"data:image/png;base64,{encoded}" in json.dumps(sent[-1])


def test_what_is_not_understood_goes_to_no_other_format_and_is_named():
    body = {"model": CLAUDE, "messages": [user([UPLOAD, {"type": "new"}, text("Go")])]}
    for history in (body, body["messages"]):
        made = fit(history, model=GPT, to="openai-chat")
        assert isinstance(made.payload["messages"][0]["content"], str) and "block new" in made.warnings[0]


def test_a_sound_in_a_result_follows_it():
    heard = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    history = [user("Listen"), assistant([use("t1")]), user([answer("t1", [heard])])]
    *_, answered, following = fit(history, model=GEMINI, to="gemini").payload["contents"]
    assert "UklGRg==" not in json.dumps(answered) and SOUND in following["parts"]
