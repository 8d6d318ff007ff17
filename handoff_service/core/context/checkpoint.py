"""A provider's own compaction of a thread's start, and who may be given it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import blake2b

from handoff_service.core.request.conversation import ToolDefinition

_OWN_SERVICES = {
    "openai-responses": ("openai", "https://api.openai.com/v1"),
    "anthropic": ("anthropic", "https://api.anthropic.com"),
}
APIS = tuple(_OWN_SERVICES)


@dataclass(frozen=True, slots=True)
class Identity:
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
    checkpoint_id: str
    identity: Identity
    producer_model: str
    through_position: int
    tokens: int
    active_tools: tuple[str, ...]
    catalog_hash: str
    create_time: datetime


def fingerprint(*values: object) -> str:
    """Of plain values and of dataclasses that hold them."""
    return blake2b(ascii(values).encode(), digest_size=8).hexdigest()


def catalog_hash(tools: Iterable[ToolDefinition]) -> str:
    """The same in whatever order the tools are listed."""
    definitions = sorted((tool.name, tool.description, tool.parameters_json) for tool in tools)
    return fingerprint(*definitions) if definitions else ""
