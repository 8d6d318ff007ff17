import copy
import json
from collections import Counter
from dataclasses import replace
from types import MappingProxyType

import pytest

from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import Limits
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.thread.items import Attachment, Item, ProviderState
from handoff_service.formats.importers import is_orphan_result, read_tools, with_result
from tests.importers.reading import (
    API_FORMATS,
    ASK,
    SAMPLES,
    answer,
    calling,
    key_order_aside,
    load,
    records,
    user,
    value,
)

SCHEMA = '{"type":"object","properties":{"day":{"type":"string"}}}'
OUTLINE = [
    ("system_message", "Be brief."),
    ("user_message", ASK),
    ("reasoning", "Look first."),
    ("assistant_message", "Checking."),
    ("tool_call", "menu", "completed", "closed"),
    ("assistant_message", "It is closed."),
    ("user_message", "And this?"),
]
PNG = b"\x89PNG\r\n\x1a\n"


def body(name):
    return records(SAMPLES[name])[0]


def messages(name):
    return next(value for key, value in body(name).items() if key in ("messages", "input", "contents"))


@pytest.mark.parametrize("name", API_FORMATS)
def test_every_shape_of_request_gives_the_same_thread(name):
    request = body(name)
    for read in (value(request), load(SAMPLES[name])):
        assert (read.info.format, read.outline, read.info.skipped) == (name, OUTLINE, {})
        assert read.info.tools == (ToolDefinition("menu", "The menu.", SCHEMA),)
        assert read.items[-1].attachments == (Attachment(media_type="image/png", data=PNG),)
        assert read.items[2].reply_id == read.items[3].reply_id == read.items[4].reply_id != read.items[5].reply_id
        assert (read.items[2].state.format, read.calls[0].call.arguments) == (name, '{"day":"Monday"}')
    assert request == body(name)


def test_shapes_may_be_mixed_and_every_message_keeps_its_data():
    read = value([message for name in API_FORMATS[1:] for message in messages(name)])
    assert (read.info.format, read.outline) == ("mixed", OUTLINE[1:] * 4)
    assert [file.data for item in read.items for file in item.attachments] == [PNG] * 4


def test_gemini_sdk_objects():
    types = pytest.importorskip("google.genai.types")
    request = body("gemini")
    config = types.GenerateContentConfig(system_instruction="Be brief.", tools=request["tools"])
    contents = [types.Content.model_validate_json(json.dumps(content)) for content in request["contents"]]
    read = value({"contents": contents, "config": config})
    contents = [[replace(it, original=None) for it in each.items] for each in (read, value(request))]
    assert contents[0] == contents[1]  # the SDK has its own spelling of the prompt and of `inline_data`
    assert key_order_aside(read.items[1:-1]) == key_order_aside(value(request).items[1:-1])
    assert json.loads(read.info.tools[0].parameters_json) == json.loads(SCHEMA)
    assert read.calls[0].state == ProviderState("gemini", '{"thoughtSignature":"c2ln"}')


def test_openai_and_anthropic_sdk_objects():
    chat, anthropic = pytest.importorskip("openai.types.chat"), pytest.importorskip("anthropic.types")
    history = messages("openai-chat")
    history[2] = chat.ChatCompletionMessage(**history[2])
    assert value(history).outline == OUTLINE
    history = messages("anthropic")
    kinds = (anthropic.ThinkingBlock, anthropic.TextBlock, anthropic.ToolUseBlock)
    history[1]["content"] = [kind(**block) for kind, block in zip(kinds, history[1]["content"], strict=True)]
    assert value(history).outline == OUTLINE[1:]


def test_the_quick_path_for_plain_dicts_agrees_with_the_general_one():
    history = [user("a"), calling(("c", "bash", {"cmd": "ls"})), answer("c", "x\ud83d"), messages("openai-chat")[4]] * 2
    assert value(history).items == value([MappingProxyType(message) for message in history]).items
    assert type(value(history).items[1]) is Item


def test_a_reused_id_goes_to_the_latest_call():
    read = value([calling(("c", "a", {})), user("Again"), calling(("c", "b", {})), answer("c", "2")])
    assert [(i.call.name, i.status, i.output) for i in read.calls] == [
        ("a", "interrupted", ""),
        ("b", "completed", "2"),
    ]


@pytest.mark.parametrize("call_id", ["same", ""])
def test_parallel_calls_without_distinct_ids_pair_in_order(call_id):
    read = value([calling((call_id, "a", {}), (call_id, "b", {})), answer(call_id, "1"), answer(call_id, "2")])
    assert [(item.call.name, item.output) for item in read.calls] == [("a", "1"), ("b", "2")]


def test_only_the_final_batch_is_still_in_progress():
    batch = [calling(("1", "a", {}), ("2", "b", {})), {"role": "tool", "tool_call_ids": ["2"], "content": "ok"}]
    assert [item.status for item in value(batch).calls] == ["in_progress", "completed"]
    assert [item.status for item in value([*batch, user("Stop")]).calls] == ["interrupted", "completed"]


