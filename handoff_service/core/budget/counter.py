"""What things cost on one target, under either way of accounting."""

import json
from collections.abc import Iterable, Mapping
from enum import StrEnum
from math import ceil
from operator import attrgetter
from typing import Any, NamedTuple

from handoff_service.core.budget.attachments import attachment_tokens
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.budget.quoted import QuotedTexts
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import compact_json, json_bytes
from handoff_service.core.thread.items import Attachment
from handoff_service.core.thread.meta import Count, Size

WRAPPER_TOKENS = 5
"""What a chat template adds around a message, a block or a call."""

WRAPPER_BYTES = 48
_TOOL_TOKENS = 12
_LABEL_TOKENS = 32
_WORST_CASE_SLACK = 256
_UNREAD_KEYS = frozenset({"role", "type"})
_ARGUMENT_KEYS = frozenset({"input", "args"})


class Accounting(StrEnum):
    """How tokens are counted: with a tokenizer, or as one for each byte, which no tokenizer exceeds."""

    MEASURED = "measured"
    WORST_CASE = "worst_case"


class Cost(NamedTuple):
    """The size of some text, or the room for it: in the target's tokens, and in bytes of JSON."""

    tokens: int
    bytes: int

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self.tokens + other.tokens, self.bytes + other.bytes)

    def minus(self, other: "Cost") -> "Cost":
        return Cost(self.tokens - other.tokens, self.bytes - other.bytes)

    def share(self, fraction: float) -> "Cost":
        return Cost(int(self.tokens * fraction), int(self.bytes * fraction))

    def within(self, room: "Cost") -> bool:
        return self.tokens <= room.tokens and self.bytes <= room.bytes


class TokenCounter:
    """Counts what texts, tools and attachments cost one target model.

    It remembers the texts that it has counted, so it should not outlive the request. `count` gives o200k tokens. With
    `exact`, the target's own tokenizer, texts are counted by that and the safety factor only scales the stored o200k
    sizes, which steer selection before the result is counted exactly.
    """

    def __init__(
        self,
        profile: ModelProfile,
        count: Count,
        exact: Count | None = None,
        accounting: Accounting = Accounting.MEASURED,
    ) -> None:
        self.profile = profile
        self.accounting = accounting
        self.worst_case = accounting is Accounting.WORST_CASE
        self.factor = 1.0 if exact or self.worst_case else profile.safety_factor
        self._o200k = None if exact or self.worst_case else count
        self._count = exact or count
        self._wide = 0.0 if exact else profile.wide_text_tokens / self.factor
        self._counted: dict[str, int] = {}

    def text(self, text: str) -> int:
        return json_bytes(text) if self.worst_case else ceil(self._tokens(text) * self.factor)

    def expect(self, known: Iterable[tuple[str, int]]) -> None:
        """Save time on a request that will quote these texts in this order. Each comes with its o200k tokens."""
        if self._o200k:
            self._count = QuotedTexts(self._o200k, known).count

    def forget(self) -> None:
        """Let go of the counted texts, for work that goes through more of them than memory should hold."""
        self._counted.clear()

    def cost(self, text: str) -> Cost:
        return Cost(self.text(text), json_bytes(text))

    def estimate(self, tokens: int, size_bytes: int) -> Cost:
        """The cost of a text whose o200k tokens and JSON bytes are known."""
        return Cost(size_bytes if self.worst_case else ceil(tokens * self.profile.safety_factor), size_bytes)

    def attachments(self, attachments: Iterable[Attachment]) -> int:
        return sum(map(self._attachment, attachments))

    def tools(self, tools: Iterable[ToolDefinition]) -> int:
        return sum(_TOOL_TOKENS + self.text(f"{t.name}\n{t.description}\n{t.parameters_json}") for t in tools)

    def native_thread(self, sizes: Iterable[Size], agent_overhead: int) -> int:
        """Our own count of a native thread that holds items of these sizes."""
        if self.worst_case:
            return ceil(sum(size.text_bytes for size in sizes) / 4)
        tokens = list(map(attrgetter("tokens"), sizes))
        return agent_overhead + self.estimate(sum(tokens) + WRAPPER_TOKENS * len(tokens), 0).tokens

    def payload(self, payload: Mapping[str, Any]) -> Cost:
        """A rendered request, wrapping included. Bytes allow for a JSON writer that puts spaces after separators."""
        size = len(json.dumps(payload, ensure_ascii=False).encode())
        return Cost(size + _WORST_CASE_SLACK if self.worst_case else self.payload_tokens(payload), size)

    def payload_tokens(self, payload: Mapping[str, Any]) -> int:
        if self.worst_case:
            return self.payload(payload).tokens
        return ceil(sum(map(self._walk, payload.values())) * self.factor)

    def _attachment(self, attachment: Attachment) -> int:
        text = attachment.plain_text
        as_text = self.text(f"{attachment.name}\n{text}") + _LABEL_TOKENS if text else 0
        if attachment.is_text and attachment.content_hash and not attachment.data:  # a guess, until it is loaded
            as_text = self.estimate(attachment.size // 3, attachment.size).tokens
        if self.worst_case:
            return max(as_text, attachment_tokens(attachment, None))
        return as_text or attachment_tokens(attachment, self.profile.media)

    def _walk(self, value: object) -> int:
        if isinstance(value, str):
            return self._tokens(value)
        if isinstance(value, list):
            return sum(map(self._walk, value))
        if not isinstance(value, dict):
            return 1
        return WRAPPER_TOKENS + sum(
            self._tokens(compact_json(child)) if key in _ARGUMENT_KEYS else self._walk(child)
            for key, child in value.items()
            if key not in _UNREAD_KEYS
        )

    def _tokens(self, text: str) -> int:
        if text not in self._counted:
            continuation_bytes = len(text.encode()) - len(text) if self._wide else 0
            self._counted[text] = self._count(text) + ceil(continuation_bytes * self._wide)
        return self._counted[text]
