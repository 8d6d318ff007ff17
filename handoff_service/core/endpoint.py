"""Where a configured model is reached."""

import re
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import urlsplit

from handoff_service.core.serialise import RecordError


class Api(StrEnum):
    """The kind of API that a configured model is called through."""

    OPENAI = "openai"
    ANTHROPIC = "anthropic"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A model that Handoff itself may call, and how to reach it, as the config file gives them.

    Without a `base_url` it is the provider's own service. `api_key_env` names the variable that holds the key.
    `timeout_seconds` bounds a whole call, with its `retries`. `thinking_tokens` are added to the limit on a reply, for
    a model whose reasoning counts against that. At 0, the room is chosen for the model.
    """

    model: str
    api: Api = Api.OPENAI
    base_url: str = ""
    api_key_env: str = ""
    context_window: int = 0
    timeout_seconds: float = 300.0
    retries: int = 2
    thinking_tokens: int = 0

    def __post_init__(self) -> None:
        if not self.model.strip():
            raise RecordError("must name a model")
        if self.base_url and not _is_plain_url(self.base_url):
            raise RecordError("needs a base_url that starts with http:// or https:// and holds no password")
        if not re.fullmatch(r"(?!HANDOFF_)\w*", self.api_key_env):
            raise RecordError("needs in api_key_env the name of a variable (not a HANDOFF_ one), never the key itself")
        if not self.timeout_seconds > 0 or min(self.context_window, self.retries, self.thinking_tokens) < 0:
            raise RecordError("needs a timeout_seconds above 0, and no negative number")


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.password
    except ValueError:
        return False
