"""Each framework's messages, in each form that programs hold them, are read as the same conversation."""

import base64
import io
import json
import subprocess
import sys

import pytest
from langchain_core import messages as lc
from langchain_core.load import dumpd
from PIL import Image
from pydantic_ai import messages as pai

from handoff_service import hand_off
from handoff_service.core.thread.items import Kind, Status
from tests.importers.reading import load, value
from tests.support import needs

_file = io.BytesIO()
Image.new("RGB", (8, 6), "teal").save(_file, "PNG")
PNG = _file.getvalue()
BASE64 = base64.b64encode(PNG).decode()
DATA_URL = f"data:image/png;base64,{BASE64}"

OUTLINE = [
    (Kind.SYSTEM_MESSAGE, "Be brief."),
    (Kind.USER_MESSAGE, "Time?"),
    (Kind.REASONING, "Ask both."),
    (Kind.ASSISTANT_MESSAGE, "Looking."),
    (Kind.TOOL_CALL, "clock", Status.COMPLETED, '{"hour":12}'),
    (Kind.TOOL_CALL, "sundial", Status.FAILED, "cloudy"),
    (Kind.ASSISTANT_MESSAGE, "Noon."),
    (Kind.USER_MESSAGE, "And here?"),
]
THINKING = {"type": "thinking", "thinking": "Ask both.", "signature": "sig"}


def text(said):
    return {"type": "text", "text": said}


LANGCHAIN = [
    lc.SystemMessage("Be brief."),
    lc.HumanMessage("Time?"),
    lc.AIMessage(  # as Claude's stream leaves it
        [THINKING | {"index": 0}, text("Looking."), {"type": "tool_use", "id": "c1", "name": "clock", "input": {}}],
        tool_calls=[
            {"name": "clock", "args": {"zone": "UTC"}, "id": "c1"},
            {"name": "sundial", "args": {}, "id": "c2"},
        ],
    ),
    lc.ToolMessage('{"hour":12}', tool_call_id="c1", artifact=object),
    lc.ToolMessage("cloudy", tool_call_id="c2", status="error"),
    lc.AIMessageChunk("Noon."),
    lc.HumanMessage([text("And here?"), {"type": "image", "base64": BASE64, "mime_type": "image/png"}]),
]
PYDANTIC_AI = [
    pai.ModelRequest([pai.UserPromptPart("Time?")], instructions="Be brief."),
    pai.ModelResponse(
        [
            pai.ThinkingPart("Ask both.", signature="sig", provider_name="anthropic"),
            pai.TextPart("Looking."),
            pai.ToolCallPart("clock", {"zone": "UTC"}, "c1"),
            pai.ToolCallPart("sundial", None, "c2"),
        ]
    ),
    pai.ModelRequest(
        [
            pai.ToolReturnPart("clock", {"hour": 12}, "c1"),
            pai.ToolReturnPart("sundial", "cloudy", "c2", outcome="failed"),
        ],
        instructions="Be brief.",
    ),
    pai.ModelResponse([pai.TextPart("Noon.")]),
    pai.ModelRequest(
        [pai.UserPromptPart(["And here?", pai.CachePoint(), pai.BinaryContent(PNG, media_type="image/png")])],
        instructions="Be brief.",
    ),
]
CLOCK, SUNDIAL = {"toolCallId": "c1", "toolName": "clock"}, {"toolCallId": "c2", "toolName": "sundial"}
SIGNED = {"anthropic": {"signature": "sig"}}


def model_messages(image):
    reply = [
        {"type": "reasoning", "text": "Ask both.", "providerOptions": SIGNED},
        text("Looking."),
        {"type": "tool-call", **CLOCK, "input": {"zone": "UTC"}},
        {"type": "tool-call", **SUNDIAL, "input": {}},
    ]
    results = [
        {"type": "tool-result", **CLOCK, "output": {"type": "json", "value": {"hour": 12}}},
        {"type": "tool-result", **SUNDIAL, "output": {"type": "error-text", "value": "cloudy"}},
    ]
    said = ["Be brief.", [text("Time?")], reply, results, "Noon.", [text("And here?"), image]]
    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    return [{"role": role, "content": content} for role, content in zip(roles, said, strict=True)]


