"""A context gives the model that wrote a thread its own messages back, block for block."""

import base64
import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_service import fit, hand_off
from handoff_service.core.serialise import dump
from handoff_service.core.thread.items import Item
from handoff_service.formats.importers import read_value
from tests.support import needs
from tests.wire.histories import assistant, call, result, user

CLAUDE, GPT, GEMINI = "claude-sonnet-4-6", "gpt-5.5", "gemini-3.5-flash"
MODELS = {
    "anthropic": CLAUDE,
    "bedrock": "us.anthropic.claude-sonnet-4-6",
    "gemini": GEMINI,
    "openai-chat": GPT,
    "openai-responses": GPT,
}
CONVERSATION = ("system", "instructions", "systemInstruction", "messages", "input", "contents", "cache_control")
SCHEMA = {"type": "object", "properties": {}}
MARK = {"cache_control": {"type": "ephemeral"}}
POINT = {"cachePoint": {"type": "default"}}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(id, name="look", kind="tool_use"):
    return {"type": kind, "id": id, "name": name, "input": {"query": id[-1]}}


def found(id):
    page = {"type": "web_search_result", "url": "https://example.com", "title": "T", "encrypted_content": "ZW5j"}
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": [page]}


def answer(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


CITED = text("Calm", citations=[{"type": "web_search_result_location", "encrypted_index": "aWR4", "cited_text": "c"}])
SEARCH = [
    user("News?"),
    assistant(
        [
            *(use(f"srvtoolu_{n}", "web_search", "server_tool_use") for n in (1, 2)),
            found("srvtoolu_1"),
            found("srvtoolu_2"),
            CITED,
            text("."),
        ]
    ),
    user("And?"),
]
ITEMS = [
    user("Go"),
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "eA=="},
    {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "phase": "commentary",
        "content": [{"type": "output_text", "text": "Looking."}],
    },
    {"type": "function_call", "id": "fc_1", "call_id": "c1", "namespace": "crm", "name": "find", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c1", "output": "ok"},
]
NAMESPACE = {
    "type": "namespace",
    "name": "crm",
    "description": "CRM",
    "tools": [{"type": "function", "name": "find", "parameters": {"type": "object", "properties": {}}}],
}
SIGNED = call("c1", "f") | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "U0lH"}
LINK = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}

SAMPLES = {
    "a cache mark": ("anthropic", {"messages": [user([text("Hi", **MARK)])]}),
    "marks on the prompt and the request": (
        "anthropic",
        {"system": [text("One."), text("Two.", **MARK)], "messages": [user("Hi")], **MARK},
    ),
    "server tools and citations": ("anthropic", {"messages": SEARCH}),
    "results out of order, then text": (
        "anthropic",
        {
            "messages": [
                user([text("See"), IMAGE, text("this")]),
                assistant([THINKING, use("a"), text("And"), use("b")]),
                user([answer("b", [text("B"), text("2")]), answer("a", "A", is_error=False), text("Go on", **MARK)]),
            ]
        },
    ),
    "blocks of an unknown kind": (
        "anthropic",
        {
            "messages": [
                user([{"type": "poll", "id": 1}]),
                user("Hi"),
                assistant([text("A"), {"type": "hint", "of": "x"}, text("B")]),
                user("Bye"),
            ]
        },
    ),
    "detail": ("openai-chat", {"messages": [user([LINK])]}),
    "a later system message": (
        "openai-chat",
        {"messages": [user("Hi"), assistant("Hello"), {"role": "system", "content": "Use French."}, user("Bye")]},
    ),
    "two prompts, a greeting and neighbours of one role": (
        "openai-chat",
        {
            "messages": [
                {"role": "developer", "content": "A"},
                {"role": "system", "content": [text("B")]},
                assistant("Hello"),
                user("One") | {"name": "ann"},
                user("Two"),
            ]
        },
    ),
    "Gemini's signature in chat": (
        "openai-chat",
        {"model": GEMINI, "messages": [user("Go"), assistant(None) | {"tool_calls": [SIGNED]}, result("c1", "ok")]},
    ),
    "Claude behind a gateway": (
        "openai-chat",
        {
            "model": CLAUDE,
            "messages": [
                user([text("Go", **MARK)]),
                assistant(None)
                | {"reasoning_content": "Hm.", "thinking_blocks": [THINKING], "tool_calls": [call("c1", "f")]},
                result("c1", "ok"),
            ],
        },
    ),
    "Kimi's own reasoning": (
        "openai-chat",
        {
            "model": "kimi-k2.5",
            "messages": [
                user("Go"),
                assistant("") | {"reasoning_content": "Hm.", "tool_calls": [call("functions.f:0", "f")]},
                result("functions.f:0", "ok"),
            ],
        },
    ),
    "phase, namespace and ids": ("openai-responses", {"instructions": "Help.", "input": ITEMS, "tools": [NAMESPACE]}),
    "cache points": (
        "bedrock",
        {
            "system": [{"text": "Help."}, POINT],
            "toolConfig": {"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": SCHEMA}}}, POINT]},
            "messages": [
                user([{"text": "Hi"}, POINT]),
                assistant([{"text": "Looking."}, {"toolUse": {"toolUseId": "t1", "name": "look", "input": {}}}]),
                user(
                    [
                        {
                            "toolResult": {
                                "toolUseId": "t1",
                                "content": [{"json": {"a": 1}}, {"text": "b"}],
                                "status": "success",
                            }
                        },
                        POINT,
                    ]
                ),
            ],
        },
    ),
    "code that Gemini ran": (
        "gemini",
        {
            "contents": [
                {"role": "user", "parts": [{"text": "Sum?"}]},
                {
                    "role": "model",
                    "parts": [
                        {"executableCode": {"language": "PYTHON", "code": "print(2)"}},
                        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}},
                        {"text": "Two", "thoughtSignature": "c2ln"},
                    ],
                },
                {"role": "user", "parts": [{"text": "Thanks"}]},
            ]
        },
    ),
}
samples = pytest.mark.parametrize(("to", "body"), SAMPLES.values(), ids=SAMPLES)


