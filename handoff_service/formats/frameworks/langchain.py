"""Reads LangChain's messages: the objects, and what `model_dump`, `messages_to_dict` and `dumpd` make of them."""

from collections.abc import Sequence

from handoff_service.core.thread.items import Kind
from handoff_service.formats.frameworks.parts import Parts, file_block
from handoff_service.formats.parsing.values import Record, first, label, mapping, section, sequence
from handoff_service.formats.wire.common.messages import ROLES, Messages, Reader
from handoff_service.formats.wire.openai_responses import read as responses

FRAMEWORK = "langchain"

_KINDS = {**ROLES, "human": Kind.USER_MESSAGE, "ai": Kind.ASSISTANT_MESSAGE}
_TYPES = frozenset({"human", "ai", "system", "tool", "function", "chat"})
_FILES = frozenset({"image", "file", "audio", "video", "text-plain", "media"})
_CALL_BLOCKS = frozenset({"tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call"})
_CALLS = frozenset({"tool_call", "invalid_tool_call", "server_tool_call"})
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"


def with_pairs_as_messages(history: Sequence[object]) -> Sequence[object]:
    """LangChain also takes a message as a `(role, content)` tuple."""
    if tuple not in map(type, history):
        return history
    return [{"role": it[0], "content": it[1]} if isinstance(it, tuple) and _is_pair(it) else it for it in history]


def _is_pair(message: object) -> bool:
    return type(message) is tuple and len(message) == 2 and label(message[0]) in _KINDS


def _fields(record: Record) -> tuple[Kind, Record] | None:
    """Who speaks, and the message's fields. None for a record that is not LangChain's."""
    name, role = label(record.get("type")), label(record.get("role"))
    if name == "constructor":
        path, record = record.get("id"), section(record.get("kwargs"))
        name = label(path[-1]) if isinstance(path, list) and path else ""
    elif name and "data" in record:
        record = section(record["data"])
    elif not name:
        return (_KINDS[role], record) if role in ("human", "ai") or (role in ROLES and _has_own_parts(record)) else None
    name = name.removesuffix("Chunk").removesuffix("Message").lower()
    if name not in _TYPES or ("content" not in record and "tool_calls" not in record):
        return None
    return _KINDS.get(label(record.get("role")) if name == "chat" else name, Kind.USER_MESSAGE), record


def _recognises(record: Record) -> bool:
    """Agents' logs have records of the types `system` and `tool` too, so those alone prove nothing."""
    is_common = label(record.get("type")) in ROLES and "content" in record and "additional_kwargs" not in record
    return not (is_common and len(record) > 3) and _fields(record) is not None


def _has_own_parts(message: Record) -> bool:
    """Whether a message with a provider's role holds LangChain's calls or files, as an agent's input may."""
    parts = message.get("tool_calls") or message.get("content")
    return isinstance(parts, list) and any(
        type(it) is dict and ("args" in it or "base64" in it or "source_type" in it) for it in parts
    )


def _message(messages: Messages, record: Record) -> bool:
    if (found := _fields(record)) is None:
        return False
    kind, message = found
    parts, content = Parts(messages, FRAMEWORK, kind), message.get("content")
    if message.get("name") and kind is not Kind.TOOL_CALL and "role" not in record:
        parts.out.info.skip("a message's name")
    if kind is Kind.ASSISTANT_MESSAGE:
        _reply(parts, message)
    elif kind is Kind.TOOL_CALL:
        if isinstance(content, list):
            content = [{"type": "text", "text": it} if isinstance(it, str) else _as_block(it) for it in content]
        parts.result(message.get("tool_call_id"), content, message.get("name"), message.get("status") == "error")
    else:
        parts.read(content, _part)
    return True


def _reply(parts: Parts, message: Record) -> None:
    """A call is often in the content too, in its provider's shape. The listed one wins, as it does in LangChain."""
    out, extras = parts.out, section(message.get("additional_kwargs"))
    out.info.model = label(first(section(message.get("response_metadata")), "model_name", "model")) or out.info.model
    calls = [*sequence(message.get("tool_calls")), *sequence(message.get("invalid_tool_calls"))]
    calls = calls or [*sequence(extras.get("tool_calls")), *filter(None, [extras.get("function_call")])]
    listed = {label(section(call).get("id")) for call in calls}
    signatures = section(extras.get(_GEMINI_SIGNATURES))

    def read_part(parts: Parts, part: Record) -> None:
        if label(part.get("type")) not in _CALL_BLOCKS or label(first(part, "call_id", "id")) not in listed:
            _part(parts, part)

    def read_call(parts: Parts, call: Record) -> None:
        function, call_id = mapping(call.get("function") or call), label(call.get("id"))
        parts.call(function.get("name"), first(function, "args", "arguments"), call_id, signatures.get(call_id))

    if readable := label(extras.get("reasoning_content")):
        parts.reasoning(readable, "openai-chat", {"reasoning_content": readable})
    parts.read(message.get("content") or label(extras.get("refusal")), read_part)
    parts.read(calls, read_call)


def _part(parts: Parts, part: Record) -> None:
    kind, extras = label(part.get("type")), section(part.get("extras"))
    if kind == "non_standard":
        parts.add(part.get("value"))
    elif kind in _CALLS:
        parts.call(part.get("name"), part.get("args"), part.get("id"))
    elif kind == "server_tool_result":
        parts.result(part.get("tool_call_id"), part.get("output"), None, part.get("status") == "error")
    elif kind == "thinking" and "signature" not in part:
        parts.reasoning(part.get("thinking"))
    elif kind == "reasoning" and "summary" not in part:
        if encrypted := extras.get("encrypted_content"):
            parts.openai_reasoning(part.get("reasoning"), part.get("id"), encrypted)
        elif extras.get("signature") and "claude" in parts.out.info.model:
            parts.anthropic_reasoning(part.get("reasoning"), extras["signature"])
        else:
            parts.reasoning(part.get("reasoning"))
    elif responses.recognises(part) and kind != "compaction":
        parts.flush()
        responses.read_item(parts.out, kind, _without_index(part))
    else:
        parts.add(_as_block(_without_index(part)))


def _without_index(part: Record) -> Record:
    """Streaming leaves an `index` on each block, which its provider would refuse."""
    return {key: value for key, value in part.items() if key != "index"}


def _as_block(part: object) -> object:
    """One of LangChain's standard file blocks as a provider's. Anything else is returned as it is."""
    block = section(part)
    kind = label(block.get("type"))
    if kind not in _FILES or kind in block or "source" in block:
        return part
    if isinstance(block.get("text"), str):
        return {"type": "text", "text": "\n".join(filter(None, [label(block.get("title")), block["text"]]))}
    described = {**section(block.get("metadata")), **section(block.get("extras")), **block}
    name = first(described, "filename", "title", "file_id")
    media_type = first(block, "mime_type", "mimeType")
    return file_block(first(block, "base64", "data", "url", "file_uri"), media_type, name, is_image=kind == "image")


READER = Reader(message=_message, recognises=_recognises)
