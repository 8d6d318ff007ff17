"""A request in no provider's format: what the views produce and the renderers consume."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from handoff_service.core.thread.items import Attachment, ProviderState, Role, ToolCall


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool that the target may call. `parameters_json` is a JSON Schema, which `strict` asks to have enforced."""

    name: str
    description: str = ""
    parameters_json: str = '{"type":"object","properties":{}}'
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Message:
    """Text from one side. Only a user's attachments are sent."""

    role: Role
    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A call and its result. They are one value, so no cut can part them.

    `state` is the call's own signature, and is present only when the target issued it.
    """

    call: ToolCall
    result: str
    is_error: bool = False
    state: ProviderState | None = None


@dataclass(frozen=True, slots=True)
class ToolUses:
    """The calls that the assistant made in one reply, as native pairs."""

    uses: tuple[ToolUse, ...]


Step = Message | ToolUses | ProviderState
"""A `ProviderState` step is replayed as it is, before the steps of its reply, to the target that issued it."""


@dataclass(frozen=True, slots=True)
class Conversation:
    steps: tuple[Step, ...] = ()
    system: str = ""
    tools: tuple[ToolDefinition, ...] = ()


@dataclass(frozen=True, slots=True)
class RenderedRequest:
    """`payload` is the part of a request body that carries the conversation; `not_carried` says what it lacks."""

    payload: dict[str, Any]
    not_carried: tuple[str, ...] = ()


Renderer = Callable[[Conversation], RenderedRequest]
"""Bound to one format and model. It keeps the ending as given: a history alone may end on the assistant."""
