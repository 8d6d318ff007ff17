"""Rules that hold for only some of a format's models."""

import json

import pytest

from handoff_service import fit, hand_off
from tests.support.request_rules import faults
from tests.support.sdk_checks import sdk_faults
from tests.wire.histories import assistant, exchange, user

CALL = assistant([{"type": "tool_use", "id": "t1", "name": "look", "input": {}}])
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "noon"}
LOOP = [user("Time?"), CALL, user([RESULT])]
CLAUDES = [("claude-sonnet-4-6", "anthropic"), ("us.anthropic.claude-sonnet-4-6", "bedrock")]


def native(history, model, to, **options):
    made = hand_off(history, model=model, to=to, tools="native", **options)
    assert faults(to, made.payload) + sdk_faults(to, made.payload) == []
    return made


def tool(properties=(), **more):
    schema = {"type": "object", "properties": dict(properties), "additionalProperties": False}
    return {"name": "look", "input_schema": schema | {"required": list(dict(properties))}, **more}


@pytest.mark.parametrize("view", [native, lambda history, model, to: fit(history, model=model, to=to)])
@pytest.mark.parametrize(("model", "id"), [("gemini-2.5-flash", None), ("gemini-3.5-flash", "t1")])
def test_gemini_gets_call_ids_from_version_3(view, model, id):
    called, answered = (content["parts"][-1] for content in view(LOOP, model, "gemini").payload["contents"][-2:])
    assert (called["functionCall"].get("id"), answered["functionResponse"].get("id")) == (id, id)


@pytest.mark.parametrize(
    ("model", "to", "options", "warned"),
    [
        ("claude-haiku-4-5", "anthropic", {}, True),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock", {}, True),
        ("claude-haiku-4-5", "anthropic", {"user_text": "Thanks."}, False),
        ("claude-opus-4-7", "anthropic", {}, False),
    ],
)
def test_an_open_loop_with_no_thinking_is_warned_of(model, to, options, warned):
    assert any("thinking" in line for line in native(LOOP, model, to, **options).warnings) == warned
    context = fit([user("Time?"), *exchange("c1", "look", "noon")], model=model, to=to, **options)
    assert any("thinking" in line for line in context.warnings) == warned


@pytest.mark.parametrize("model", ["kimi-k2.5", "deepseek-v4-pro"])
async def test_kimi_and_deepseek_get_their_own_reasoning_or_a_space(api, model):
    assert native(LOOP, model, "openai-chat").payload["messages"][-2]["reasoning_content"] == " "
    first, second = exchange("c1", "look", "noon"), exchange("c2", "look", "one")
    body = {"model": model, "messages": [user("Time?"), first[0] | {"reasoning_content": "Hm."}, first[1], *second]}
    thread = (await api.import_log(json.dumps(body).encode()))["thread_id"]
    target = {"model": model, "format": "openai-chat", "tool_mode": "TOOL_MODE_NATIVE"}
    served = json.loads((await api.PrepareHandoff(thread_id=thread, target=target))["payload"])
    for payload in (
        fit(body, model=model, to="openai-chat").payload,
        native(body, model, "openai-chat").payload,
        served,
    ):
        assert [it["reasoning_content"] for it in payload["messages"] if "tool_calls" in it] == ["Hm.", " "]
    assert "Hm." not in json.dumps(native(body | {"model": "glm-5"}, model, "openai-chat").payload)
    assert "Hm." not in json.dumps(fit(body, model="gpt-5.5", to="openai-chat").payload)


@pytest.mark.parametrize(("model", "to"), [*CLAUDES, ("anthropic/claude-sonnet-4-6", "openai-chat")])
def test_a_property_key_that_claude_refuses_gets_a_stand_in(model, to):
    history = [user("Go"), *exchange("c1", "look", "ok", '{"ids[]":"7"}')]
    made = native(history, model, to, tool_definitions=[tool({"ids[]": {"type": "string"}})])
    sent, (note,) = json.dumps(made.payload), made.not_carried
    stand_in = note.split("'")[-2]
    assert "'ids[]'" in note and "ids[]" not in sent and sent.count(stand_in) == 3  # property, required and call
    assert "ids[]" in json.dumps(native(history, "gpt-5.5", "openai-chat").payload)


