"""A thread and the records around its items. Times are in UTC."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum


class RunStatus(StrEnum):
    """How far a run has got."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    UNDONE = "undone"


@dataclass(frozen=True, slots=True)
class Thread:
    """One conversation as its user sees it. `parent_thread_id` is set on a fork and on a worker."""

    thread_id: str
    title: str = ""
    project: str = ""
    parent_thread_id: str = ""
    fork_position: int | None = None
    worker: bool = False
    last_position: int = 0
    create_time: datetime | None = None
    update_time: datetime | None = None


@dataclass(frozen=True, slots=True)
class ModelSelection:
    """The model that a run used, with its options."""

    model: str = ""
    options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Run:
    """One user request and the work on it. Only an update leaves `status` out."""

    run_id: str
    status: RunStatus | None = None
    selection: ModelSelection | None = None
    provider_thread_id: str = ""
    ordinal: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    """How full a native thread is. `used_tokens` is the last request's input, cache included, plus its output."""

    used_tokens: int = 0
    max_tokens: int | None = None
    auto_compact_threshold: int | None = None


@dataclass(frozen=True, slots=True)
class ProviderThread:
    """The thread's life at one provider.

    `usage` is a snapshot, taken under `usage_native_id` with `selection`. `epoch` counts replacements of the native
    thread: what was given to an earlier epoch has not been seen by this one. `agent` names the program that owns the
    native thread (`claude-code`, `codex`), whose own prompt takes room in it.
    """

    provider_thread_id: str
    native_id: str | None = None
    agent: str = ""
    usage: Usage | None = None
    selection: ModelSelection | None = None
    usage_native_id: str = ""
    epoch: int = 0


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a run."""

    attempt_id: str
    run_id: str = ""
    provider_thread_id: str = ""
    native_id: str | None = None
    root_node_id: str = ""


@dataclass(frozen=True, slots=True)
class ProviderTurn:
    """One model turn. `input_tokens` is the part of `usage.used_tokens` that was the request, cache included."""

    turn_id: str = ""
    provider_thread_id: str = ""
    run_id: str = ""
    attempt_id: str = ""
    node_id: str = ""
    model: str = ""
    usage: Usage | None = None
    input_tokens: int = 0
    report_time: datetime | None = None

    @property
    def selection(self) -> ModelSelection | None:
        return ModelSelection(self.model) if self.model else None
