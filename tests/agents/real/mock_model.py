"""A model for the agents to talk to, in the three protocols that they speak. It is the sandbox's first process.

It keeps each request in `FOLDER/requests`, and follows `FOLDER/script.json`: it makes the `calls` one after another,
and then gives the `reply`. A request without tools or a handoff, such as one for a title, gets a word.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

PORT = 8099
_numbers = count()


def is_main(body):
    """Whether a request is a step of the conversation."""
    has_tools = body.get("tools") or any(item.get("type") == "additional_tools" for item in body.get("input", ()))
    text = json.dumps(body)
    return bool(has_tools) and "Handoff of thread" in text and "single-line task title" not in text


def messages(body):
    """A request's history as (role, text), in which a tool's result has the role "tool"."""
    found = []
    for message in body.get("messages") or body.get("input") or body.get("contents") or ():
        role = {"model": "assistant"}.get(message.get("role"), message.get("role"))
        if message.get("type", "").endswith("_call_output"):
            role = "tool"
        content = message.get("content") or message.get("parts") or message.get("output") or ""
        for part in [{"text": content}] if isinstance(content, str) else content:
            if "functionResponse" in part:
                found.append(("tool", "\n".join(map(str, part["functionResponse"]["response"].values()))))
            elif part.get("text"):
                found.append((role, part["text"]))
    return found


def _responses(call, text, number):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if call and "input" in call:
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", **call}
    elif call:
        item = {
            "type": "function_call",
            "call_id": f"call_{number}",
            **call,
            "arguments": json.dumps(call["arguments"]),
        }
    response = {"id": f"resp_{number}"}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "item": item | {"id": f"item_{number}"}}
    yield {"type": "response.completed", "response": response}


def _chat(call, text, number):
    delta = {"role": "assistant", "content": text}
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        delta = {"role": "assistant", "tool_calls": [{"index": 0, "id": f"call_{number}", "function": function}]}
        delta["tool_calls"][0]["type"] = "function"
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}
    yield {"id": f"chat_{number}", "object": "chat.completion.chunk", "model": "mock", "choices": [choice]}
    yield "[DONE]"


def _gemini(call, text, number):
    part = {"functionCall": {"name": call["name"], "args": call["arguments"]}} if call else {"text": text}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Handler(BaseHTTPRequestHandler):
    """Answers one request, as server-sent events where the agent asks for a stream."""

    def do_POST(self):
        body, number = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), next(_numbers)
        folder, call, text = self.server.folder, None, "Fine"
        if is_main(body):
            script = json.loads((folder / "script.json").read_text())
            step = len(list((folder / "requests").glob("*.json")))
            call, text = dict(enumerate(script["calls"])).get(step), script["reply"]
            (folder / "request.part").write_text(json.dumps(body))
            (folder / "request.part").rename(folder / f"requests/{step:03}.json")
        protocol = _responses if "input" in body else _chat if "messages" in body else _gemini
        events = [event if isinstance(event, str) else json.dumps(event) for event in protocol(call, text, number)]
        streams = protocol is not _gemini or "stream" in self.path
        data = ("".join(f"data: {event}\n\n" for event in events) if streams else events[0]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # orphans come to the first process
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.folder = Path(sys.argv[1])
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # ends with the tests, however they end, and so ends all else in the sandbox
    os._exit(0)


if __name__ == "__main__":
    main()
