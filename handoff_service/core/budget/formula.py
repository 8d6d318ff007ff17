"""How much history a target can hold."""

from dataclasses import dataclass
from enum import StrEnum
from math import ceil

from handoff_service.core.budget.counter import Accounting, Cost, TokenCounter
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.thread.items import Attachment
from handoff_service.core.thread.model import Usage

DEFAULT_WINDOW = 128_000
DEFAULT_TOKEN_CAP = 16_000
MIN_TOKEN_CAP = 1_024
_WORST_CASE_MAX_CAP = 64_000
_DEFAULT_BYTE_CAP = 64_000
_BYTES_PER_RAISED_TOKEN = 6
_USUAL_RESERVE = 16_000
_LEAST_USEFUL_BUDGET = 640


class WindowSource(StrEnum):
    """Where the size of the context window came from."""

    CALLER = "caller"
    MODEL = "model"
    REPORTED = "reported"
    AUTO_COMPACT = "auto_compact"
    DEFAULT = "default"


class NativeSource(StrEnum):
    """Where the size of the target's native thread came from."""

    NONE = "none"
    REPORTED = "reported"
    CALLER = "caller"
    COUNTED = "counted"


class Bound(StrEnum):
    """Which limit decided the budget."""

    TOKEN_CAP = "token_cap"
    WINDOW = "window"
    BYTE_CAP = "byte_cap"


@dataclass(frozen=True, slots=True)
class Caps:
    """The limits that a caller sets on a budget. A `token_cap` of 0 is the default one, and None is no cap."""

    token_cap: int | None = DEFAULT_TOKEN_CAP
    context_window: int | None = None
    reserve: int | None = None
    max_output_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class NativeSize:
    """How many tokens the target's native thread holds already. A stateless target has none.

    The first that is known counts: the provider's `usage`, the caller's `estimate`, or what we `counted`.
    """

    usage: Usage | None = None
    estimate: int | None = None
    counted: int = 0


@dataclass(frozen=True, slots=True)
class FixedParts:
    """The parts of a request that are never cut."""

    user_text: str = ""
    attachments: tuple[Attachment, ...] = ()
    system: str = ""
    tools: tuple[ToolDefinition, ...] = ()


@dataclass(frozen=True, slots=True)
class Budget:
    """How many tokens of history a request may hold, with every term of the formula:

    `tokens = max(0, min(token_cap, window - native - current - reserve))`
    """

    accounting: Accounting
    safety_factor: float
    window: int
    window_source: WindowSource
    native: int
    native_source: NativeSource
    current: int
    user_text_tokens: int
    attachment_tokens: int
    system_tokens: int
    tool_tokens: int
    reserve: int
    max_output_tokens: int
    byte_cap: int
    tokens: int
    bound: Bound
    token_cap: int | None = None
    used_tokens: int = 0
    used_bytes: int = 0

    @property
    def room(self) -> Cost:
        return Cost(self.tokens, self.byte_cap)


