"""The model that receives a view, as the planners see it."""

from collections.abc import Callable
from dataclasses import dataclass

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.media_limits import MediaSupport
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.request.conversation import Renderer, ToolDefinition
from handoff_service.core.thread.items import ProviderState


@dataclass(frozen=True, slots=True)
class ResolvedTarget:
    """A caller's target, looked up: how to count its tokens and write its requests, and the tools that it has.

    `read_tool` and `search_tool` are the names under which it has those tools, or empty. `not_carried` names the
    caller's tool definitions that it cannot take. A target without `has_roles` takes a single text, and `issued` says
    whether some provider state is its own. A payload has its tool definitions under `tool_key`.
    """

    format: str
    counter: TokenCounter
    render: Renderer
    tool_key: str
    has_roles: bool
    issued: Callable[[ProviderState], bool]
    native_tools: bool
    tools: tuple[ToolDefinition, ...]
    read_tool: str
    search_tool: str
    not_carried: tuple[str, ...]
    wants_reasoning: bool  # its own, beside its calls
    media: MediaSupport

    @property
    def profile(self) -> ModelProfile:
        return self.counter.profile
