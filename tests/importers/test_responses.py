import json

import pytest

from handoff_service.core.errors import HandoffError
from handoff_service.formats.importers import read_response
from tests.importers.reading import Read, calling, key_order_aside

USE = {"type": "tool_use", "id": "c", "name": "menu", "input": {}}
CACHED = {"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output_tokens": 7}
RESPONSES = {
    "openai-chat": {
        "choices": [{"message": calling(("c", "menu", {})), "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 80}},
    },
    "openai-responses": {
        "output": [{"type": "function_call", "call_id": "c", "name": "menu", "arguments": "{}"}],
        "usage": {"input_tokens": 100, "output_tokens": 7},
    },
    "anthropic": {
        "role": "assistant",
        "content": [USE],
        "usage": {"input_tokens": 999, "iterations": [{"type": "message", **CACHED}, {"type": "compaction"}]},
    },
    "gemini": {
        "candidates": [{"content": {"parts": [{"functionCall": {"name": "menu", "args": {}}}]}}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 4, "thoughtsTokenCount": 3},
    },
    "bedrock": {
        "output": {"message": {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "menu"}}]}},
        "usage": {"inputTokens": 10, "cacheReadInputTokens": 80, "cacheWriteInputTokens": 10, "outputTokens": 7},
    },
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_response_gives_its_items_then_its_usage(name):
    read = Read(read_response(RESPONSES[name]))
    assert (read.info.format, read.outline) == (name, [("tool_call", "menu", "in_progress", "")])
    assert read.usage == [("", 100, 107)]
    assert read.events[-1] == Read(read_response(RESPONSES[name])).turns[0]


@pytest.mark.parametrize(
    ("name", "module", "kind"),
    [
        ("openai-chat", "openai.types.chat", "ChatCompletion"),
        ("openai-responses", "openai.types.responses", "Response"),
        ("anthropic", "anthropic.types.beta", "BetaMessage"),
        ("gemini", "google.genai.types", "GenerateContentResponse"),
    ],
)
def test_sdk_objects_read_as_their_json_does(name, module, kind):
    model = getattr(pytest.importorskip(module), kind)
    response = (model if name == "gemini" else model.construct)(**RESPONSES[name])
    assert key_order_aside(read_response(response).events) == key_order_aside(read_response(RESPONSES[name]).events)


@pytest.mark.parametrize(("arguments", "status"), [('{"day": "Mon', "interrupted"), ("{}", "in_progress")])
def test_a_length_stop_interrupts_a_call_only_if_it_cut_it(arguments, status):
    response = json.loads(json.dumps(RESPONSES["openai-chat"]))
    response["choices"][0]["finish_reason"] = "length"
    response["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    read = Read(read_response(response))
    assert (read.items[0].status, read.items[0].call.arguments) == (status, arguments)
    assert any("cut off mid-JSON" in warning for warning in read.info.warnings) == (status == "interrupted")


def test_anthropic_hides_the_cut_by_parsing_what_it_has():
    read = Read(read_response({**RESPONSES["anthropic"], "stop_reason": "max_tokens"}))
    assert read.items[0].status == "interrupted"


@pytest.mark.parametrize("response", [None, {}, {"choices": []}, {"choices": [{"delta": {}}]}])
def test_something_else_is_refused(response):
    with pytest.raises(HandoffError, match="not a whole response"):
        read_response(response)


def test_an_answer_that_the_output_limit_cut_off_is_interrupted():
    response = {"choices": [{"message": {"content": "First, del"}, "finish_reason": "length"}]}
    assert [(item.text, item.status) for item in Read(read_response(response)).items] == [("First, del", "interrupted")]
