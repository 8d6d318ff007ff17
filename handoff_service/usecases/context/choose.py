"""Running the context planner on a stored thread, and working out what must be stored if its request is sent.

A request that held something which the thread lacks, such as the prompt to carry on, is not how the next one begins. So
the provider state that it led to is never sent back.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple, TypeVar

import anyio

from handoff_service.core.context.checkpoint import fingerprint
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.planner import EarlierRequests, PlannedContext, Planning, plan_context
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.context.render import RenderedContext, with_bytes
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.request.attachments import unloaded_hashes
from handoff_service.core.thread.items import Item
from handoff_service.store.record_types import StoredCompactionPoint
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.context.load import LoadedContext, load_context
from handoff_service.usecases.context.messages import PrepareContext

T = TypeVar("T")


class ChosenContext(NamedTuple):
    """A planned request, with the compaction point and the model's state to store if it is sent."""

    loaded: LoadedContext
    planned: PlannedContext
    kept: StoredCompactionPoint
    state: ModelState


async def choose(service: Service, caller: Caller, request: PrepareContext, *, ended: bool = True) -> ChosenContext:
    """A request that is not `ended` is for compacting and not for a reply, so it is cut only if it cannot fit."""
    return await with_loaded(service, caller, request, partial(_choose, ended=ended))


async def with_loaded(
    service: Service, caller: Caller, request: PrepareContext, work: Callable[[LoadedContext], Awaitable[T]]
) -> T:
    """Do `work` with the target's checkpoint, or without it if it cannot be continued and the caller allows that."""
    try:
        return await work(await load_context(service, caller, request))
    except HandoffError as error:
        if error.reason is not Reason.CONTINUITY_BREAK or not request.allow_continuity_break:
            raise
        warning = "checkpoint {checkpoint_id} is not continued: {cause}".format_map(error.metadata)
    loaded = await load_context(service, caller, request, checkpoint=False)
    return await work(replace(loaded, inputs=replace(loaded.inputs, warnings=(*loaded.inputs.warnings, warning))))


async def run_planner(loaded: LoadedContext, planning: Planning[T]) -> T:
    """Run each step of `planning` off the event loop, and load the items that it asks for in between."""
    done: list[T] = []

    def step(items: Mapping[int, Item] | None) -> Sequence[int]:
        try:
            return next(planning) if items is None else planning.send(items)
        except StopIteration as stop:
            done.append(stop.value)
            return ()

    positions = await anyio.to_thread.run_sync(step, None)
    while not done:
        positions = await anyio.to_thread.run_sync(step, await loaded.cache.load(loaded.at(positions)))
    return done[0]


def earlier_requests(loaded: LoadedContext) -> EarlierRequests:
    """Provider state goes back only under the request that it was issued under: not from a parent or an agent."""
    state = loaded.state
    after = max(state.state_after, loaded.row.thread.fork_position or 0)
    return EarlierRequests(
        cut=loaded.in_force.cut,
        due=loaded.kept.due,
        least_layer=state.overflow.least_layer if state.overflow else 0,
        may_replay=lambda position: position > after and position not in loaded.native_positions,
        continues=lambda cut, request: _state_after(loaded, cut, request).state_after == state.state_after,
    )


async def _choose(loaded: LoadedContext, ended: bool) -> ChosenContext:
    inputs = loaded.inputs
    planned = await run_planner(loaded, plan_context(inputs, earlier_requests(loaded), ended=ended))
    if hashes := unloaded_hashes(planned.request.conversation.steps):
        contents = await loaded.cache.contents(hashes)
        planned = planned._replace(
            request=await anyio.to_thread.run_sync(with_bytes, inputs, planned.request, contents)
        )
    state = _state_after(loaded, planned.cut, planned.request)
    if not planned.is_new:
        return ChosenContext(loaded, planned, replace(loaded.in_force, due=False), state)
    awaits_turn = bool(inputs.turn and inputs.turn.position > inputs.last_position)
    kept = StoredCompactionPoint(loaded.kept.shape, planned.cut, loaded.seal(planned.cut), awaits_turn)
    return ChosenContext(loaded, planned, kept, replace(state, state_after=inputs.last_position))


def _state_after(loaded: LoadedContext, cut: CompactionPoint, request: RenderedContext) -> ModelState:
    """The model's state once this request is sent. `state_after` moves if it does not begin as the last one did."""
    inputs, state = loaded.inputs, loaded.state
    opening = fingerprint(loaded.kept.shape, cut, inputs.system, inputs.tools, inputs.notes, request.marker)
    if dropped := request.attachments.dropped:
        opening = fingerprint(opening, dropped)
    transient = inputs.target.has_roles and (request.transient or bool(loaded.request.attachments))
    revision = None
    if transient or state.transient_at is not None:
        revision = max(map(attrgetter("revision"), loaded.metas), default=0)
    untouched = loaded.as_sent and not (
        cut.layer or inputs.notes or inputs.checkpoint.steps or request.shortened or dropped or loaded.hide.holders
    )
    continues = untouched or (opening == state.opening and state.transient_at in (None, revision))
    return replace(
        state,
        opening=opening,
        state_after=state.state_after if continues else inputs.last_position,
        transient_at=revision if transient else None,
    )
