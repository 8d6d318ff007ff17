"""From a caller's description of a target to the token counter, renderer and tools that serve it."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

from handoff_service.core.budget.counter import Accounting, TokenCounter
from handoff_service.core.budget.profile import TEMPLATES, ModelOverride
from handoff_service.core.errors import invalid
from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.core.read.tools import READ_TOOLS
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.thread.items import Item
from handoff_service.formats.importers import LogInfo, read_tools
from handoff_service.formats.wire import FORMATS, has_tools, issued_by, media_support, renderer, rules_for, wire_format
from handoff_service.models.catalog import resolve_model
from handoff_service.models.media import measured
from handoff_service.models.tokens import count_tokens, exact_counter

FORMAT_NAMES = FORMATS


class ToolMode(StrEnum):
    """How a handoff shows past tool calls: as labelled text, or as the format's own pairs of call and result."""

    TEXT = "text"
    NATIVE = "native"


@dataclass(frozen=True, slots=True)
class Target:
    """The model that is to receive a view, as the caller describes it. The proto documents each field."""

    model: str = ""
    format: str = ""
    provider_thread_id: str = ""
    options: dict[str, str] = field(default_factory=dict)
    context_window: int = 0
    max_output_tokens: int = 0
    template: str = ""
    tool_mode: ToolMode = ToolMode.TEXT
    tool_definitions_json: str = ""
    include_read_tools: bool = False
    read_tool_name: str = ""
    cache_marks: bool = False
    omit_attachments: bool = False
    redact: bool = False


def resolve_target(
    target: Target,
    overrides: Mapping[str, ModelOverride],
    accounting: Accounting = Accounting.MEASURED,
    tools: tuple[ToolDefinition, ...] = (),
) -> ResolvedTarget:
    """`tools` are definitions that the caller has read already, beside any in the target."""
    if not target.model.strip():
        raise invalid("name the target's model")
    if target.template and target.template not in TEMPLATES:
        raise invalid(f"unknown template {target.template!r}: use one of {', '.join(TEMPLATES)}")
    profile = resolve_model(target.model, overrides)
    profile = replace(profile, template=target.template) if target.template else profile
    render = renderer(target.format, profile, target.cache_marks)

    skipped: Counter[str] = Counter()
    if target.tool_definitions_json:
        tools += read_tools(parse_json(target.tool_definitions_json, "tool_definitions_json"), skipped)
    if target.include_read_tools:
        tools += tuple(tool for tool in READ_TOOLS if tool.name not in {given.name for given in tools})
    not_carried = unconverted(skipped)
    takes_tools = has_tools(target.format, profile)
    if not takes_tools and (tools or target.tool_mode is ToolMode.NATIVE):
        not_carried += ("tool definitions and native calls: this target has no tools, so tool activity is text",)
        tools = ()

    names = [tool.name for tool in tools]
    read_tool = target.read_tool_name or next((name for name in names if name.endswith(READ_TOOL)), "")
    exact = exact_counter(profile.tokenizer) if profile.tokenizer else None
    return ResolvedTarget(
        format=target.format,
        counter=TokenCounter(profile, count_tokens, exact, accounting),
        render=render,
        tool_key=wire_format(target.format).tool_key,
        has_roles=rules_for(target.format, profile).has_roles,
        issued=partial(issued_by, rules_for(target.format, profile)),
        native_tools=takes_tools and target.tool_mode is ToolMode.NATIVE,
        tools=tools,
        read_tool=read_tool,
        search_tool=next((name for name in names if name.endswith(SEARCH_TOOL)), ""),
        not_carried=not_carried,
        wants_reasoning=bool(rules_for(target.format, profile).unsigned_reply),
        media=replace(media_support(target.format, profile), replay=not target.omit_attachments),
    )


def with_sizes(turn: Item) -> Item:
    """The new turn with its attachments measured, so that they can be counted."""
    return replace(turn, attachments=tuple(map(measured, turn.attachments)))


def unconverted(skipped: Counter[str]) -> tuple[str, ...]:
    return tuple(f"tool definition with no portable schema: {name}" for name in skipped)


def log_warnings(info: LogInfo) -> list[str]:
    return [*info.warnings, *(f"not understood, so left out: {n} x {name}" for name, n in info.skipped.items())]


def parse_json(text: str, what: str) -> object:
    try:
        return json.loads(text)
    except RecursionError:
        raise invalid(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise invalid(f"{what} is not valid JSON: {error}") from None
