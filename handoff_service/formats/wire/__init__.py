"""Renders a conversation as a provider's request: one normaliser, a table of rules, and a module for each format."""

from collections.abc import Sequence
from typing import Any

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.request.conversation import Conversation, RenderedRequest, Renderer, ToolDefinition
from handoff_service.core.thread.items import ToolCall
from handoff_service.formats.wire import anthropic, bedrock, gemini, openai_chat, openai_responses, text
from handoff_service.formats.wire.common.normalise import declare, normalise, result_text
from handoff_service.formats.wire.common.rules import FORMATS, check_format, rules_for
from handoff_service.formats.wire.common.turns import FormatWriter, ToolResult

__all__ = ["FORMATS", "has_tools", "render_tools", "renderer", "tool_result"]

_WRITERS: dict[str, FormatWriter] = {
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic,
    "gemini": gemini,
    "bedrock": bedrock,
    "text": text,
}


def renderer(format: str, profile: ModelProfile) -> Renderer:
    rules = rules_for(format, profile)

    def render(conversation: Conversation) -> RenderedRequest:
        request, not_carried = normalise(conversation, rules)
        return RenderedRequest(_WRITERS[format].payload(request), not_carried)

    return render


def has_tools(format: str, profile: ModelProfile) -> bool:
    """Whether the target takes tool definitions and native pairs of call and result."""
    return rules_for(format, profile).has_tools


def render_tools(format: str, profile: ModelProfile, tools: Sequence[ToolDefinition]) -> list[dict[str, Any]]:
    """The request's list of tools: `tools`, or Bedrock's `toolConfig.tools`."""
    declared, _ = declare(tools, rules_for(format, profile))
    return _WRITERS[format].tools(declared) if declared else []


def tool_result(format: str, call: ToolCall, text: str, is_error: bool = False) -> dict[str, Any]:
    """The message that answers a call which the target has just made, under the target's own id and name."""
    check_format(format)
    return _WRITERS[format].answer(ToolResult(call.call_id, call.name, result_text(text, is_error), is_error))
