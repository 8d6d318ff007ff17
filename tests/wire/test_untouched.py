"""A context gives the model that wrote a thread its own messages back, block for block."""

import base64
import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_service import fit
from tests.support import needs
from tests.wire.histories import assistant, user
from tests.wire.recordings import (
    GPT,
    MODELS,
    PNG,
    SAMPLES,
    SOUND,
    UPLOAD,
    context,
    imported,
    key_of,
    recorded,
    text,
)

CONVERSATION = ("system", "instructions", "systemInstruction", "messages", "input", "contents", "cache_control")
samples = pytest.mark.parametrize(("to", "body"), SAMPLES.values(), ids=SAMPLES)


def conversation(body):
    return {key: body[key] for key in (*CONVERSATION, "tools" if "tools" in body else "toolConfig") if key in body}


async def assert_untouched(api, store, to, body):
    made = await context(
        api, await store(api, body), body.get("model", MODELS[to]), to, body.get("tools", body.get("toolConfig"))
    )
    assert made["payload"] == conversation(body)
    assert (made["layer"], made["not_carried"], made["warnings"]) == (0, [], [])


@samples
@pytest.mark.parametrize("store", [imported, recorded])
async def test_a_stored_thread_comes_back_as_it_was(api, store, to, body):
    await assert_untouched(api, store, to, body)


@pytest.mark.parametrize("store", [imported, recorded])
@pytest.mark.parametrize("path", needs.shared_logs(*MODELS))
async def test_every_real_request_comes_back_as_it_was(api, store, path):
    body = json.loads(path.read_text())
    body = body if isinstance(body, dict) else {"messages": body}
    if not any("tool_call_ids" in message for message in body[key_of(body)]):
        await assert_untouched(api, store, path.parent.name, body)
        return
    made = await context(api, await store(api, body), GPT, "openai-chat")  # SWE-agent's results are no valid request
    assert [it["content"] for it in made["payload"]["messages"]] == [it["content"] for it in body["messages"]]
    assert all("tool_call_id" in it for it in made["payload"]["messages"] if it["role"] == "tool")
    assert any("message_type" in line for line in made["not_carried"])


def objects(value):
    """The messages and blocks in `value`, but not what a tool was given or gave."""
    if isinstance(value, dict):
        yield value
        value = [child for key, child in value.items() if key in ("content", "parts", "tool_calls")]
    for child in value if isinstance(value, list) else ():
        yield from objects(child)


values = st.recursive(
    st.booleans() | st.integers() | st.text(), lambda it: st.lists(it) | st.dictionaries(st.text(), it), max_leaves=4
)


@settings(max_examples=100)
@given(st.sampled_from(list(SAMPLES.values())), st.data())
def test_unknown_fields_come_back_wherever_they_are(sample, data):
    to, body = sample[0], json.loads(json.dumps(sample[1]))
    body.setdefault("model", MODELS[to])
    holders = [it for it in objects(body[key_of(body)]) if to != "bedrock" or "role" in it]
    for holder in data.draw(st.lists(st.sampled_from(holders), max_size=4)):
        holder["x_" + data.draw(st.sampled_from("abc"))] = data.draw(values)
    before = copy.deepcopy(body)
    made = fit(body, model=body["model"], to=to)
    assert (made.payload, made.not_carried, body) == (conversation(body), (), before)


@samples
def test_messages_of_one_shape_keep_their_own_content(to, body):
    key = key_of(body)
    again = re.sub(
        r'"(text|id|\w+_id|toolUseId|encrypted_content|signature)": "(?=\w)', r"\g<0>x", json.dumps(body[key])
    )
    again = [it for it in json.loads(again) if it.get("role") not in ("system", "developer")]
    between = [assistant([{"text": "So."}])] if to == "bedrock" else []
    twice = body | {key: [*body[key], *between, *again]}
    twice = json.loads(json.dumps(twice).replace('"cache_control"', '"x_mark"').replace('"cachePoint"', '"x_point"'))
    assert fit(twice, model=body.get("model", MODELS[to]), to=to).payload[key] == twice[key]


PICTURE = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": PNG}
ASKED = {"type": "mcp_approval_request", "id": "r1", "server_label": "crm", "name": "find", "arguments": "{}"}
APPROVED = {"type": "mcp_approval_response", "approval_request_id": "r1", "approve": True}
VIDEO = {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://films/a"}, "videoMetadata": {"fps": 1}}
BLOB = {"image": {"format": "png", "source": {"bytes": base64.b64decode(PNG)}}}


@pytest.mark.parametrize(
    ("to", "history"),
    [
        ("anthropic", [user("Go"), assistant("Gone")]),
        ("anthropic", [user([UPLOAD, text("Go")]), assistant([{"type": "new"}, text("Gone")]), user([{"type": "x"}])]),
        ("openai-chat", [user("Go") | {"name": "ann"}]),
        ("openai-responses", [user("Go"), assistant("Gone")]),
        ("openai-responses", [user("Go"), ASKED, APPROVED]),
        ("openai-responses", [user("Draw"), PICTURE, user("Again")]),
        ("gemini", [{"role": "user", "parts": [{"text": "Compare"}, VIDEO, SOUND]}]),
        ("bedrock", [user([BLOB, {"text": "Look"}])]),
    ],
)
def test_a_history_that_fits_is_untouched_and_nothing_is_said_to_be_lost(to, history):
    made = fit(history, model=MODELS[to], to=to)
    assert (made.payload[key_of(made.payload)], made.warnings, made.not_carried) == (history, (), ())