def scaled_reserve(window: int, usual: int = _USUAL_RESERVE) -> int:
    """A quarter of the window or `usual`, whichever is more, but at most half of a small window."""
    return max(ceil(window / 4), min(usual, window // 2))


def compute_budget(counter: TokenCounter, caps: Caps, native: NativeSize, current: FixedParts) -> Budget:
    window, window_source = _window(counter, caps, native.usage or Usage())
    used, native_source = _native(native)
    user_text = counter.text(current.user_text)
    attachments = counter.attachments(current.attachments)
    system = counter.text(current.system) if current.system else 0
    tools = counter.tools(current.tools)
    total = user_text + attachments + system + tools
    reserve = _reserve(counter, caps, window)
    if caps.reserve is None and not used:
        reserve -= _giving_way(counter, window, total, reserve)
    reserve = max(reserve, caps.max_output_tokens or 0)
    free = window - used - total - reserve
    cap = _token_cap(counter, caps)
    raised = max(free, 0) if cap is None else cap
    byte_cap = _DEFAULT_BYTE_CAP
    if raised > DEFAULT_TOKEN_CAP and not counter.worst_case:
        byte_cap = min(raised * _BYTES_PER_RAISED_TOKEN, 2**31 - 1)
    return Budget(
        accounting=counter.accounting,
        safety_factor=counter.factor,
        window=window,
        window_source=window_source,
        native=used,
        native_source=native_source,
        current=total,
        user_text_tokens=user_text,
        attachment_tokens=attachments,
        system_tokens=system,
        tool_tokens=tools,
        reserve=reserve,
        max_output_tokens=caps.max_output_tokens or 0,
        token_cap=cap,
        byte_cap=byte_cap,
        tokens=max(0, min(raised, free)),
        bound=Bound.TOKEN_CAP if cap is not None and cap <= free else Bound.WINDOW,
    )


def too_small(budget: Budget, needed: int) -> HandoffError:
    """The error for a budget that cannot hold `needed` tokens, naming the term to change."""
    terms = {name: getattr(budget, name) for name in ("window", "native", "current", "reserve")}
    sums = " - ".join(f"{name} {value:,}" for name, value in terms.items())
    if budget.native and budget.window - budget.current - budget.reserve >= needed:
        reason, advice = Reason.NATIVE_THREAD_FULL, "compact or replace the native thread"
    elif budget.bound is Bound.TOKEN_CAP:
        reason, advice = Reason.BUDGET_TOO_SMALL, "raise the token cap"
    else:
        reason = Reason.BUDGET_TOO_SMALL
        sizes = {
            "the new message": budget.user_text_tokens,
            "its attachments": budget.attachment_tokens,
            "the system prompt": budget.system_tokens,
            "the tool definitions": budget.tool_tokens,
        }
        largest = max(sizes, key=lambda name: sizes[name])
        advice = "choose a larger window, or lower the reserve or max_output_tokens"
        if budget.accounting is Accounting.WORST_CASE:
            advice = "choose a larger window, or use measured accounting"
        advice += f", or cut down {largest} ({sizes[largest]:,} tokens)" if budget.current >= needed else ""
    message = f"no room for a handoff ({sums} leaves {budget.tokens:,} tokens; it needs {needed:,}): {advice}"
    return HandoffError(reason, message, budget=budget.tokens, needed=needed, **terms)


def budget_warnings(model: str, caps: Caps, budget: Budget) -> list[str]:
    """What the budget had to assume or correct."""
    warnings = []
    if budget.window_source is WindowSource.DEFAULT:
        warnings.append(
            f"unknown model {model!r}: assuming a window of {DEFAULT_WINDOW:,} tokens; give its context window"
        )
    if caps.token_cap not in (0, budget.token_cap):
        warnings.append(f"the token cap is outside the allowed range: using {budget.token_cap:,}")
    return warnings


def _window(counter: TokenCounter, caps: Caps, usage: Usage) -> tuple[int, WindowSource]:
    bases = [
        (caps.context_window, WindowSource.CALLER),
        (counter.profile.context_window, WindowSource.MODEL),
        (usage.max_tokens, WindowSource.REPORTED),
    ]
    base = next(((size, source) for size, source in bases if size), (DEFAULT_WINDOW, WindowSource.DEFAULT))
    limits = [(usage.max_tokens, WindowSource.REPORTED), (usage.auto_compact_threshold, WindowSource.AUTO_COMPACT)]
    return min([base, *((size, source) for size, source in limits if size)], key=lambda pair: pair[0])


def _native(native: NativeSize) -> tuple[int, NativeSource]:
    if native.usage is not None:
        return native.usage.used_tokens, NativeSource.REPORTED
    if native.estimate is not None:
        return native.estimate, NativeSource.CALLER
    return native.counted, NativeSource.COUNTED if native.counted else NativeSource.NONE


def _reserve(counter: TokenCounter, caps: Caps, window: int) -> int:
    if counter.worst_case:
        return max(_USUAL_RESERVE, ceil(window / 4), caps.reserve or 0)
    return scaled_reserve(window) if caps.reserve is None else caps.reserve


def _giving_way(counter: TokenCounter, window: int, current: int, reserve: int) -> int:
    """What a small window's reserve gives up where the safety margin on a long prompt would leave no history.

    That margin is most likely unused, so the target still has about its whole reserve.
    """
    short = _LEAST_USEFUL_BUDGET - (window - current - reserve)
    margin = current - ceil(current / counter.factor)
    return max(0, min(short, margin, reserve - ceil(window / 4)))


def _token_cap(counter: TokenCounter, caps: Caps) -> int | None:
    cap = None if caps.token_cap is None else max(MIN_TOKEN_CAP, caps.token_cap or DEFAULT_TOKEN_CAP)
    return min(cap or _WORST_CASE_MAX_CAP, _WORST_CASE_MAX_CAP) if counter.worst_case else cap
