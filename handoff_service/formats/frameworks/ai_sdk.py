"""Reads the AI SDK's model messages, the prompts that it gives a provider, and its UI messages, in versions 4 to 7."""

from handoff_service.core.thread.items import Kind
from handoff_service.formats.frameworks.parts import Parts, file_block
from handoff_service.formats.parsing.values import Malformed, Record, first, label, mapping, section, sequence, text
from handoff_service.formats.wire.common.messages import ROLES, Messages, Reader

FRAMEWORK = "ai-sdk"

_OWN_PARTS = frozenset({"redacted-reasoning", "reasoning-file", "custom"})
_APPROVALS = frozenset({"tool-approval-request", "tool-approval-response"})
_DENIED = "The user did not allow this call."


def _message(messages: Messages, message: Record) -> bool:
    kind, parts = ROLES.get(label(message.get("role"))), first(message, "parts", "content")
    if kind is None:
        return False
    is_ui = "parts" in message
    if isinstance(parts, list) and any(map(_is_typed if is_ui else _is_own, parts)):
        parts = list(parts)
    elif "toolInvocations" in message or "experimental_attachments" in message:
        parts = [{"type": "tool-invocation", "toolInvocation": it} for it in sequence(message.get("toolInvocations"))]
        parts.append(text(message.get("content")))
    else:
        return False
    parts += [{**mapping(it), "type": "file"} for it in sequence(message.get("experimental_attachments"))]
    Parts(messages, FRAMEWORK, Kind.USER_MESSAGE if kind is Kind.TOOL_CALL else kind).read(parts, _part)
    return True


def _is_typed(part: object) -> bool:
    """A UI message's parts have a type, and Gemini's have none."""
    return isinstance(part, dict) and "type" in part


def _is_own(part: object) -> bool:
    """Whether no provider has a content block of this shape."""
    if not isinstance(part, dict):
        return False
    kind = label(part.get("type"))
    if kind == "image":
        return "image" in part
    if kind == "file":
        return "mediaType" in part or "mimeType" in part
    return kind.startswith("tool-") or kind in _OWN_PARTS or (kind == "reasoning" and "text" in part)


def _part(parts: Parts, part: Record) -> None:
    kind = text(part.get("type"))
    if kind == "step-start":
        parts.flush()
        parts.out.end_reply()
    elif kind in ("reasoning", "redacted-reasoning"):
        _reasoning(parts, part)
    elif kind in ("image", "file", "reasoning-file"):
        parts.add(_file(part))
    elif "state" in part and (kind == "dynamic-tool" or kind.startswith("tool-")):
        _invocation(parts, part, part.get("toolName") or kind.removeprefix("tool-"))
    elif kind == "tool-invocation":
        invocation = mapping(part.get("toolInvocation"))
        _invocation(parts, invocation, invocation.get("toolName"))
    elif kind == "tool-call":
        _call(parts, part, part.get("toolName"))
    elif kind == "tool-result":
        content, failed = _output(part)
        parts.result(part.get("toolCallId"), content, part.get("toolName"), failed)
    elif kind not in _APPROVALS:  # what came of an approval is in the call's result
        parts.add(part)


def _provider_data(part: Record, provider: str) -> Record:
    return section(section(first(part, "providerOptions", "providerMetadata", "callProviderMetadata")).get(provider))


def _reasoning(parts: Parts, part: Record) -> None:
    readable = first(part, "text", "reasoning")
    anthropic, openai = _provider_data(part, "anthropic"), _provider_data(part, "openai")
    signature, redacted = (anthropic or part).get("signature"), anthropic.get("redactedData") or part.get("data")
    if signature or redacted:
        parts.anthropic_reasoning(readable, signature, redacted)
    elif openai.get("itemId"):
        parts.openai_reasoning(readable, openai["itemId"], openai.get("reasoningEncryptedContent"))
    else:
        parts.reasoning(readable)


def _call(parts: Parts, part: Record, name: object) -> None:
    signature = _provider_data(part, "google").get("thoughtSignature")
    parts.call(name, first(part, "input", "args", "rawInput"), part.get("toolCallId"), signature)


def _invocation(parts: Parts, part: Record, name: object) -> None:
    """A UI part, which holds a call and its result together."""
    _call(parts, part, name)
    state, call_id, approval = part.get("state"), part.get("toolCallId"), section(part.get("approval"))
    if state in ("output-available", "result"):
        output = first(part, "output", "result")
        is_mcp_result = isinstance(output, dict) and output.keys() - {"isError"} == {"content"}
        parts.result(call_id, output["content"] if is_mcp_result else output, name, is_mcp_result and _failed(output))
    elif state == "output-error":
        parts.result(call_id, part.get("errorText"), name, failed=True)
    elif state == "output-denied" or approval.get("approved") is False:
        parts.result(call_id, approval.get("reason") or _DENIED, name, failed=True)


def _failed(result: Record) -> bool:
    return result.get("isError") is True


def _output(part: Record) -> tuple[object, bool]:
    """What a tool returned, and whether it failed."""
    output = section(part.get("output"))
    kind = label(output.get("type"))
    if kind == "execution-denied":
        return output.get("reason") or _DENIED, True
    if kind == "content":
        return _blocks(output.get("value")), False
    if kind in ("text", "json", "error-text", "error-json"):
        return output.get("value"), kind.startswith("error")
    if blocks := part.get("experimental_content"):
        return _blocks(blocks), _failed(part)
    return first(part, "output", "result"), _failed(part)


def _blocks(content: object) -> list[Record]:
    return [it if it.get("type") in ("text", "custom") else _file(it) for it in map(mapping, sequence(content))]


def _file(part: Record) -> Record:
    source, name = first(part, "image", "data", "url"), first(part, "filename", "name", "fileId")
    if isinstance(source, dict) and source.get("type") == "text":
        return {"type": "text", "text": source.get("text")}
    if isinstance(source, dict) and source.get("type") in ("data", "url"):
        source = source.get(source["type"])
    if isinstance(source, dict):
        source = _bytes(source)
    is_image = label(part.get("type")).startswith("image")
    return file_block(source, first(part, "mediaType", "mimeType", "contentType"), name, is_image=is_image)


def _bytes(source: Record) -> bytes | None:
    """The content of a Buffer or a Uint8Array as `JSON.stringify` writes it. A reference to an upload has none."""
    try:
        if source.get("type") == "Buffer":
            return bytes(sequence(source.get("data")))
        return bytes(source.values()) if "0" in source else None
    except (TypeError, ValueError) as error:
        raise Malformed from error


READER = Reader(message=_message)