UI_REPLY = [
    {"type": "step-start"},
    {"type": "reasoning", "text": "Ask both.", "providerMetadata": SIGNED},
    text("Looking."),
    {
        "type": "tool-clock",
        "toolCallId": "c1",
        "state": "output-available",
        "input": {"zone": "UTC"},
        "output": {"hour": 12},
    },
    {"type": "dynamic-tool", **SUNDIAL, "state": "output-error", "input": {}, "errorText": "cloudy"},
    {"type": "step-start"},
    text("Noon."),
]
UI = [
    {"id": "0", "role": "system", "parts": [text("Be brief.")]},
    {"id": "1", "role": "user", "parts": [text("Time?")]},
    {"id": "2", "role": "assistant", "parts": UI_REPLY},
    {
        "id": "3",
        "role": "user",
        "parts": [text("And here?"), {"type": "file", "mediaType": "image/png", "url": DATA_URL}],
    },
]
_PLAIN = [it.model_copy(update={"artifact": None}) if it.type == "tool" else it for it in LANGCHAIN]
AS_JSON = {
    "langchain model_dump": [it.model_dump() for it in _PLAIN],
    "langchain messages_to_dict": lc.messages_to_dict(_PLAIN),
    "langchain dumpd": dumpd(_PLAIN),
    "pydantic-ai json": json.loads(pai.ModelMessagesTypeAdapter.dump_json(PYDANTIC_AI)),
    "ai-sdk model": model_messages({"type": "image", "image": DATA_URL}),
    "ai-sdk buffer": model_messages({"type": "image", "image": {"type": "Buffer", "data": list(PNG)}}),
    "ai-sdk array": model_messages({"type": "image", "image": {str(n): byte for n, byte in enumerate(PNG)}}),
    "ai-sdk prompt": model_messages({"type": "file", "data": BASE64, "mediaType": "image/png"}),
    "ai-sdk tagged": model_messages({"type": "file", "data": {"type": "data", "data": BASE64}, "mediaType": "image"}),
    "ai-sdk ui": UI,
}
FORMS = {"langchain objects": LANGCHAIN, "pydantic-ai objects": PYDANTIC_AI, **AS_JSON}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_read_whole(form):
    read = value(FORMS[form])
    assert read.outline == OUTLINE
    assert (read.info.format, dict(read.info.skipped)) == (form.split()[0], {})
    assert [(it.call.call_id, it.call.arguments) for it in read.calls] == [("c1", '{"zone":"UTC"}'), ("c2", "{}")]
    assert len({item.reply_id for item in read.items[2:6]}) == 1 and read.items[6].reply_id != read.items[5].reply_id
    assert json.loads(read.items[2].state.data_json) == THINKING

    handoff = hand_off(FORMS[form], model="claude-sonnet-4-5", to="anthropic")
    source = {"type": "base64", "media_type": "image/png", "data": BASE64}
    assert {"type": "image", "source": source} in handoff.payload["messages"][-1]["content"]
    assert not handoff.warnings


@pytest.mark.parametrize("form", AS_JSON)
def test_a_saved_history_is_imported(form, tmp_path):
    path = tmp_path / "history.json"
    path.write_text(json.dumps(AS_JSON[form]))
    read = load(path)
    assert (read.outline, read.info.format) == (OUTLINE, form.split()[0])


def test_an_agents_input_may_mix_objects_pairs_and_dicts():
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "clock", "args": {}, "id": "c1"}]}
    history = [("human", "Time?"), call, lc.ToolMessage("noon", tool_call_id="c1"), {"role": "ai", "content": "Noon."}]
    assert value([*history, {"role": "user", "content": "Sure?"}]).outline == [
        (Kind.USER_MESSAGE, "Time?"),
        (Kind.TOOL_CALL, "clock", Status.COMPLETED, "noon"),
        (Kind.ASSISTANT_MESSAGE, "Noon."),
        (Kind.USER_MESSAGE, "Sure?"),
    ]


def test_langchains_standard_blocks_and_older_messages():
    blocks = [
        {"type": "reasoning", "id": "rs_1", "reasoning": "Search.", "extras": {"encrypted_content": "sealed"}},
        {"type": "server_tool_call", "id": "s1", "name": "web_search", "args": {"query": "time"}},
        {"type": "server_tool_result", "tool_call_id": "s1", "status": "success", "output": "noon"},
        {"type": "tool_call", "id": "c1", "name": "clock", "args": {}},
    ]
    responses = [
        {"type": "reasoning", "id": "rs_2", "summary": [{"type": "summary_text", "text": "Again."}], "index": 0},
        {"type": "function_call", "id": "fc_1", "call_id": "c2", "name": "clock", "arguments": "{}"},
    ]
    read = value(
        [
            lc.ChatMessage(role="user", content=[{"type": "text-plain", "text": "Time?", "mime_type": "text/plain"}]),
            lc.AIMessage(content_blocks=blocks, name="scout"),
            lc.ToolMessage("12", tool_call_id="c1"),
            lc.AIMessage(responses, tool_calls=[{"name": "clock", "args": {}, "id": "c2"}]),
            lc.ToolMessage("13", tool_call_id="c2"),
            lc.AIMessage("", additional_kwargs={"function_call": {"name": "clock", "arguments": "{}"}}),
            lc.FunctionMessage("14", name="clock"),
        ]
    )
    clock = [(Kind.TOOL_CALL, "clock", Status.COMPLETED, hour) for hour in ("12", "13", "14")]
    search = (Kind.TOOL_CALL, "web_search", Status.COMPLETED, "noon")
    said = [(Kind.USER_MESSAGE, "Time?"), (Kind.REASONING, "Search."), search, clock[0], (Kind.REASONING, "Again.")]
    assert read.outline == [*said, *clock[1:]]
    assert [json.loads(item.state.data_json)["id"] for item in read.items if item.state] == ["rs_1", "rs_2"]
    assert read.info.skipped == {"a message's name": 1}


