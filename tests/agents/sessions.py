"""Writes a session where each agent would: a prompt, the reading of a file if one is given, and a reply."""

import json
import os
import re
from base64 import b64encode
from hashlib import sha256
from io import BytesIO
from itertools import count

from PIL import Image

_clock = count(1_800_000_000)


def write_session(agent, home, project, prompt, reply, read=None):
    now = next(_clock)
    text = read.read_text("utf-8") if read else ""
    for path, records in WRITERS[agent](home, str(project), f"s{now}", prompt, reply, read and str(read), text, now):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
        os.utime(path, (now, now))
    return path


def _numbered(text):
    return "\n".join(f"{n:6}→{line}" for n, line in enumerate(text.split("\n"), 1))


def _claude_code(home, cwd, session, prompt, reply, file, text, now):
    reading = [
        ("assistant", [{"type": "tool_use", "id": "t1", "name": "Read", "input": {"file_path": file}}]),
        ("user", [{"type": "tool_result", "tool_use_id": "t1", "content": _numbered(text)}]),
    ]
    turns = [("user", prompt), *(reading if file else []), ("assistant", [{"type": "text", "text": reply}])]
    records = [
        {"type": role, "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "sessionId": session, "cwd": cwd}
        | {"message": {"id": f"m{n}", "role": role, "content": content}}
        for n, (role, content) in enumerate(turns)
    ]
    yield home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd) / f"{session}.jsonl", records


def _codex(home, cwd, session, prompt, reply, file, text, now):
    arguments = json.dumps({"cmd": f"sed -n '1,999p' '{file}'"})
    reading = [
        {"type": "function_call", "name": "exec_command", "call_id": "c1", "arguments": arguments},
        {"type": "function_call_output", "call_id": "c1", "output": text},
    ]
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt}]},
        *(reading if file else []),
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]},
    ]
    records = [{"type": "session_meta", "payload": {"id": session, "cwd": cwd}}]
    records += ({"type": "response_item", "payload": item} for item in items)
    yield home / f".codex/sessions/2027/01/15/rollout-{session}.jsonl", records


def _gemini_cli(home, cwd, session, prompt, reply, file, text, now):
    result = [{"functionResponse": {"id": "c1", "name": "read_file", "response": {"output": text}}}]
    call = {"id": "c1", "name": "read_file", "args": {"file_path": file}, "status": "success", "result": result}
    project = sha256(cwd.encode()).hexdigest()
    records = [
        {"sessionId": session, "projectHash": project},
        {"id": "1", "type": "user", "content": [{"text": prompt}]},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [call] if file else []},
        {"id": "3", "type": "gemini", "content": reply},
    ]
    yield home / f".gemini/tmp/{project}/chats/session-{session}.jsonl", records


def _opencode(home, cwd, session, prompt, reply, file, text, now):
    storage, session = home / ".local/share/opencode/storage", f"ses_{session}"
    state = {"status": "completed", "input": {"filePath": file}, "output": _numbered(text)}
    reading = [{"type": "tool", "tool": "read", "callID": "c1", "state": state}] if file else []
    turns = [("user", [{"type": "text", "text": prompt}]), ("assistant", [*reading, {"type": "text", "text": reply}])]
    for n, (role, parts) in enumerate(turns):
        message = f"msg_{now}{n}"
        yield storage / f"message/{session}/{message}.json", [{"id": message, "role": role}]
        yield from ((storage / f"part/{message}/prt_{m}.json", [part]) for m, part in enumerate(parts))
    info = {"id": session, "directory": cwd, "time": {"updated": now * 1000}}
    yield storage / f"session/global/{session}.json", [info]


def _pi(home, cwd, session, prompt, reply, file, text, now):
    call = {"type": "toolCall", "id": "c1", "name": "read", "arguments": {"path": file}}
    reading = [
        {"role": "assistant", "content": [call]},
        {"role": "toolResult", "toolCallId": "c1", "toolName": "read", "content": [{"type": "text", "text": text}]},
    ]
    messages = [
        {"role": "user", "content": [{"type": "text", "text": prompt}]},
        *(reading if file else []),
        {"role": "assistant", "content": [{"type": "text", "text": reply}]},
    ]
    records = [{"type": "session", "version": 3, "id": session, "cwd": cwd}]
    records += (
        {"type": "message", "id": f"m{n}", "parentId": f"m{n - 1}" if n else None, "message": message}
        for n, message in enumerate(messages)
    )
    yield home / f".pi/agent/sessions/project/{session}.jsonl", records


WRITERS = {"claude-code": _claude_code, "codex": _codex, "gemini-cli": _gemini_cli, "opencode": _opencode, "pi": _pi}


def screenshot():
    """A small PNG, in Base64."""
    Image.new("RGB", (64, 48), "teal").save(file := BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()


def long_history(path, exchanges, lines=40, image=""):
    """Write a message list in which every item's text is its own. The last request has `image`, if one is given."""
    messages = []
    for n in range(exchanges):
        output = "\n".join(
            f"check {n}.{m} passed: {sha256(f'{n} {m}'.encode()).hexdigest()[:24]}" for m in range(lines)
        )
        call = {"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": f"make part{n}"}}
        messages += [
            {"role": "user", "content": f"Build part {n} of the shop, 第{n}部分."},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": f"t{n}", "content": output}]},
            {"role": "assistant", "content": f"Part {n} is built."},
        ]
    if image:
        source = {"type": "base64", "media_type": "image/png", "data": image}
        messages[-4]["content"] = [{"type": "text", "text": "Match this."}, {"type": "image", "source": source}]
    path.write_text(json.dumps(messages))
    return path


def put(path, content):
    """Write an agent's settings."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