def conversation(body):
    return {key: body[key] for key in (*CONVERSATION, "tools" if "tools" in body else "toolConfig") if key in body}


def key_of(body):
    return next(key for key in ("messages", "input", "contents") if key in body)


async def imported(api, body):
    return (await api.import_log(json.dumps(body).encode()))["thread_id"]


async def recorded(api, body):
    """One message a call. The first takes the rest of the body, and one that makes no item goes with the next."""
    thread, key, batch = await api.thread(), key_of(body), []
    rest = {name: value for name, value in body.items() if name != "tools"}
    for message in body[key]:
        batch.append(message)
        if list(read_value(batch).events):
            await api.Append(thread_id=thread, messages_json=json.dumps(rest | {key: batch} if rest else batch))
            rest, batch = {}, []
    return thread


async def context(api, thread, model, to, tools=None):
    target = {"model": model, "format": to, "tool_definitions_json": json.dumps(tools) if tools else ""}
    made = await api.PrepareContext(thread_id=thread, target=target)
    return made | {"payload": json.loads(made["payload"])}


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


async def test_a_shortened_result_keeps_its_blocks_fields(api):
    messages = [user("Go"), assistant([use("a")]), user([answer("a", "word " * 2_000, **MARK)])]
    thread = await recorded(api, {"messages": messages})
    made = await api.PrepareContext(
        thread_id=thread, target={"model": CLAUDE, "format": "anthropic"}, max_result_tokens=200
    )
    (block,) = json.loads(made["payload"])["messages"][-1]["content"]
    assert "characters left out" in block["content"] and block["cache_control"] == MARK["cache_control"]


async def test_a_response_goes_back_without_its_nulls(api):
    thread = await recorded(api, {"messages": [user("Hi")]})
    response = {"id": "m", "model": CLAUDE, **assistant([text("Hello", citations=None, x_new=1)])}
    await api.Append(thread_id=thread, response_json=json.dumps(response))
    assert (await context(api, thread, CLAUDE, "anthropic"))["payload"]["messages"][1] == assistant(
        [text("Hello", x_new=1)]
    )


async def test_a_list_whose_cache_mark_has_moved_continues_its_thread(api):
    first = await imported(api, [user([text("Hi", **MARK)])])
    grown = await api.import_log(json.dumps([user("Hi"), assistant("Hello"), user([text("Bye", **MARK)])]).encode())
    assert (grown["thread_id"], grown["added_items"], grown["updated_items"]) == (first, 2, 0)


def test_an_original_holds_no_second_copy_of_the_content():
    words = [f"secret {n} " * 50 for n in range(6)]
    thinking = THINKING | {"thinking": words[0]}
    reply = assistant([thinking, text(words[1]), use("a") | {"input": {"q": words[2]}}])
    messages = [user([text(words[3]), IMAGE, text(words[4])]), reply, user([answer("a", [text(words[5]), IMAGE])])]
    items = [it for it in read_value(messages).events if isinstance(it, Item)]
    kept = json.dumps([dump(it.original) for it in items])
    assert all(it.original.parts for it in items)
    assert [word for word in ("secret", "U0lH", PNG[:20]) if word in kept] == []
    assert items[0].attachments[0].data == base64.b64decode(PNG)


@pytest.mark.parametrize("spelling", [{"separators": (",", ":"), "ensure_ascii": False}, {}])
def test_an_output_that_codex_wrapped_in_json_goes_back_wrapped_unless_it_is_cut_down(spelling):
    def history(output):
        asked = {"id": "c1", "type": "function", "function": {"name": "shell", "arguments": '{"command":"ls"}'}}
        wrapped = json.dumps({"output": output, "metadata": {"exit_code": 0}}, **spelling)
        return [
            user("List them."),
            {"role": "assistant", "content": None, "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": "c1", "content": wrapped},
        ]

    short = history('"é"\nb\n')
    assert fit(short, model=GPT, to="openai-chat").payload["messages"] == short
    cut = fit(history("a file\n" * 20_000), model=GPT, to="openai-chat", context_window=8_000)
    assert re.match(r"a file\n.*characters left out", cut.payload["messages"][-1]["content"], re.DOTALL)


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


PICTURE = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": PNG}
ASKED = {"type": "mcp_approval_request", "id": "r1", "server_label": "crm", "name": "find", "arguments": "{}"}
APPROVED = {"type": "mcp_approval_response", "approval_request_id": "r1", "approve": True}
UPLOAD = {"type": "container_upload", "file_id": "file_1"}
VIDEO = {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://films/a"}, "videoMetadata": {"fps": 1}}
SOUND = {"inlineData": {"mimeType": "audio/wav", "data": "UklGRg=="}}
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
