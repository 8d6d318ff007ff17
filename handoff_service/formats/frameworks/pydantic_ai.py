"""Reads pydantic-ai's requests and responses, as objects or as the JSON of `all_messages_json()`."""

from handoff_service.core.thread.items import Kind
from handoff_service.formats.frameworks.parts import Parts, file_block
from handoff_service.formats.parsing.values import Record, first, label, section, text, to_json
from handoff_service.formats.wire.common.messages import Messages, Reader

FRAMEWORK = "pydantic-ai"

_FILES = frozenset({"binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file"})
_TEXTS = frozenset({"text-content", "structured-content"})
_SYSTEM = frozenset({"system-prompt", "instruction", "instruction-delta"})
_FEEDBACK = frozenset({"retry-prompt", "retry-feedback"})
_BOOKKEEPING = frozenset(
    {"instruction-baseline", "tool-availability-delta", "capability-load-delta", "model-settings-delta"}
)


def _recognises(record: Record) -> bool:
    return record.get("kind") in ("request", "response") and "parts" in record


def _message(messages: Messages, message: Record) -> bool:
    if not _recognises(message):
        return False
    out = messages.out
    if message["kind"] == "response":
        out.info.model = label(message.get("model_name")) or out.info.model
        Parts(messages, FRAMEWORK, Kind.ASSISTANT_MESSAGE).read(message["parts"], _response_part)
        return True
    instructions = text(message.get("instructions"))
    if instructions and instructions != messages.instructions:  # every request repeats them
        messages.instructions = instructions
        out.say(Kind.SYSTEM_MESSAGE, instructions)
    Parts(messages, FRAMEWORK, Kind.USER_MESSAGE).read(message["parts"], _request_part)
    return True


def _request_part(parts: Parts, part: Record) -> None:
    kind, content = text(part.get("part_kind")), part.get("content")
    if kind == "tool-return" or (kind in _FEEDBACK and part.get("tool_name")):
        _result(parts, part, failed=kind in _FEEDBACK)
    elif kind in _SYSTEM:
        parts.flush()
        parts.out.say(Kind.SYSTEM_MESSAGE, text(content))
    elif kind in _FEEDBACK:
        parts.add(content if isinstance(content, str) else to_json(content, parts.out.limits))
    elif kind in ("user-prompt", "capability"):
        for element in content if isinstance(content, list | tuple) else (content,):
            if section(element).get("kind") != "cache-point":
                parts.add(_as_block(element) or to_json(element, parts.out.limits))
    else:
        _shared_part(parts, kind, part)


def _response_part(parts: Parts, part: Record) -> None:
    kind, content = text(part.get("part_kind")), part.get("content")
    if kind == "text":
        parts.add(text(content))
    elif kind in ("tool-call", "builtin-tool-call"):
        signature = section(part.get("provider_details")).get("thought_signature")
        parts.call(part.get("tool_name"), part.get("args") or None, part.get("tool_call_id"), signature)
    elif kind == "builtin-tool-return":
        _result(parts, part)
    elif kind == "thinking":
        _thinking(parts, part)
    elif kind == "file":
        parts.add(_as_block(content))
    else:
        _shared_part(parts, kind, part)


def _shared_part(parts: Parts, kind: str, part: Record) -> None:
    if kind == "speech":
        parts.add(text(part.get("transcript")) or _as_block(part.get("audio")) or "")
    elif kind == "compaction" and part.get("content"):
        parts.flush()
        parts.out.say(Kind.SUMMARY, text(part["content"]))
    elif kind not in _BOOKKEEPING:
        parts.out.info.skip(f"part {kind}")


def _thinking(parts: Parts, part: Record) -> None:
    readable, signature, part_id = part.get("content"), part.get("signature"), part.get("id")
    provider = label(part.get("provider_name"))
    if signature and provider == "anthropic":
        parts.anthropic_reasoning(readable, signature, signature if part_id == "redacted_thinking" else None)
    elif signature and provider == "openai":
        parts.openai_reasoning(readable, part_id, signature)
    elif readable and part_id in ("reasoning", "reasoning_content"):  # the field of the chat message that held it
        parts.reasoning(readable, "openai-chat", {part_id: text(readable)})
    else:
        parts.reasoning(readable)


def _result(parts: Parts, part: Record, failed: bool = False) -> None:
    content = part.get("content")
    elements = content if isinstance(content, list | tuple) else (content,)
    if any(_as_block(element) for element in elements if not isinstance(element, str)):
        content = [_as_block(element) or element for element in elements]
    failed = failed or part.get("outcome") not in (None, "success")
    parts.result(part.get("tool_call_id"), content, part.get("tool_name"), failed)


def _as_block(content: object) -> Record | None:
    """The content block for a text or a file, and None for other data."""
    if isinstance(content, str):
        return {"type": "text", "text": content}
    fields = section(content)
    kind = label(fields.get("kind"))
    if kind in _TEXTS and "content" in fields:
        return {"type": "text", "text": fields.get("content")}
    if kind not in _FILES or first(fields, "data", "url", "file_id") is None:
        return None
    media_type = first(fields, "media_type", "_media_type")
    return file_block(first(fields, "data", "url"), media_type, fields.get("file_id"), is_image=kind == "image-url")


READER = Reader(message=_message, recognises=_recognises)
