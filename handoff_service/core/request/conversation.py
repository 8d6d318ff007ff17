"""A request in no provider's format: what the views produce and the renderers consume."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from handoff_service.core.thread.items import Attachment, Item, ProviderState, Role, ToolCall


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool that the target may call. `parameters_json` is a JSON Schema, which `strict` asks to have enforced.

    `original_json` is the definition as the caller wrote it, in the wire format `format`. A `builtin` one has no form
    in any other: a provider's own tool, a namespace or a cache mark. A function in a namespace is `nested`, and is
    declared on its own only in other formats.
    """

    name: str
    description: str = ""
    parameters_json: str = '{"type":"object","properties":{}}'
    strict: bool = False
    # Not in the repr, of which stored fingerprints are made.
    format: str = field(default="", repr=False, compare=False)
    original_json: str = field(default="", repr=False, compare=False)
    builtin: bool = field(default=False, repr=False)
    nested: bool = field(default=False, repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """Text from one side, and the attachments to send with it."""

    role: Role
    text: str
    attachments: tuple[Attachment, ...] = ()
    phase: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A call and its result. They are one value, so no cut can part them.

    `state` is the call's own signature, and is present only when the target issued it.
    """

    call: ToolCall
    result: str
    is_error: bool = False
    state: ProviderState | None = None
    attachments: tuple[Attachment, ...] = ()
    namespace: str = ""


@dataclass(frozen=True, slots=True)
class ToolUses:
    """The calls that the assistant made in one reply, as native pairs."""

    uses: tuple[ToolUse, ...]


Step = Message | ToolUses | ProviderState
"""A `ProviderState` step is replayed as it is, before the steps of its reply, to the target that issued it."""


@dataclass(frozen=True, slots=True)
class Recorded:
    """A message, or a reply with its results, whose `items` have originals. `steps` say the same in portable form.

    The original messages are sent if the target takes them, and the steps if not. Either way, the steps say which
    attachments go. With `has_state`, none of the provider state that came with the items is withheld.
    """

    items: tuple[Item, ...]
    steps: tuple[Step, ...]
    has_state: bool = True


@dataclass(frozen=True, slots=True)
class Conversation:
    """A whole request in no provider's format: its steps, its system prompt and its tools.

    With `as_recorded`, tools keep the caller's spelling where that is legal. So does the system prompt, if `prompt`
    holds the items that it was made of.
    """

    steps: tuple[Step | Recorded, ...] = ()
    system: str = ""
    tools: tuple[ToolDefinition, ...] = ()
    as_recorded: bool = False
    prompt: tuple[Item, ...] = ()


@dataclass(frozen=True, slots=True)
class RenderedRequest:
    """A `Conversation` written in one wire format.

    `payload` is the part of a request body that carries the conversation; `not_carried` says what it lacks.
    """

    payload: dict[str, Any]
    not_carried: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


Renderer = Callable[[Conversation], RenderedRequest]
"""Bound to one format and model. It keeps the ending as given: a history alone may end on the assistant."""


def portable(steps: Iterable[Step | Recorded]) -> list[Step]:
    return [each for step in steps for each in (step.steps if isinstance(step, Recorded) else (step,))]
