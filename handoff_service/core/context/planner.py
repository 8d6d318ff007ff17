"""Planning a context: keep the compaction point in force, or make the next one.

The planner is pure, yet learns only as it goes which items' text it needs. So it is a generator: it yields their
positions, and is sent those items.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from handoff_service.core.budget.formula import WindowSource
from handoff_service.core.context.checkpoint import continuity_break
from handoff_service.core.context.head import compose_cut
from handoff_service.core.context.inputs import ContextInput
from handoff_service.core.context.layers import plan_cut, weighed_positions
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.context.render import RenderedContext, render_context
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind

T = TypeVar("T")
Planning = Generator[Sequence[int], Mapping[int, Item], T]

_POINTER_TOKENS = 20
_SURE_SHARE = 0.8
"""Stored sizes are of items as text, which may be a little larger than as native pairs."""

_WINDOW_SOURCES = {
    WindowSource.CALLER: "from context_window",
    WindowSource.MODEL: "the model's known one",
    WindowSource.REPORTED: "stated in a reported overflow error; a change of context_window sets it aside",
}


@dataclass(frozen=True, slots=True)
class EarlierRequests:
    """What the target's earlier requests mean for this one.

    `cut` is in force, unless another is `due` or an overflow calls for a `least_layer` above it. `may_replay` says by
    position whose provider state may go back, and then only in a request that `continues` the last one.
    """

    cut: CompactionPoint = field(default_factory=CompactionPoint)
    due: bool = False
    least_layer: int = 0
    may_replay: Callable[[int], bool] = lambda position: True
    continues: Callable[[CompactionPoint, RenderedContext], bool] = lambda cut, request: True


class PlannedContext(NamedTuple):
    """A request, and the compaction point that it was rendered under, which `is_new` if it was made for it."""

    cut: CompactionPoint
    request: RenderedContext
    is_new: bool = False


def plan_context(inputs: ContextInput, earlier: EarlierRequests, *, ended: bool = True) -> Planning[PlannedContext]:
    """A request that is not `ended` is for compacting and not for a reply, so it is cut only if it cannot fit."""
    bounds, checkpoint = inputs.bounds, inputs.checkpoint
    planned = yield from under_cut(inputs, earlier, ended=ended)
    most = bounds.trigger if ended else bounds.limit
    if planned is None or planned.request.estimate > most or (earlier.due and ended):
        fresh = yield from new_cut(inputs, earlier.least_layer)
        if planned is None or fresh.request.estimate < planned.request.estimate:
            planned = fresh
    if planned.request.estimate <= bounds.limit:
        return planned
    if checkpoint.steps and planned.request.estimate - checkpoint.tokens <= bounds.limit:
        raise continuity_break(checkpoint.checkpoint_id, "it leaves too little of the window for the new turn")
    raise too_large(inputs, planned.request.estimate)


def under_cut(inputs: ContextInput, earlier: EarlierRequests, *, ended: bool = True) -> Planning[PlannedContext | None]:
    """The request under the cut in force. None if that cut will not do, or plainly cannot fit."""
    cut = earlier.cut
    if cut.layer < earlier.least_layer or (not cut.layer and any(it.pruned for it in inputs.summaries.values())):
        return None
    tail = inputs.since(cut.tail_position)
    capped = any(inputs.bounds.caps(cut.layer))
    least = sum(min(meta.size.tokens, _POINTER_TOKENS) if capped else meta.size.tokens for meta in tail)
    if least * inputs.counter.factor * _SURE_SHARE > inputs.bounds.limit:
        return None
    items = yield [
        meta.position for meta in tail if meta.kind not in PRIVATE_KINDS or earlier.may_replay(meta.position)
    ]
    states = {
        position: item.state
        for position, item in items.items()
        if item.state and earlier.may_replay(position) and inputs.target.issued(item.state)
    }
    request = render_context(inputs, cut, items, states, ended=ended)
    if states and not earlier.continues(cut, request):
        request = render_context(inputs, cut, items, {}, ended=ended)
    return PlannedContext(cut, request)


def new_cut(inputs: ContextInput, least_layer: int = 0) -> Planning[PlannedContext]:
    """The request under a compaction point that is made now, at the lowest layer that fits."""
    items = yield weighed_positions(inputs)
    plan = plan_cut(inputs, items, least_layer)
    items = {**items, **(yield plan.head.positions)}
    return PlannedContext(*compose_cut(inputs, plan.cut, plan.head, plan.goal, items), is_new=True)


def run_in_memory(planning: Planning[T], items: Sequence[Item]) -> T:
    """Run a planner to its end on a list of items, the first of which is at position 1."""
    try:
        positions = next(planning)
        while True:
            positions = planning.send({position: items[position - 1] for position in positions})
    except StopIteration as stop:
        result: T = stop.value
        return result


def warnings_of(inputs: ContextInput, cut: CompactionPoint) -> tuple[str, ...]:
    asked = (meta.position for meta in reversed(inputs.metas) if meta.kind is Kind.USER_MESSAGE)
    position = 0 if inputs.turn else next(asked, 0)
    if not any(part.first <= position <= part.last for part in cut.omitted):
        return inputs.warnings
    return (
        *inputs.warnings,
        f"the current user message, #{position}, is too large for this window, so it is not sent whole",
    )


def not_carried_by(inputs: ContextInput, planned: PlannedContext) -> tuple[str, ...]:
    tail, request = inputs.since(planned.cut.tail_position), planned.request
    dropped = sum(meta.kind in PRIVATE_KINDS and meta.position not in request.replayed for meta in tail)
    return (
        *inputs.target.not_carried,
        *request.not_carried,
        *([f"reasoning or provider state ({dropped})"] if dropped else []),
    )


def too_large(inputs: ContextInput, estimate: int, *, refused: bool = False) -> HandoffError:
    """The error that names the parts which no cut can shrink. A `refused` request fits by our count alone."""
    bounds, budget = inputs.bounds, inputs.bounds.budget
    parts = {
        "the new user message": budget.user_text_tokens,
        "its attachments": budget.attachment_tokens,
        "the system prompt": budget.system_tokens,
        "the tool definitions": budget.tool_tokens,
        "the checkpoint": inputs.checkpoint.tokens,
        "the project notes": inputs.counter.text(inputs.notes.text) if inputs.notes else 0,
        "what the provider counts beyond the payload": bounds.calibration.overhead_tokens,
        "the reserve or max_output_tokens": bounds.kept_free,
    }
    named = sorted((name for name in parts if parts[name]), key=lambda name: -parts[name])
    needed = bounds.calibration.corrected(estimate) + bounds.kept_free
    sizes = ", ".join(f"{name} ({parts[name]:,} tokens)" for name in named)
    window = f"the window of {budget.window:,} ({_WINDOW_SOURCES.get(budget.window_source, 'assumed')})"
    message = f"the smallest request needs {needed:,} tokens, and {window} does not take it: choose a larger window"
    if refused:
        message = (
            f"the provider refused the request and no cut makes it smaller, though its {needed:,} tokens fit {window}:"
            " give the model's real window and all of its tools, or lower its output limit"
        )
    message += f", or cut down {sizes}" if sizes else ""
    return HandoffError(
        Reason.CONTEXT_TOO_LARGE, message, window=budget.window, needed=needed, largest="".join(named[:1])
    )
