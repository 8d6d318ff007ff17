"""The providers' rules for a request, written apart from the renderers and sharing no code with them.

Each format is first read into a list of `Message`, and the rules are then checked on that.
"""

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise

PLAIN = r"[a-zA-Z0-9_-]"
IDS = {
    "openai-responses": r"(?s).{1,64}",
    "openai-chat": r"(?s).{1,40}",
    "anthropic": PLAIN + "+",
    "gemini": r"(?s).*",
    "bedrock": r"[a-zA-Z0-9_.:-]{1,64}",
}
NAMES = dict.fromkeys(IDS, PLAIN + "{1,64}") | {"gemini": r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"}


@dataclass
class Message:
    """`role` is system, user, assistant or checkpoint. Results count as the user's."""

    role: str
    texts: list = field(default_factory=list)
    calls: list = field(default_factory=list)  # (id, name, arguments)
    results: list = field(default_factory=list)  # (id, name or None, text)
    media: int = 0
    state: int = 0


def faults(format, payload, template=""):
    """Why a provider would refuse `payload`, each as "kind: detail". Empty when it would not."""
    try:
        json.dumps(payload, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, TypeError) as error:
        return [f"not JSON: {error}"]
    if format == "text":
        return [] if set(payload) == {"text"} and payload["text"].strip() else ["blank: the text"]
    found = []
    messages, tools = READERS[format](payload, found)
    found += _order(format, messages, template)
    found += _content(format, messages, template)
    found += _pairs(format, messages, template)
    found += _definitions(format, tools)
    if template in ("gemma", "strict"):
        if any(message.role == "system" for message in messages):
            found.append("system: this template has no such role")
        if tools or any(message.calls or message.results for message in messages):
            found.append("tools: this template has none")
    return found


def _order(format, messages, template):
    if any(message.role == "system" for message in messages[1:]):
        yield "system: not the first message"
    talk = [message for message in messages if message.role != "system"]
    if not talk or talk[0].role not in ("user", "checkpoint") or talk[0].results:
        yield "opening: the first turn is not the user's"
    if talk and talk[-1].role == "assistant":
        yield "ending: the last turn is the assistant's"
    alternating = template in ("mistral", "gemma", "strict")
    for before, after in pairwise(talk):
        if before.results and after.role == "user":
            if alternating or not format.startswith("openai"):
                yield "after results: user text with no assistant turn between"
        elif before.role == after.role != "checkpoint":
            yield f"alternation: two {after.role} turns"
    if alternating:
        spoken = [message.role for message in talk if not message.calls and not message.results]
        if any(before == after != "checkpoint" for before, after in pairwise(spoken)):
            yield "alternation: broken once tool traffic is ignored"


def _content(format, messages, template):
    for message in messages:
        if message.role not in ("system", "user", "assistant", "checkpoint"):
            yield f"role: {message.role}"
        if not (message.texts or message.calls or message.results or message.media or message.state):
            yield f"blank: a {message.role} message"
        if any(not text.strip() for text in message.texts + [text for _, _, text in message.results]):
            yield f"blank: text in a {message.role} message"
        if (message.media or message.results) and message.role != "user":
            yield "role: media or results outside a user turn"
        if message.calls and message.role != "assistant":
            yield "role: calls outside an assistant turn"
        if message.texts and message.results and format != "anthropic":
            yield "mixed: text and results"
        apart = template in ("mistral", "strict") or (format == "bedrock" and not message.state)
        if message.texts and message.calls and apart:
            yield "mixed: text and calls"


def _pairs(format, messages, template):
    legal_id = r"[a-zA-Z0-9]{9}" if template in ("mistral", "strict") else IDS[format]
    seen = set()
    for before, after in pairwise([Message("user"), *messages, Message("user")]):
        if sorted(call[0] for call in before.calls) != sorted(result[0] for result in after.results):
            yield "pairing: calls and the results after them differ"
        elif format == "gemini" and [call[1] for call in before.calls] != [result[1] for result in after.results]:
            yield "pairing: a response is not named after its call"
        for call_id, name, arguments in before.calls:
            if not re.fullmatch(legal_id, call_id):
                yield f"id: {call_id!r} is illegal"
            if call_id and call_id in seen:
                yield f"id: {call_id!r} is used twice"
            seen.add(call_id)
            if not re.fullmatch(NAMES[format], name):
                yield f"name: {name!r} is illegal"
            if not isinstance(arguments, dict):
                yield f"arguments: those of {name} are not an object"


def _definitions(format, tools):
    if len({name for name, _ in tools}) < len(tools):
        yield "name: declared twice"
    for name, schema in tools:
        if not re.fullmatch(NAMES[format], name):
            yield f"name: {name!r} is illegal"
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"}:
            yield f"schema: that of {name} is not a plain object"


def _decoded(arguments):
    try:
        value = json.loads(arguments)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return value


def _openai_message(raw):
    content = raw.get("content")
    parts = [{"text": content}] if isinstance(content, str) else content or []
    texts = [part["text"] for part in parts if "text" in part]
    return Message(raw["role"].replace("developer", "system"), texts, media=len(parts) - len(texts))


def _text_of(content):
    """Content is a string or a list of blocks, of which any that is not text counts as a word."""
    return content if isinstance(content, str) else "".join(block.get("text", "block") for block in content)


def _add_result(messages, call_id, content):
    if not (messages and messages[-1].results):
        messages.append(Message("user"))
    messages[-1].results.append((call_id, None, _text_of(content)))


def _read_chat(payload, found):
    messages = []
    for raw in payload["messages"]:
        if raw["role"] == "tool":
            _add_result(messages, raw["tool_call_id"], raw["content"])
            continue
        messages.append(_openai_message(raw))
        if raw.get("tool_calls") == []:
            found.append("blank: an empty tool_calls")
        for call in raw.get("tool_calls", ()):
            messages[-1].calls.append((call["id"], call["function"]["name"], _decoded(call["function"]["arguments"])))
    functions = [tool["function"] for tool in payload.get("tools", ())]
    return messages, [(function["name"], function["parameters"]) for function in functions]


def _read_responses(payload, found):
    messages = [Message("system", [payload["instructions"]])] if "instructions" in payload else []
    for item, following in pairwise([*payload["input"], {"role": "user"}]):
        kind = item.get("type", "message")
        if kind == "function_call_output":
            _add_result(messages, item["call_id"], item["output"])
        elif kind == "compaction":
            messages.append(Message("checkpoint", state=1))
        elif kind == "message" and item["role"] != "assistant":
            messages.append(_openai_message(item))
        else:  # the items of one reply
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant"))
            reply = messages[-1]
            if kind == "message":
                reply.texts += _openai_message(item).texts
            elif kind == "function_call":
                reply.calls.append((item["call_id"], item["name"], _decoded(item["arguments"])))
                if "id" in item and not reply.state:
                    found.append("state: a call's item id without its reasoning")
            else:
                reply.state += 1
        if kind == "reasoning" and (following.get("role") == "user" or following.get("type") == "function_call_output"):
            found.append("state: reasoning without its following item")
    return messages, [(tool["name"], tool["parameters"]) for tool in payload.get("tools", ())]


def _read_anthropic(payload, found):
    messages = [Message("system", [_text_of(payload["system"])])] if "system" in payload else []
    for raw in payload["messages"]:
        if raw["role"] == "system":
            found.append("system: belongs at the top level")
        message = Message(raw["role"])
        content = raw["content"]
        for index, block in enumerate([{"type": "text", "text": content}] if isinstance(content, str) else content):
            if block["type"] == "text":
                message.texts.append(block["text"])
            elif block["type"] == "tool_use":
                message.calls.append((block["id"], block["name"], block["input"]))
            elif block["type"] == "tool_result":
                if index > len(message.results):
                    found.append("pairing: results do not open their message")
                message.results.append((block["tool_use_id"], None, _text_of(block["content"])))
            elif block["type"] in ("image", "document"):
                message.media += 1
            else:
                if index and not message.state:
                    found.append("state: thinking does not open its message")
                message.state += 1
        messages.append(message)
    own = [tool for tool in payload.get("tools", ()) if tool.get("type", "custom") == "custom"]
    return messages, [(tool["name"], tool["input_schema"]) for tool in own]


def _read_gemini(payload, found):
    messages = []
    if "systemInstruction" in payload:
        messages.append(Message("system", [part["text"] for part in payload["systemInstruction"]["parts"]]))
    for raw in payload["contents"]:
        message = Message({"user": "user", "model": "assistant"}.get(raw["role"], f"{raw['role']} in contents"))
        for part in raw["parts"]:
            if "text" in part:
                message.texts.append(part["text"])
            elif call := part.get("functionCall"):
                if not message.calls and not part.get("thoughtSignature"):
                    found.append("state: the first call has no signature")
                message.calls.append((call.get("id", ""), call["name"], call["args"]))
            elif result := part.get("functionResponse"):
                if not isinstance(result["response"], dict):
                    found.append("pairing: a response is not an object")
                message.results.append((result.get("id", ""), result["name"], str(result["response"])))
            elif part.keys() & {"inlineData", "fileData", "inline_data", "file_data"}:
                message.media += 1
            else:
                found.append("blank: a part")
        messages.append(message)
    declared = [each for tool in payload.get("tools", ()) for each in tool["functionDeclarations"]]
    return messages, [(each["name"], _gemini_schema(each)) for each in declared]


def _gemini_schema(declaration):
    """A JSON Schema, or Gemini's own, which spells types in capitals and may be left out."""
    own = declaration.get("parameters", {"type": "OBJECT"})
    return declaration.get("parametersJsonSchema", own | {"type": own["type"].lower()})


def _read_bedrock(payload, found):
    messages = [Message("system", [_text_of(payload["system"])])] if "system" in payload else []
    for raw in payload["messages"]:
        if raw["role"] == "system":
            found.append("system: belongs at the top level")
        message = Message(raw["role"])
        for block in raw["content"]:
            if "text" in block:
                message.texts.append(block["text"])
            elif call := block.get("toolUse"):
                message.calls.append((call["toolUseId"], call["name"], call["input"]))
            elif result := block.get("toolResult"):
                message.results.append((result["toolUseId"], None, _text_of(result["content"])))
            elif "reasoningContent" in block:
                message.state += 1
            else:
                message.media += 1
        if not message.texts and any("document" in block for block in raw["content"]):
            found.append("blank: a document with no text beside it")
        messages.append(message)
    specs = [tool["toolSpec"] for tool in payload.get("toolConfig", {}).get("tools", ())]
    if not specs and any(message.calls for message in messages):
        found.append("tools: tool blocks with no toolConfig")
    return messages, [(spec["name"], spec["inputSchema"]["json"]) for spec in specs]


READERS = {
    "openai-responses": _read_responses,
    "openai-chat": _read_chat,
    "anthropic": _read_anthropic,
    "gemini": _read_gemini,
    "bedrock": _read_bedrock,
}
