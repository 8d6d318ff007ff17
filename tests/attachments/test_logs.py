"""An agent's log keeps the bytes of a pasted image and of one that a tool returned."""

import json

import pytest

from handoff_service import hand_off
from tests.attachments.test_formats import SEEN, SHOWN, SOURCES, data_url

CLAUDE_CODE = [
    {"type": said["role"], "uuid": str(n + 1), "parentUuid": str(n) if n else None, "sessionId": "s", "message": said}
    for n, said in enumerate(SOURCES["anthropic"])
]
CODEX = [
    {"type": "session_meta", "payload": {"id": "s"}},
    *({"type": "response_item", "payload": {"type": "message", **item}} for item in SOURCES["openai-responses"]),
]
PI_MESSAGES = [
    {
        "role": "user",
        "content": [{"type": "text", "text": "See."}, {"type": "image", "mimeType": "image/png", "data": SHOWN}],
    },
    {"role": "assistant", "content": [{"type": "toolCall", "id": "t1", "name": "look", "arguments": {}}]},
    {"role": "toolResult", "toolCallId": "t1", "content": [{"type": "image", "mimeType": "image/png", "data": SEEN}]},
]
PI = [
    {"type": "session", "version": 3, "id": "s", "cwd": "/"},
    *(
        {"type": "message", "id": str(n + 1), "parentId": str(n) if n else None, "message": said}
        for n, said in enumerate(PI_MESSAGES)
    ),
]
FILES = [{"type": "file", "mime": "image/png", "url": data_url(content)} for content in (SHOWN, SEEN)]
LOOKED = {"status": "completed", "input": {}, "output": "ok", "attachments": FILES[1:]}
OPENCODE = {
    "info": {"id": "ses_1"},
    "messages": [
        {"info": {"id": "m1", "role": "user"}, "parts": [{"type": "text", "text": "See."}, FILES[0]]},
        {
            "info": {"id": "m2", "role": "assistant"},
            "parts": [{"type": "tool", "tool": "look", "callID": "t1", "state": LOOKED}],
        },
    ],
}


def gemini_cli(result):
    call = {"id": "t1", "name": "look", "args": {}, "status": "success", "result": result}
    messages = [
        {"id": "1", "type": "user", "content": SOURCES["gemini"][0]["parts"]},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [call]},
    ]
    return {"sessionId": "s", "projectHash": "p", "messages": messages}


LOGS = {
    "claude-code": CLAUDE_CODE,
    "codex": CODEX,
    "pi": PI,
    "opencode": [OPENCODE],
    "gemini-cli, within the response": [gemini_cli(SOURCES["gemini"][2]["parts"])],
    "gemini-cli, beside the response": [
        gemini_cli(
            [
                {"functionResponse": {"name": "look", "response": {"output": "ok"}}},
                {"inlineData": {"mimeType": "image/png", "data": SEEN}},
            ]
        )
    ],
}


@pytest.mark.parametrize("name", LOGS)
async def test_both_images_reach_the_next_model(name, api, tmp_path):
    (path := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in LOGS[name]))
    imported = await api.import_log(path.read_bytes())
    assert imported["format"] == name.partition(",")[0]
    stored = (await api.prepare(imported["thread_id"]))["text"]
    for text in (stored, json.dumps(hand_off(path, model="gpt-5.5", to="openai-chat").payload)):
        assert SHOWN in text and SEEN in text
