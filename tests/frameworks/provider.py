"""A chat provider on loopback, and a conversation that is far too long for its small model."""

import json
import re
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from handoff_service.models.tokens import count_tokens
from tests.support.request_rules import faults

LIMIT = 16_000
SYSTEM = "You audit warehouses."
FIRST = "Audit every aisle, and change nothing."
QUESTION = "What was the seal number?"
LOOK = {
    "name": "look",
    "description": "List an aisle.",
    "parameters": {"type": "object", "properties": {"aisle": {"type": "integer"}}},
}
TOOLS = [{"type": "function", "function": LOOK}]


def shelves(aisle, rows=110):
    return "\n".join(f"aisle {aisle} shelf {n}: {aisle * 37 + n} crates of part {n * 7919 % 1000}" for n in range(rows))


def conversation(seal="4417", aisles=60):
    """Chat messages of over 100,000 tokens, without the last question. Only one early result holds the `seal`."""
    messages = [{"role": "user", "content": FIRST}]
    for aisle in range(aisles):
        call = {
            "id": f"call_{aisle}",
            "type": "function",
            "function": {"name": "look", "arguments": json.dumps({"aisle": aisle})},
        }
        found = f"\nzircon tag Z{seal}\n" if aisle == 3 else "\n"
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": shelves(aisle, 55) + found + shelves(aisle, 55)},
            {"role": "assistant", "content": f"Aisle {aisle} is in order."},
            {"role": "user", "content": f"Go on to aisle {aisle + 1}."},
        ]
    return messages[:-1]


_count = cache(count_tokens)


def tokens(body):
    return sum(_count(json.dumps(part)) for part in (*body["messages"], *body.get("tools", ())))


def tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools", ())]


class Provider:
    """The model `busy` answers 429, `large` takes anything, and any other refuses more than `LIMIT` tokens.

    Every model but `busy` answers 413 to a body of more than `most_bytes`, if that is set.

    A model that has the read tools searches for the seal, reads the item that it finds, and answers from that.
    """

    def __init__(self, url):
        self.url, self.requests, self.states_limit, self.most_bytes = url, [], True, None

    def sent_to(self, model):
        return [body for body in self.requests if body["model"] == model]

    def respond(self, body):
        """An HTTP status, and the error's text or the reply's message."""
        self.requests.append(body)
        if body["model"] == "busy":
            return 429, "Rate limit reached for requests"
        if self.most_bytes and len(json.dumps(body)) > self.most_bytes:
            return 413, "The body is over the size allowed."
        if body["model"] != "large" and (used := tokens(body)) > LIMIT:
            stated = f"This model's maximum context length is {LIMIT} tokens. However, you requested {used} tokens."
            return 400, stated if self.states_limit else "Your input exceeds the context window of this model."
        if broken := faults("openai-chat", body):
            return 400, f"Invalid request: {broken}"
        last = body["messages"][-1]
        if "thread_read" not in tool_names(body):
            return 200, {"content": "Done."}
        thread = {"thread_id": re.search(r'thread_id=\\"(\w+)', json.dumps(body["messages"]))[1]}
        if last.get("tool_call_id") == "thread_search":
            return 200, _calling("thread_read", **thread, item_id=re.search(r"#\d+", last["content"])[0])
        if last.get("tool_call_id") == "thread_read":
            return 200, {"content": re.search(r"Z\d+", last["content"])[0]}
        return 200, _calling("thread_search", **thread, query="zircon tag")


def _calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"index": 0, "id": name, "type": "function", "function": function}]}


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.provider = Provider(f"http://127.0.0.1:{server.server_port}/v1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.provider
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.path.endswith("/chat/completions"):  # other APIs' requests are only recorded
            provider.requests.append(body)
            return self._send(400, json.dumps({"error": {"message": "recorded", "type": "invalid_request_error"}}))
        status, said = provider.respond(body)
        if status != 200:
            return self._send(status, json.dumps({"error": {"message": said, "type": "invalid_request_error"}}))
        message, finish = {"role": "assistant", **said}, "tool_calls" if "tool_calls" in said else "stop"
        head = {"id": f"chat-{len(provider.requests)}", "created": 1, "model": body["model"]}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return self._send(200, json.dumps(head | {"object": "chat.completion", "choices": [choice]}))
        choices = [{"index": 0, "delta": message}, {"index": 0, "delta": {}, "finish_reason": finish}]
        chunks = [json.dumps(head | {"object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
        return self._send(200, "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]), "text/event-stream")

    def _send(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
