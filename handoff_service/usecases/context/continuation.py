"""Deciding, inside a tool loop, whether compaction is due and what follows it."""

from dataclasses import dataclass, replace
from functools import partial

from handoff_service.core.context.continuation import FOLLOW_UP_PROMPT, Continuation, answered_turn
from handoff_service.core.context.planner import under_cut
from handoff_service.core.errors import invalid
from handoff_service.store.record_types import CUTS, MODEL_STATES
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.usecases.common.idempotency import IdempotencyRecord, tries
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.context.choose import earlier_requests, run_planner, with_loaded
from handoff_service.usecases.context.load import LoadedContext
from handoff_service.usecases.context.messages import PrepareContext
from handoff_service.usecases.context.prepare import is_current


@dataclass(frozen=True, slots=True)
class PlanContinuation:
    """The request of `PlanContinuation`."""

    request: PrepareContext
    request_id: str = ""
    used_tokens: int | None = None
    policy: Continuation | None = None
    fallback: Continuation | None = None
    cannot_inline: bool = False


@dataclass(frozen=True, slots=True)
class ContinuationPlan:
    """The response of `PlanContinuation`."""

    due: bool
    used_tokens: int
    threshold: int
    action: Continuation | None = None
    prompt: str = ""


async def plan_continuation(service: Service, caller: Caller, request: PlanContinuation) -> ContinuationPlan:
    if request.fallback is Continuation.INLINE:
        raise invalid("the fallback is for a caller that cannot go on inline: choose follow-up or off")
    action = request.policy or service.settings.context.continuation
    if action is Continuation.INLINE and request.cannot_inline:
        action = request.fallback or service.settings.context.fallback
    work = partial(_plan, service, request, action)
    attempts = tries()
    while (plan := await with_loaded(service, caller, request.request, work)) is None:
        next(attempts)
    return plan


async def _plan(
    service: Service, request: PlanContinuation, action: Continuation, loaded: LoadedContext
) -> ContinuationPlan | None:
    """None if another call wrote first."""
    inputs, key, idempotency = loaded.inputs, loaded.row.key, IdempotencyRecord(request)
    used = await _used(loaded) if request.used_tokens is None else request.used_tokens
    threshold = max(0, inputs.bounds.budget.window - max(inputs.bounds.budget.reserve, inputs.bounds.kept_free))
    turn = answered_turn(loaded.metas) if used > threshold and not inputs.turn else None
    plan = ContinuationPlan(False, used, threshold)
    if turn not in (None, loaded.state.continued_turn):
        prompt = FOLLOW_UP_PROMPT if action is Continuation.FOLLOW_UP else ""
        plan = replace(plan, due=True, action=action, prompt=prompt)
    if not (plan.due or request.request_id):
        return plan
    async with service.store.write() as tx:
        await hold_thread(tx.connection, key)
        if first := await idempotency.replay(tx, key, ContinuationPlan):
            return first
        if plan.due:
            if not await is_current(tx, loaded):
                return None
            await tx.records.put(MODEL_STATES, key, replace(loaded.state, continued_turn=turn))
            await tx.records.put(CUTS, key, replace(loaded.kept, due=True))
        return await idempotency.keep(tx, key, plan)


async def _used(loaded: LoadedContext) -> int:
    """The size of the next request if no cut were made."""
    inputs = loaded.inputs
    if planned := await run_planner(loaded, under_cut(inputs, earlier_requests(loaded))):
        return inputs.bounds.calibration.corrected(planned.request.estimate)
    sizes = (meta.size for meta in inputs.since(loaded.kept.cut.tail_position))
    return inputs.bounds.calibration.corrected(inputs.counter.native_thread(sizes, inputs.bounds.budget.current))