def test_a_server_tool_and_its_result_share_a_message():
    found = [{"type": "web_search_result", "url": "https://example.com", "encrypted_content": "ZW5j"}]
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
    ]
    (item,) = value([{"role": "assistant", "content": blocks}]).items
    assert item.output == '{"type":"web_search_result","url":"https://example.com"}'


@pytest.mark.parametrize(
    "result",
    [
        answer("c", '{"output":"no","metadata":{"exit_code":2}}'),
        user([{"type": "tool_result", "tool_use_id": "c", "content": "Exit code 2\nno", "is_error": True}]),
        {"role": "user", "parts": [{"functionResponse": {"id": "c", "name": "bash", "response": {"error": "no"}}}]},
    ],
)
def test_a_result_that_comes_later_completes_its_call_as_if_together(result):
    call = calling(("c", "bash", {"command": "make"}))
    (opened,), (orphan,), (together,) = value([call]).items, value([result]).items, value([call, result]).items
    assert is_orphan_result(orphan) and not is_orphan_result(opened) and not is_orphan_result(together)
    assert with_result(replace(opened, position=7), orphan) == replace(together, position=7)
    assert (opened.status, together.status) == ("in_progress", "failed")


def test_text_is_verbatim_but_for_half_characters():
    said = ["  a\x00 <|endoftext|>\n", " " * 1000, "cut \ud83d"]
    read = value([*map(user, said), calling(("c", "bash", {"command": "echo \ud83d"}))])
    assert read.texts("user_message") == [*said[:2], "cut \ufffd"]
    assert read.calls[0].command == json.loads(read.calls[0].call.arguments)["command"] == "echo \ufffd"


def test_url_safe_base64_and_links():
    parts = [
        {"inlineData": {"mimeType": "image/png", "data": "-_8"}},
        {"fileData": {"fileUri": "https://a.test/b.pdf"}},
    ]
    (item,) = value([{"role": "user", "parts": parts}]).items
    assert item.attachments == (
        Attachment(media_type="image/png", data=b"\xfb\xff"),
        Attachment("b.pdf", "application/pdf", url="https://a.test/b.pdf"),
    )


def test_what_is_not_understood_is_counted_and_the_rest_is_kept():
    read = value([user([{"type": "hologram"}, {"type": "text", "text": 5}, "Hi"]), {"role": "narrator"}, 7])
    assert read.outline == [("user_message", "Hi")]
    assert read.info.skipped == {"block hologram": 1, "malformed text": 1, "role narrator": 1, "malformed message": 1}
    assert len(value([user("Hi"), *({"role": f"r{n}"} for n in range(500))]).info.skipped) == 51


def test_an_empty_history_is_valid():
    assert value([]).events == value({"messages": []}).events == []


@pytest.mark.parametrize("history", [None, "text", 5, {"a": 1}, [1, 2], [{"name": "x"}]])
def test_something_else_is_refused(history):
    with pytest.raises(HandoffError, match="OpenAI chat") as refusal:
        value(history)
    assert refusal.value.reason == "UNREADABLE_LOG"


def test_limits():
    endless = {}
    endless["again"] = endless
    nested = calling(("c", "t", {}))
    nested["tool_calls"][0]["function"]["arguments"] = "[" * 100_000
    for history, limits, name in [
        ([user("é" * 60)], Limits(item_bytes=100), "item_bytes"),
        ([user("a" * 60)] * 2, Limits(log_bytes=100), "log_bytes"),
        ([answer("c", endless)], Limits(), "json_depth"),
        ([nested], Limits(), "json_depth"),
    ]:
        with pytest.raises(HandoffError, match=f"limits.{name}"):
            value(history, limits)


def test_tool_definitions():
    menu, skipped = ToolDefinition("menu", "", SCHEMA), Counter()
    given = [menu, {"name": "menu", "inputSchema": json.loads(SCHEMA)}, {"type": "web_search"}, {"googleSearch": {}}]
    before = copy.deepcopy(given)
    tools = read_tools([*given, {"type": "bash_20250124", "name": "bash"}], skipped)
    assert tools[:2] == (menu, menu)
    builtin = {tool.name: tool.format for tool in tools if tool.builtin}
    assert builtin == {"web_search": "openai-responses", "googleSearch": "gemini", "bash": "anthropic"}
    assert (skipped, given) == ({}, before)
    with pytest.raises(HandoffError, match="tool definition 2 needs a name"):
        read_tools([menu, {"type": "function", "function": {}}])


def test_geminis_schema_dialect_changes_keywords_only():
    kind = {"type": "ARRAY", "nullable": True, "min_items": "1", "items": {"type": "STRING", "enum": ["OBJECT"]}}
    declared = {"name": "t", "parameters": {"type": "OBJECT", "properties": {"nullable": kind}}}
    (tool,) = read_tools({"function_declarations": [declared]})
    converted = {"type": ["array", "null"], "minItems": 1, "items": {"type": "string", "enum": ["OBJECT"]}}
    assert json.loads(tool.parameters_json) == {"type": "object", "properties": {"nullable": converted}}
