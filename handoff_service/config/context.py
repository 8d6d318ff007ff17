"""The `[context]` table."""

from dataclasses import dataclass

from handoff_service.core.context.bounds import LEAST_TRIGGER_SHARE
from handoff_service.core.context.continuation import Continuation
from handoff_service.core.endpoint import Api, Endpoint
from handoff_service.core.serialise import RecordError


@dataclass(frozen=True, slots=True)
class ContextSettings:
    """The `[context]` table of the config file. `compact` is the OpenAI endpoint that makes checkpoints."""

    trigger_share: float = 0.8
    continuation: Continuation = Continuation.INLINE
    fallback: Continuation = Continuation.FOLLOW_UP
    compact: Endpoint | None = None

    def __post_init__(self) -> None:
        if not LEAST_TRIGGER_SHARE <= self.trigger_share <= 1:
            raise RecordError(f"needs a trigger_share from {LEAST_TRIGGER_SHARE} to 1")
        if self.fallback is Continuation.INLINE:
            raise RecordError("needs a fallback of follow_up or off")
        if self.compact and self.compact.api is not Api.OPENAI:
            raise RecordError("needs a compact endpoint whose api is openai")