def sdk_result(**fields):
    return [
        {"role": "assistant", "content": [{"type": "tool-call", **CLOCK, "input": {}}]},
        {"role": "tool", "content": [{"type": "tool-result", **CLOCK, **fields}]},
    ]


def pydantic_result(part):
    return [pai.ModelResponse([pai.ToolCallPart("clock", {}, "c1")]), pai.ModelRequest([part])]


@pytest.mark.parametrize(
    "history",
    [
        [
            lc.AIMessage("", tool_calls=[{"name": "clock", "args": {}, "id": "c1"}]),
            lc.ToolMessage(["face", {"type": "image", "base64": BASE64, "mime_type": "image/png"}], tool_call_id="c1"),
        ],
        pydantic_result(pai.ToolReturnPart("clock", ["face", pai.BinaryContent(PNG, media_type="image/png")], "c1")),
        sdk_result(
            output={
                "type": "content",
                "value": [text("face"), {"type": "image-data", "data": BASE64, "mediaType": "image/png"}],
            }
        ),
    ],
)
def test_a_result_keeps_its_image(history):
    (call,) = value(history).items
    assert (call.output, [it.media_type for it in call.attachments]) == ("face", ["image/png"])


@pytest.mark.parametrize(
    ("history", "status", "output"),
    [
        (sdk_result(output={"type": "execution-denied", "reason": "no"}), Status.FAILED, "no"),
        (sdk_result(result=[1, 2], isError=True), Status.FAILED, "[1,2]"),
        (pydantic_result(pai.ToolReturnPart("clock", {"kind": "binary"}, "c1")), Status.COMPLETED, '{"kind":"binary"}'),
        (
            [
                {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "clock", "tool_call_id": "c1"}]},
                {
                    "kind": "request",
                    "parts": [
                        {"part_kind": "retry-prompt", "tool_name": "clock", "tool_call_id": "c1", "content": "no"}
                    ],
                },
            ],
            Status.FAILED,
            "no",
        ),
        (
            [
                {
                    "role": "assistant",
                    "content": "",
                    "toolInvocations": [{**CLOCK, "state": "result", "args": {}, "result": "noon"}],
                }
            ],
            Status.COMPLETED,
            "noon",
        ),
        (
            [{"role": "assistant", "parts": [{"type": "tool-clock", "toolCallId": "c1", "state": "input-available"}]}],
            Status.IN_PROGRESS,
            "",
        ),
    ],
)
def test_how_a_call_ended(history, status, output):
    assert value(history).outline == [(Kind.TOOL_CALL, "clock", status, output)]


def test_a_part_that_is_not_read_is_named_and_costs_no_other():
    parts = [text("Noon."), {"type": "data-weather", "data": {}}, {"type": "tool-call", "toolCallId": 7}]
    read = value([{"role": "assistant", "parts": parts}])
    assert read.outline == [(Kind.ASSISTANT_MESSAGE, "Noon.")]
    assert read.info.skipped == {"block data-weather": 1, "malformed tool-call": 1}


async def test_append_takes_them(api):
    for form in ("langchain dumpd", "pydantic-ai json", "ai-sdk ui"):
        thread_id = await api.thread()
        appended = await api.Append(thread_id=thread_id, messages_json=json.dumps(AS_JSON[form]))
        assert (len(appended["items"]), appended["warnings"]) == (len(OUTLINE), [])


def test_the_package_imports_no_framework():
    code = "import sys, handoff_service.rpc.server; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=needs.ROOT).split()
    assert "handoff_service" in loaded
    assert not [name for name in loaded if name.startswith(("langchain", "litellm", "pydantic_ai"))]
