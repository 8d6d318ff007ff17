"""Providers' request and response formats: one package each, listed in `table`.

`history`, `response` and `definitions` read any of them. This module writes a conversation as a request in one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from handoff_service.core.budget.media_limits import MediaSupport
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.request.conversation import Conversation, RenderedRequest, Renderer, ToolDefinition
from handoff_service.core.thread.items import Attachment, ProviderState, ToolCall
from handoff_service.formats.parsing.embedded import THOUGHT_TAGS
from handoff_service.formats.wire.common import media
from handoff_service.formats.wire.common.builder import result_text
from handoff_service.formats.wire.common.cache_marks import place_marks
from handoff_service.formats.wire.common.normalise import normalise
from handoff_service.formats.wire.common.rules import TIMED, Rules
from handoff_service.formats.wire.common.tools import declare
from handoff_service.formats.wire.common.turns import ToolResult
from handoff_service.formats.wire.table import WIRE_FORMATS, rules_for, wire_format
from handoff_service.models.names import parse_name

__all__ = [
    "FORMATS",
    "has_tools",
    "issued_by",
    "media_support",
    "render_tools",
    "renderer",
    "rules_for",
    "tool_result",
    "wire_format",
]

FORMATS = tuple(WIRE_FORMATS)


def renderer(format: str, profile: ModelProfile, cache_marks: bool = False) -> Renderer:
    """With `cache_marks`, a model that caches only on request is asked to."""
    rules, writer = rules_for(format, profile), wire_format(format).writer

    def render(conversation: Conversation) -> RenderedRequest:
        request, not_carried, warnings = normalise(conversation, rules)
        payload = request.fields | writer.payload(request)
        if rules.cache_mark:
            not_carried += place_marks(
                payload, rules, add=rules.needs_cache_marks and (cache_marks or request.lost_marks)
            )
        return RenderedRequest(payload, tuple(dict.fromkeys(not_carried)), warnings)

    return render


def issued_by(rules: Rules, state: ProviderState) -> bool:
    """Whether provider state is the target's own, in a form that it can be sent."""
    if state.format in THOUGHT_TAGS:
        is_presumed = state.format == rules.thought_tag
    elif state.format == rules.format or state.format in rules.foreign_state:
        is_presumed = rules.issues_unnamed_state
    else:
        return False
    return parse_name(state.model).base == parse_name(rules.model).base if state.model else is_presumed


def has_tools(format: str, profile: ModelProfile) -> bool:
    """Whether the target takes tool definitions and native pairs of call and result."""
    return rules_for(format, profile).has_tools


def render_tools(format: str, profile: ModelProfile, tools: Sequence[ToolDefinition]) -> list[dict[str, Any]]:
    """The request's list of tools: `tools`, or Bedrock's `toolConfig.tools`."""
    declared, _ = declare(tools, rules_for(format, profile))
    return wire_format(format).writer.tools(declared) if declared else []


def media_support(format: str, profile: ModelProfile, *, in_result: bool = False) -> MediaSupport:
    """The attachments that the target takes: in any message, or within a tool's result."""
    rules = rules_for(format, profile)
    if in_result and not rules.result_media:
        return MediaSupport(lambda _: False)
    if in_result:
        rules = replace(rules, media_types=frozenset(it for it in rules.media_types if not it.startswith(TIMED)))
    if in_result and not rules.result_links:
        rules = replace(rules, image_links=(), pdf_links=())
    return MediaSupport(partial(media.reads, rules=rules), profile.media_limits.within(rules.media_limits))


def tool_result(
    format: str, call: ToolCall, text: str, is_error: bool = False, attachments: Sequence[Attachment] = ()
) -> dict[str, Any]:
    """The message that answers a call which the target has just made, under the target's own id and name."""
    sent = tuple(media.sort_out(attachments, wire_format(format).rules)[0])
    result = ToolResult(call.call_id, call.name, result_text(text, is_error), is_error, media=sent)
    return wire_format(format).writer.answer(result)
