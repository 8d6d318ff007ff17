"""How full a provider's native thread is, from what the provider reported."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from handoff_service.core.thread.model import Attempt, ModelSelection, ProviderThread, ProviderTurn, Run, Usage

_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class UsageReport:
    """A usage report, and the model selection that it was made under."""

    usage: Usage
    selection: ModelSelection | None
    report_time: datetime | None = None


def native_usage(
    provider: ProviderThread, turns: Iterable[ProviderTurn], attempts: Mapping[str, Attempt], runs: Mapping[str, Run]
) -> UsageReport | None:
    """The newest report of the current native thread's root agent, else the snapshot taken under that thread."""
    if not provider.native_id:
        return None
    readings = [
        UsageReport(turn.usage, runs[attempt.run_id].selection or turn.selection, turn.report_time)
        for turn in turns
        if turn.usage is not None
        and (attempt := attempts.get(turn.attempt_id)) is not None
        and attempt.run_id in runs
        and turn.provider_thread_id == attempt.provider_thread_id == provider.provider_thread_id
        and attempt.native_id == provider.native_id
        and attempt.root_node_id == turn.node_id
    ]
    if not readings and provider.usage is not None and provider.usage_native_id == provider.native_id:
        readings = [UsageReport(provider.usage, provider.selection)]
    if not readings:
        return None
    newest = max(readings, key=lambda reading: reading.report_time or _NEVER)  # max keeps the first of equals
    return replace(newest, usage=replace(newest.usage, max_tokens=newest.usage.max_tokens or None))


def carry_over(
    previous: Usage | None,
    *,
    same_native_thread: bool,
    same_selection: bool,
    reuse_telemetry: bool,
    known_window: int | None,
) -> Usage | None:
    """The part of an earlier report that still holds for the next request."""
    if previous is None or not same_native_thread:
        return None
    if same_selection:
        return previous
    reported = previous.max_tokens or None
    return Usage(previous.used_tokens, reported if reuse_telemetry else known_window or reported)
