"""Token counts that last from one request of a conversation to the next, which repeats nearly all of its text."""

from collections.abc import Mapping

from handoff_service.core.budget.counter import Accounting, TokenCounter
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.thread.meta import Count
from handoff_service.models.tokens import count_tokens, exact_counter

_ENTRY_BYTES = 150


class RememberedCounts:
    """Makes token counters that look a text up in `earlier` first. `used` collects the counts that they needed."""

    def __init__(self, earlier: Mapping[str, int]) -> None:
        self._earlier = earlier
        self.used: dict[str, int] = {}

    @property
    def weight(self) -> int:
        """About how many bytes `used` takes in memory."""
        return _ENTRY_BYTES * len(self.used) + sum(map(len, self.used))

    def counter(self, profile: ModelProfile, accounting: Accounting = Accounting.MEASURED) -> TokenCounter:
        if profile.tokenizer:
            return TokenCounter(profile, count_tokens, self._remembering(exact_counter(profile.tokenizer)), accounting)
        return TokenCounter(profile, self._remembering(count_tokens), accounting=accounting)

    def _remembering(self, count: Count) -> Count:
        def counted(text: str) -> int:
            tokens = self._earlier.get(text)
            self.used[text] = count(text) if tokens is None else tokens
            return self.used[text]

        return counted
