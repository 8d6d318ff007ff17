"""Keeping the cut in force, or making the next one."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import anyio

from handoff_service.core.budget.formula import WindowSource
from handoff_service.core.context.head import compose_cut
from handoff_service.core.context.layers import plan_cut, weighed_positions
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.render import ContextInput, RenderedContext, assemble
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.store.record_types import StoredCompactionPoint
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.context.load import LoadedContext, gather
from handoff_service.usecases.context.messages import PrepareContext
from handoff_service.usecases.context.replay import continuity_break
from handoff_service.usecases.context.states import may_have_state, own_states, remembered

T = TypeVar("T")

_POINTER_TOKENS = 20
_SURE_SHARE = 0.8
"""Stored sizes are of items as text, which may be a little larger than as native pairs."""

_WINDOW_SOURCES = {
    WindowSource.CALLER: "from context_window",
    WindowSource.MODEL: "the model's known one",
    WindowSource.REPORTED: "stated in a reported overflow error; a change of context_window sets it aside",
}


class Chosen(NamedTuple):
    """A request, and what must be stored if it is sent."""

    loaded: LoadedContext
    kept: StoredCompactionPoint
    state: ModelState
    view: RenderedContext


async def choose(service: Service, caller: Caller, request: PrepareContext, *, ended: bool = True) -> Chosen:
    """A request that is not `ended` is for compacting and not for a reply, so it is cut only if it cannot fit."""
    return await with_loaded(service, caller, request, partial(_choose, ended=ended))


async def with_loaded(
    service: Service, caller: Caller, request: PrepareContext, work: Callable[[LoadedContext], Awaitable[T]]
) -> T:
    """Do `work` with the target's checkpoint, or without it if it cannot be continued and the caller allows that."""
    try:
        return await work(await gather(service, caller, request))
    except HandoffError as error:
        if error.reason is not Reason.CONTINUITY_BREAK or not request.allow_continuity_break:
            raise
        warning = "checkpoint {checkpoint_id} is not continued: {cause}".format_map(error.metadata)
    loaded = await gather(service, caller, request, checkpoint=False)
    return await work(replace(loaded, warnings=(*loaded.warnings, warning)))


async def standing(loaded: LoadedContext, *, ended: bool = True) -> Chosen | None:
    """The request under the cut in force. None if that cut no longer holds, or plainly cannot fit."""
    inputs, kept = loaded.inputs, loaded.kept
    if not _holds(loaded):
        kept = StoredCompactionPoint(kept.shape, due=kept.due)
    cut = kept.cut
    least_layer = loaded.state.overflow.least_layer if loaded.state.overflow else 0
    if cut.layer < least_layer or (not cut.layer and any(block.pruned for block in loaded.summaries.values())):
        return None
    framed = inputs.since(cut.tail_position)
    tail = loaded.between(framed[0].position, framed[-1].position) if framed else ()
    capped = any(inputs.bounds.caps(cut.layer))
    least = sum(min(meta.size.tokens, _POINTER_TOKENS) if capped else meta.size.tokens for meta in tail)
    if least * inputs.counter.factor * _SURE_SHARE > inputs.bounds.limit:
        return None
    items = await loaded.cache.load(
        meta
        for meta in tail
        if meta.kind not in PRIVATE_KINDS or may_have_state(loaded, meta.position, meta.provider_thread_id)
    )

    def build() -> Chosen:
        states = own_states(loaded, items)
        view = assemble(inputs, cut, items, states, ended=ended)
        state = remembered(loaded, cut, view)
        if states and state.state_after != loaded.state.state_after:
            view = assemble(inputs, cut, items, {}, ended=ended)
        return Chosen(loaded, kept, state, view)

    return await anyio.to_thread.run_sync(build)


def too_large(inputs: ContextInput, estimate: int, *, refused: bool = False) -> HandoffError:
    """Names the parts that no cut can shrink, largest first. A `refused` request fits by our count alone."""
    bounds, budget = inputs.bounds, inputs.bounds.budget
    parts = {
        "the new user message": budget.user_text_tokens,
        "its attachments": budget.attachment_tokens,
        "the system prompt": budget.system_tokens,
        "the tool definitions": budget.tool_tokens,
        "the checkpoint": inputs.checkpoint_tokens,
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


async def _choose(loaded: LoadedContext, ended: bool) -> Chosen:
    inputs, bounds = loaded.inputs, loaded.inputs.bounds
    chosen = await standing(loaded, ended=ended)
    most = bounds.trigger if ended else bounds.limit
    if chosen is None or chosen.view.estimate > most or (chosen.kept.due and ended):
        fresh = await _cut(loaded)
        if chosen is None or fresh.view.estimate < chosen.view.estimate:
            chosen = fresh
    if chosen.view.estimate <= bounds.limit:
        return chosen._replace(kept=replace(chosen.kept, due=False))
    if inputs.checkpoint and chosen.view.estimate - inputs.checkpoint_tokens <= bounds.limit:
        raise continuity_break(loaded.replay.checkpoint_id, "it leaves too little of the window for the new turn")
    raise too_large(inputs, chosen.view.estimate)


async def _cut(loaded: LoadedContext) -> Chosen:
    inputs, overflow = loaded.inputs, loaded.state.overflow
    items = await _load(loaded, await anyio.to_thread.run_sync(weighed_positions, inputs))
    least_layer = overflow.least_layer if overflow else 1
    draft = await anyio.to_thread.run_sync(plan_cut, inputs, items, loaded.summaries, least_layer)
    items = {**items, **await _load(loaded, draft.head.positions)}
    cut, view = await anyio.to_thread.run_sync(compose_cut, inputs, draft.cut, draft.head, draft.goal, items)
    awaits_turn = bool(inputs.turn and inputs.turn.position > inputs.last_position)
    kept = StoredCompactionPoint(loaded.kept.shape, cut, loaded.seal(cut), awaits_turn)
    state = replace(remembered(loaded, cut, view), state_after=inputs.last_position)
    return Chosen(loaded, kept, state, view)


async def _load(loaded: LoadedContext, positions: Iterable[int]) -> Mapping[int, Item]:
    return await loaded.cache.load(meta for at in positions for meta in loaded.between(at, at))


def _holds(loaded: LoadedContext) -> bool:
    kept, inputs = loaded.kept, loaded.inputs
    if kept.awaits_turn:
        after = (meta.kind for meta in inputs.since(kept.cut.through + 1) if meta.kind not in PRIVATE_KINDS)
        if next(after, inputs.turn.kind if inputs.turn else None) is not Kind.USER_MESSAGE:
            return False
    return kept.seal == loaded.seal(kept.cut)
