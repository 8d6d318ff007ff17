"""A provider's own compaction of a thread's start, and who may be given it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import blake2b

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.thread.items import ProviderState

_OWN_SERVICES = {
    "openai-responses": ("openai", "https://api.openai.com/v1"),
    "anthropic": ("anthropic", "https://api.anthropic.com"),
}
APIS = tuple(_OWN_SERVICES)


@dataclass(frozen=True, slots=True)
class Identity:
    """Who can use a checkpoint: one model, through one API, at one service."""

    provider: str = ""
    api: str = ""
    model: str = ""
    base_url: str = ""

    def normal(self) -> "Identity":
        """In one spelling, and with the API's own maker and service where none is named."""
        provider, base_url = _OWN_SERVICES.get(self.api, ("", ""))
        given = self.base_url.strip().rstrip("/")
        return replace(self, provider=self.provider.strip().lower() or provider, base_url=given or base_url)

    @property
    def key(self) -> str:
        return fingerprint(self.provider, self.api, self.model, self.base_url)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A provider's own compaction of a thread up to `through_position`, without its opaque content."""

    checkpoint_id: str
    identity: Identity
    producer_model: str
    through_position: int
    tokens: int
    active_tools: tuple[str, ...]
    catalog_hash: str
    create_time: datetime


@dataclass(frozen=True, slots=True)
class CheckpointReplay:
    """What a context sends for a checkpoint, in place of the items up to position `through`. The default is none.

    `steps` open the conversation. `inline_tools` are declared in them, and `listed_tools` with the request's others.
    """

    checkpoint_id: str = ""
    through: int = 0
    tokens: int = 0
    steps: tuple[ProviderState, ...] = ()
    inline_tools: tuple[ToolDefinition, ...] = ()
    listed_tools: tuple[ToolDefinition, ...] = ()
    warnings: tuple[str, ...] = ()


def continuity_break(checkpoint_id: str, cause: str) -> HandoffError:
    message = (
        f"checkpoint {checkpoint_id} cannot be continued ({cause}): store a new one, or set allow_continuity_break"
        " to go on from the thread's own history"
    )
    return HandoffError(Reason.CONTINUITY_BREAK, message, checkpoint_id=checkpoint_id, cause=cause)


def fingerprint(*values: object) -> str:
    """A short hash of plain values and of dataclasses that hold them."""
    return blake2b(ascii(values).encode(), digest_size=8).hexdigest()


def catalog_hash(tools: Iterable[ToolDefinition]) -> str:
    """The same in whatever order the tools are listed."""
    definitions = sorted((tool.name, tool.description, tool.parameters_json) for tool in tools)
    return fingerprint(*definitions) if definitions else ""
