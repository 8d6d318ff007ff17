"""What a failed call raises. The class gives the kind of failure, and `reason` the exact one."""

from collections.abc import Mapping
from typing import Any


class HandoffError(Exception):
    """A failed call. `reason` is stable, such as "BUDGET_TOO_SMALL". `metadata` repeats the message's values."""

    response: Any = None
    """From `complete`: the provider's response, if it came and storing it failed."""

    def __init__(self, reason: str, message: str, metadata: Mapping[str, str] | None = None) -> None:
        self.reason = reason
        self.message = message
        self.metadata = dict(metadata or {})
        super().__init__(reason, message, self.metadata)

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class InvalidRequestError(HandoffError):
    """The request is wrong as it stands."""


class NotFoundError(HandoffError):
    """Something that the request names does not exist."""


class StateError(HandoffError):
    """The request is sound, and the thread or the server is not in a state to take it."""


class AccessError(HandoffError):
    """The key or token is missing, wrong, or not good for this."""


class LimitError(HandoffError):
    """A limit on size, rate or storage was reached."""


class UnavailableError(HandoffError):
    """The server or its store stayed out of reach through every retry."""


class DeadlineError(HandoffError):
    """No answer came in time. A write may still have been stored."""
