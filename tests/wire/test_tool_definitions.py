import json

import pytest

from handoff_service import hand_off
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.errors import HandoffError
from handoff_service.core.request.conversation import Conversation, Message, ToolDefinition, ToolUse, ToolUses
from handoff_service.core.thread.items import Role, ToolCall
from handoff_service.formats.wire import render_tools, renderer
from tests.support.request_rules import READERS

PROFILE = ModelProfile("m")
STRING = {"type": "string"}


def sent(schema):
    return render_tools("anthropic", PROFILE, [ToolDefinition("f", "", json.dumps(schema))])[0]["input_schema"]


def an_object(properties, **more):
    return {"type": "object", "properties": properties, **more}


@pytest.mark.parametrize("format", READERS)
def test_calls_and_definitions_agree_on_names(format):
    def render(called):
        batch = ToolUses(tuple(ToolUse(ToolCall(name), "ok") for name in called))
        return renderer(format, PROFILE)(Conversation((Message(Role.USER, "Go."), batch), tools=tools))

    names = ["fs read", "fs/read", "fs_read", "n" * 200 + "1", "n" * 200 + "2"]
    tools = tuple(map(ToolDefinition, names))
    rendered = render(names)
    messages, declared = READERS[format](rendered.payload, [])
    declared = [name for name, _ in declared]
    assert [call[1] for call in messages[1].calls] == declared
    assert (len(set(declared)), declared[2]) == (5, "fs_read")
    assert f"the name of tool 'fs read': the target knows it as {declared[0]!r}" in rendered.not_carried
    assert render_tools(format, PROFILE, tools) == rendered.payload.get("toolConfig", rendered.payload)["tools"]
    assert [call[1] for call in READERS[format](render(declared).payload, [])[0][1].calls] == declared


def test_a_target_without_tools_is_sent_none_and_says_so():
    tools = (ToolDefinition("f"),)
    assert render_tools("text", PROFILE, tools) == render_tools("gemini", PROFILE, ()) == []
    rendered = renderer("openai-chat", ModelProfile("m", template="gemma"))(Conversation(tools=tools))
    assert (rendered.payload, rendered.not_carried) == ({"messages": []}, ("tool definitions: the target takes none",))


def test_a_sound_schema_is_unchanged():
    fields = {"type": STRING, "required": STRING, "$schema": {"default": {"type": "X"}}, "n": {"default": None}}
    schema = an_object(fields, required=["type"], additionalProperties=False)
    assert sent(schema) == schema


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, an_object({})),
        ({"$schema": "draft-04", "required": None}, an_object({})),
        ({"type": "OBJECT", "properties": {"a": {"type": "STRING", "required": True}}}, an_object({"a": STRING})),
        (an_object({"a": {"type": "array"}}), an_object({"a": {"type": "array", "items": {}}})),
        (an_object({"a": {"items": [STRING]}}), an_object({"a": {"prefixItems": [STRING]}})),
        (an_object({"a": {"minimum": 0, "exclusiveMinimum": True}}), an_object({"a": {"exclusiveMinimum": 0}})),
        (STRING, an_object({"input": STRING}, required=["input"])),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": an_object({"a": STRING})}},
            an_object({"a": STRING}) | {"$defs": {"A": an_object({"a": STRING})}},
        ),
        (
            {"oneOf": [an_object({"a": STRING, "b": {}}, required=["a", "b"]), an_object({"a": {}}, required=["a"])]},
            an_object({"a": {"anyOf": [STRING, {}]}, "b": {}}, required=["a"]),
        ),
        (
            {"allOf": [an_object({"a": STRING}, required=["a"]), an_object({"b": STRING})]},
            an_object({"a": STRING, "b": STRING}, required=["a"]),
        ),
    ],
)
def test_a_schema_that_a_provider_would_refuse_is_rewritten(given, expected):
    assert sent(given) == expected


@pytest.mark.parametrize("text", ["{", "[]", '{"a":NaN}', '{"not":' * 500 + "{}" + "}" * 500])
def test_an_unusable_schema_names_its_tool(text):
    with pytest.raises(HandoffError, match="tool 'f'"):
        render_tools("openai-chat", PROFILE, [ToolDefinition("f", "", text)])


@pytest.mark.parametrize("format", READERS)
def test_strict_mode_is_carried_or_reported(format):
    tools = [{"type": "function", "function": {"name": "f", "parameters": an_object({"a": STRING}), "strict": True}}]
    done = hand_off([{"role": "user", "content": "Go."}], model="gpt-4o", to=format, tool_definitions=tools)
    carried = '"strict": true' in json.dumps(done.payload)
    assert carried == format.startswith("openai") and carried != bool(done.not_carried)
