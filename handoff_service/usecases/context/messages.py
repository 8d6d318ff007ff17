"""The request for a context and its response, which several calls share."""

from dataclasses import dataclass
from typing import NamedTuple

from handoff_service.core.context.bounds import ContextBudget
from handoff_service.core.context.checkpoint import fingerprint
from handoff_service.core.errors import invalid
from handoff_service.core.thread.items import Attachment
from handoff_service.core.thread.meta import Range
from handoff_service.core.thread.redact import Redaction
from handoff_service.usecases.common.target import Target


@dataclass(frozen=True, slots=True)
class PrepareContext:
    """The request of `PrepareContext`. The proto documents each field."""

    thread_id: str
    target: Target
    user_text: str = ""
    attachments: tuple[Attachment, ...] = ()
    system: str = ""
    trigger_share: float = 0.0
    reserve: int | None = None
    max_result_tokens: int = 0
    max_reply_tokens: int = 0
    provider: str = ""
    base_url: str = ""
    allow_continuity_break: bool = False
    deferred_tools_json: str = ""


@dataclass(frozen=True, slots=True)
class PreparedContext:
    """The response of `PrepareContext`."""

    thread_id: str
    context_id: str
    payload: str
    layer: int
    compacted: bool
    budget: ContextBudget
    tail_position: int
    omitted: tuple[Range, ...]
    shortened: tuple[int, ...]
    summary_ids: tuple[str, ...]
    checkpoint_id: str
    warnings: tuple[str, ...]
    not_carried: tuple[str, ...]
    redaction: Redaction | None = None


class ContextId(NamedTuple):
    """What a context's id says about it. Reports need nothing more, so preparing a context need not write."""

    model_key: str
    layer: int
    estimate: int
    window: int
    safety_percent: int
    last_position: int

    def context_id(self, thread_id: str) -> str:
        return "-".join([*map(str, self), fingerprint(thread_id, *self)])

    @classmethod
    def read(cls, thread_id: str, context_id: str) -> "ContextId":
        model_key, *numbers = context_id.split("-")[:-1] or [""]
        if len(numbers) == len(cls._fields) - 1 and all(n.isascii() and n.isdigit() for n in numbers):
            issued = cls(model_key, *map(int, numbers))
            if issued.context_id(thread_id) == context_id and issued.safety_percent:
                return issued
        raise invalid("context_id is not from this thread: give the one that PrepareContext returned")