@pytest.mark.parametrize(
    ("model", "roles"),
    [
        ("google/gemma-4-31b-it", ["system", "user"]),
        ("functiongemma-270m-it", ["system", "user"]),
        ("gemma-3-4b", ["user"]),
    ],
)
def test_gemma_has_a_system_role_and_tools_from_version_4(model, roles):
    history = [{"role": "system", "content": "Be brief."}, user("Hi")]
    payload = hand_off(history, model=model, to="openai-chat", tool_definitions=[tool()]).payload
    assert ([it["role"] for it in payload["messages"]], "tools" in payload) == (roles, len(roles) == 2)


def test_nova_is_told_that_a_tool_failed():
    made = native([*LOOP[:2], user([RESULT | {"is_error": True}])], "us.amazon.nova-pro-v1:0", "bedrock")
    assert made.payload["messages"][-1]["content"][0]["toolResult"]["status"] == "error"


@pytest.mark.parametrize(
    ("model", "to", "properties", "carried"),
    [
        *((model, to, {}, True) for model, to in CLAUDES),
        ("claude-sonnet-4-6", "anthropic", {"n": {"type": "integer", "minimum": 1}}, False),
        ("claude-3-5-haiku", "anthropic", {}, False),
        ("us.amazon.nova-pro-v1:0", "bedrock", {}, False),
    ],
)
def test_strict_is_carried_for_the_models_that_take_it(model, to, properties, carried):
    made = native([user("Hi")], model, to, tool_definitions=[tool(properties, strict=True)])
    assert ('"strict": true' in json.dumps(made.payload), not made.not_carried) == (carried, carried)


def strict_for_claude(*schemas):
    """Which of the tools stay strict. Each that does not is named."""
    tools = [tool(name=f"tool{n}", strict=True) for n in range(len(schemas))]
    tools = [it | {"input_schema": it["input_schema"] | schema} for it, schema in zip(tools, schemas, strict=True)]
    made = native([user("Hi")], *CLAUDES[0], tool_definitions=tools)
    kept = [bool(it.get("strict")) for it in made.payload["tools"]]
    assert sum("strict mode" in line for line in made.not_carried) == kept.count(False)
    return kept


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        ({"type": "string", "format": "date", "pattern": r"^\d{4}"}, True),
        ({"type": "array", "items": {"$ref": "#/$defs/leaf"}, "minItems": 1}, True),
        ({"anyOf": [{"type": "string"}, {"type": "null"}], "description": "A name."}, True),
        ({"type": "string", "maxLength": 5}, False),
        ({"type": "string", "format": "binary"}, False),
        ({"type": "string", "pattern": "^(?!x)"}, False),
        ({"type": "array", "items": {"type": "string"}, "minItems": 2}, False),
        ({"type": "object", "properties": {}}, False),
        ({"oneOf": [{"type": "string"}, {"type": "null"}]}, False),
        ({"type": "string", "anyOf": [{"const": "a"}, {"const": "b"}]}, False),
        ({"enum": [["a"], ["b"]]}, False),
        ({"allOf": [{"$ref": "#/$defs/leaf"}, {"type": "string"}]}, False),
        ({"$ref": "#"}, False),
        ({"type": "array", "items": {"$ref": "#/$defs/value"}}, False),
    ],
)
def test_claude_is_asked_to_enforce_only_what_it_can_compile(schema, kept):
    definitions = {"leaf": {"type": "string"}, "value": schema}
    assert strict_for_claude({"properties": {"a": {"$ref": "#/$defs/value"}}, "$defs": definitions}) == [kept]


def test_claudes_limits_on_strict_tools_are_for_the_whole_request():
    optional = {"properties": {name: {"type": "string"} for name in "abcdef"}}
    unions = {"properties": {name: {"type": ["string", "null"]} for name in "abcdefgh"}, "required": list("abcdefgh")}
    assert strict_for_claude(*[{}] * 21) == [True] * 20 + [False]
    assert strict_for_claude(*[optional] * 5, {}) == [True] * 4 + [False, True]
    assert strict_for_claude(*[unions] * 3, {}) == [True, True, False, True]
