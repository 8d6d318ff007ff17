"""Request bodies with fields that only their own format has, and ways to store them and get them back."""

import json

from handoff_service.formats.importers import read_value
from tests.wire.histories import assistant, call, result, user

CLAUDE, GPT, GEMINI = "claude-sonnet-4-6", "gpt-5.5", "gemini-3.5-flash"
MODELS = {
    "anthropic": CLAUDE,
    "bedrock": "us.anthropic.claude-sonnet-4-6",
    "gemini": GEMINI,
    "openai-chat": GPT,
    "openai-responses": GPT,
}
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


UPLOAD = {"type": "container_upload", "file_id": "file_1"}
SOUND = {"inlineData": {"mimeType": "audio/wav", "data": "UklGRg=="}}
