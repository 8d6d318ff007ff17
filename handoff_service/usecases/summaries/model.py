"""The configured models: which one to use, how much it takes, and asking it.

A reply that reaches its limit gets one more try, which asks for half the words. After that the fault is `length` if it
stopped at the limit, and `too_long` if it is over 1.5 times the limit or replies do not shrink when merged. Errors and
logs hold neither the key nor the address, nor a provider's own error text, which can repeat them.
"""

from dataclasses import dataclass
from enum import StrEnum

import anyio

from handoff_service.core.budget.counter import WRAPPER_TOKENS, TokenCounter
from handoff_service.core.budget.profile import ModelProfile, ModelTrait
from handoff_service.core.endpoint import Endpoint
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.models.catalog import resolve_model
from handoff_service.models.tokens import count_tokens, exact_counter
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.summarisers import complete
from handoff_service.summarisers.calls import failure
from handoff_service.usecases.common.service import Service
from handoff_service.usecases.summaries.breaker import counted

_PROMPT_SHARE = 0.7
_TEMPLATE_TOKENS = 6 * WRAPPER_TOKENS
_SMALLEST_WINDOW = 2_000
_REASONING_TOKENS = 25_000
"""The room that OpenAI advises leaving for a model's reasoning. Only the tokens that are used are paid for."""

_LEEWAY = 1.5
"""A reply is counted in o200k tokens, and its limit is in the model's own."""

TOO_LONG = "too_long"


class Summariser(StrEnum):
    """Which of the two configured models writes a summary."""

    CHAT = "chat"
    UTILITY = "utility"


@dataclass(frozen=True, slots=True)
class Model:
    """A configured model that Handoff itself calls, with its profile and context window."""

    endpoint: Endpoint
    profile: ModelProfile
    window: int

    @property
    def prompt_tokens(self) -> int:
        """For the system text and the prompt together."""
        return int(self.window * _PROMPT_SHARE) - _TEMPLATE_TOKENS

    def reply_tokens(self, wanted: int) -> int:
        return min(wanted, self.window - int(self.window * _PROMPT_SHARE), self.profile.max_output_tokens or wanted)

    def counter(self) -> TokenCounter:
        """A new one each time, since a counter keeps the texts that it has counted."""
        tokenizer = self.profile.tokenizer
        return TokenCounter(self.profile, count_tokens, exact_counter(tokenizer) if tokenizer else None)

    def _with_reasoning(self, asked: str, limit: int) -> int:
        """`limit` and the configured room to reason in, or else as much of the usual room as the model has."""
        if self.endpoint.thinking_tokens:
            return limit + self.endpoint.thinking_tokens
        free = self.window - self.counter().text(asked) - _TEMPLATE_TOKENS
        return max(limit, min(limit + _REASONING_TOKENS, free, self.profile.max_output_tokens or free))

    async def ask(
        self, service: Service, row: ThreadRow, system: str, prompt: str, max_tokens: int, *, strict: bool = False
    ) -> str:
        """One whole reply, counted by the thread's breaker. Call it outside any transaction.

        Some servers ignore the limit. With `strict`, a reply far past it is a failure.
        """
        limit = self.reply_tokens(max_tokens)
        roomy = await anyio.to_thread.run_sync(self._with_reasoning, system + prompt, limit)
        first = roomy if self.endpoint.thinking_tokens or ModelTrait.REASONS in self.profile.traits else limit
        async with counted(service, row):
            reply = await complete(self.endpoint, system, prompt, first, roomy)
            if strict and await anyio.to_thread.run_sync(count_tokens, reply) > limit * _LEEWAY:
                problem = f"wrote far past its limit of {limit:,} tokens: check its server, or choose another model"
                raise failure(self.endpoint, TOO_LONG, problem)
            return reply


def has_summariser(service: Service) -> bool:
    return bool(service.settings.summaries.utility or service.settings.summaries.chat)


def choose_model(service: Service, choice: Summariser | None = None) -> Model:
    """Without a `choice`, the utility model if there is one."""
    settings = service.settings.summaries
    choice = choice or (Summariser.UTILITY if settings.utility else Summariser.CHAT)
    endpoint = settings.utility if choice is Summariser.UTILITY else settings.chat
    if endpoint is None:
        raise HandoffError(Reason.NO_SUMMARISER, f"no {choice} model is set: add [summaries.{choice}] to the config")
    profile = resolve_model(endpoint.model, service.settings.models)
    window = endpoint.context_window or profile.context_window or 0
    if window < _SMALLEST_WINDOW:  # a guess would not do: some local servers cut a long prompt in silence
        message = f"set summaries.{choice}.context_window to the window of {endpoint.model}, {_SMALLEST_WINDOW} or more"
        raise HandoffError(Reason.BAD_CONFIG, message)
    return Model(endpoint, profile, window)
