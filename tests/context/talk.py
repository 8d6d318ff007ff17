"""Conversations to put in a window, and calls that check every context against the providers' rules."""

import json

from tests.support.request_rules import faults
from tests.support.service import TARGET, assistant, user

WINDOW = 8_192
TASK = "Audit the ledger, and never touch the archive table."
CLAUDE = {"model": "claude-sonnet-4-5", "format": "anthropic"}
GPT_5 = {"model": "gpt-5", "format": "openai-responses"}


def prose(tokens, seed=0):
    """About this many o200k tokens."""
    return "\n".join(f"row {seed % 1000} {n % 1000} is sound" for n in range(tokens // 8))


def call(number, tokens=200, reply=None, **fields):
    made = {"name": "lookup", "arguments": json.dumps({"page": number}), "call_id": f"call_{number}"}
    item = {"kind": "ITEM_KIND_TOOL_CALL", "call": made, "output": prose(tokens, number)}
    return item | {"reply_id": reply or f"r{number}"} | fields


def long_talk(turns=30, tokens=400):
    """Ends on a tool's result, in the turn of the last question."""
    items = [user(TASK)]
    for n in range(turns):
        items += [assistant(f"Page {n} is next."), user(f"Question {n}?"), call(n, tokens)]
    return items


def asking(thread_id, target=(), **fields):
    return {"thread_id": thread_id, "target": TARGET | {"context_window": WINDOW} | dict(target), **fields}


def opened(response):
    return response | {"payload": json.loads(response["payload"]), "text": response["payload"]}


async def context(api, thread_id, target=(), *, recorded=(), **fields):
    """`recorded` are faults that the thread's own request had, which an untouched context keeps."""
    request = asking(thread_id, target, **fields)
    made = opened(await api.PrepareContext(**request))
    found = faults(request["target"]["format"], made["payload"], request["target"].get("template", ""))
    assert [fault for fault in found if fault not in recorded] == []
    assert made["budget"]["used_tokens"] <= made["budget"]["window"]
    return made


def messages(made):
    payload = made["payload"]
    return payload.get("messages") or payload.get("input") or payload["contents"]


def extends(later, earlier):
    return messages(later)[: len(messages(earlier))] == messages(earlier)


def results(made):
    return [message["content"] for message in messages(made) if message["role"] == "tool"]
