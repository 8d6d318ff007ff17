"""The one error type, and the stable reasons that it carries."""

from enum import StrEnum


class Reason(StrEnum):
    """Why a call failed. Programs match on these, so a value is never renamed."""

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    UNREADABLE_LOG = "UNREADABLE_LOG"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    RATE_LIMITED = "RATE_LIMITED"
    THREAD_NOT_FOUND = "THREAD_NOT_FOUND"
    ITEM_NOT_FOUND = "ITEM_NOT_FOUND"
    RUN_NOT_FOUND = "RUN_NOT_FOUND"
    HANDOFF_NOT_FOUND = "HANDOFF_NOT_FOUND"
    ENTRY_NOT_FOUND = "ENTRY_NOT_FOUND"
    KEY_NOT_FOUND = "KEY_NOT_FOUND"
    THREAD_EXISTS = "THREAD_EXISTS"
    REQUEST_ID_REUSED = "REQUEST_ID_REUSED"
    ITEM_FINAL = "ITEM_FINAL"
    RUN_UNDONE = "RUN_UNDONE"
    NOT_A_FORK = "NOT_A_FORK"
    BUDGET_TOO_SMALL = "BUDGET_TOO_SMALL"
    NATIVE_THREAD_FULL = "NATIVE_THREAD_FULL"
    DELIVERY_UNCERTAIN = "DELIVERY_UNCERTAIN"
    INVALID_TRANSITION = "INVALID_TRANSITION"
    CONTEXT_TOO_LARGE = "CONTEXT_TOO_LARGE"
    OVERFLOW_REPEATED = "OVERFLOW_REPEATED"
    CONTINUITY_BREAK = "CONTINUITY_BREAK"
    NO_SUMMARISER = "NO_SUMMARISER"
    SUMMARISER_FAILED = "SUMMARISER_FAILED"
    BREAKER_OPEN = "BREAKER_OPEN"
    JOB_RUNNING = "JOB_RUNNING"
    CANCELLED = "CANCELLED"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    STORE_UNAVAILABLE = "STORE_UNAVAILABLE"
    STORE_FULL = "STORE_FULL"
    STORE_DAMAGED = "STORE_DAMAGED"
    STORE_READ_ONLY = "STORE_READ_ONLY"
    STORE_TOO_NEW = "STORE_TOO_NEW"
    SERVER_UNAVAILABLE = "SERVER_UNAVAILABLE"
    BAD_CONFIG = "BAD_CONFIG"
    INTERNAL = "INTERNAL"


class HandoffError(Exception):
    """A failure whose message says what to change. `metadata` repeats the message's variable values."""

    def __init__(self, reason: Reason, message: str, /, **metadata: object) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.metadata = {key: str(value) for key, value in metadata.items()}

    def __str__(self) -> str:
        return self.message


def invalid(message: str, /, **metadata: object) -> HandoffError:
    return HandoffError(Reason.INVALID_ARGUMENT, message, **metadata)


def missing_extra(extra: str, purpose: str) -> HandoffError:
    return HandoffError(
        Reason.BAD_CONFIG, f"{purpose} needs the '{extra}' extra: install Handoff with .[{extra}]", extra=extra
    )
