"""Reading the providers' SDK objects, without importing any SDK."""

import base64
import json
from collections.abc import Mapping
from datetime import date
from enum import Enum
from typing import Any

from handoff_client._status import invalid
from handoff_client.v1.model_pb2 import ToolCall

_CALL_WRAPPERS = ("function", "custom", "functionCall", "function_call", "toolUse")


def to_json(value: object) -> str:
    text = json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()  # protobuf refuses a lone surrogate, but not its escape


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    raise invalid(f"{type(value).__name__} is not JSON: give plain values or an SDK's final object, not a stream")


def tool_call(call: object) -> ToolCall:
    """From a tool call of OpenAI chat or Responses, Anthropic, Gemini or Bedrock, or the block that holds it."""
    if isinstance(call, ToolCall):
        return call
    fields = json.loads(to_json(call))
    if isinstance(fields, dict):
        fields |= next((fields[key] for key in _CALL_WRAPPERS if isinstance(fields.get(key), dict)), {})
    if not isinstance(fields, dict) or not fields.get("name"):
        raise invalid("this is not a tool call: give one call from the model's response")
    arguments = _first(fields, "arguments", "input", "args") or {}
    return ToolCall(
        name=fields["name"],
        arguments=arguments if isinstance(arguments, str) else to_json(arguments),
        call_id=_first(fields, "call_id", "toolUseId", "id"),
    )


def _first(fields: Mapping[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key)), None)
