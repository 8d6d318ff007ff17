"""What became of a context: the provider's usage, or its error."""

from dataclasses import dataclass, replace

import anyio

from handoff_service.core.budget.formula import DEFAULT_WINDOW
from handoff_service.core.context.calibration import Calibration, Sample, calibrate, with_sample
from handoff_service.core.context.checkpoint import fingerprint
from handoff_service.core.context.model_state import ModelState, after_overflow
from handoff_service.core.context.planner import too_large
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.formats.parsing.values import first, section
from handoff_service.formats.wire.response import read_usage
from handoff_service.models.catalog import resolve_model
from handoff_service.models.overflow import ErrorVerdict, classify_error
from handoff_service.store.record_types import MODEL_STATES
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.usecases.common.idempotency import IdempotencyRecord
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import parse_json
from handoff_service.usecases.context.choose import choose
from handoff_service.usecases.context.load import check_request
from handoff_service.usecases.context.messages import ContextId, PrepareContext, PreparedContext
from handoff_service.usecases.context.oversize import halve_attachments, is_oversize
from handoff_service.usecases.context.prepare import prepare_context

_OVERFLOWED_AGAIN = (
    "this request overflowed again after it was cut: give the model's real window and all of its tools,"
    " lower its output limit, or shorten the new turn"
)
_REPORTED_ALREADY = (
    "an overflow of this request was reported already, and this context is no smaller than that one:"
    " prepare the context again, or to repeat a report, give it the same request_id each time"
)


@dataclass(frozen=True, slots=True)
class ReportUsage:
    """The request of `ReportUsage`."""

    thread_id: str
    context_id: str
    usage_json: str = ""
    input_tokens: int = 0


@dataclass(frozen=True, slots=True)
class UsageReported:
    """The response of `ReportUsage`."""

    estimated_tokens: int
    reported_tokens: int
    calibration: Calibration


@dataclass(frozen=True, slots=True)
class ReportOverflow:
    """The request of `ReportOverflow`."""

    request: PrepareContext
    context_id: str
    message: str = ""
    status: int | None = None
    request_id: str = ""


@dataclass(frozen=True, slots=True)
class OverflowReported:
    """The response of `ReportOverflow`."""

    verdict: ErrorVerdict
    context: PreparedContext | None = None


async def report_usage(service: Service, caller: Caller, request: ReportUsage) -> UsageReported:
    reported = request.input_tokens or await anyio.to_thread.run_sync(_input_tokens, request.usage_json)
    async with service.store.write() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        issued = ContextId.read(request.thread_id, request.context_id)
        if reported > max(issued.window, 2 * issued.estimate):
            message = f"{reported:,} input tokens are more than the window: report one request's usage, not a sum"
            raise invalid(message, reported=reported, window=issued.window)
        await hold_thread(tx.connection, row.key)
        state = await tx.records.get(MODEL_STATES, row.key, issued.model_key) or ModelState(issued.model_key)
        sample = Sample(request.context_id, issued.estimate, reported)
        if sample not in state.samples:  # with no count, even a loose tokenizer gives half of the estimate
            state = state.after_accepting(reported or issued.estimate // 2)
        if reported:
            state = replace(state, samples=with_sample(state.samples, sample))
        if state.overflow and state.overflow.is_ended_by(issued.layer, issued.last_position):
            state = replace(state, overflow=None)
        await tx.records.put(MODEL_STATES, row.key, state)
    return UsageReported(issued.estimate, reported, calibrate(state.samples, issued.safety_percent / 100))


async def report_overflow(service: Service, caller: Caller, request: ReportOverflow) -> OverflowReported:
    asked, idempotency = request.request, IdempotencyRecord(request)
    check_request(asked)
    verdict = classify_error(request.message, request.status)
    earlier, was_cut = None, False
    oversize = is_oversize(request.message, request.status, verdict)
    async with service.store.read(snapshot=False) as tx:
        row = await tx.threads.get(caller.tenant, asked.thread_id)
    issued = ContextId.read(asked.thread_id, request.context_id)
    if issued.model_key != fingerprint(asked.target.model):
        raise invalid("context_id is for another model: send the request that gave this context")
    if not (verdict.overflow or oversize):
        return OverflowReported(verdict)
    if oversize and await halve_attachments(service, caller, asked, issued):
        return OverflowReported(verdict, await prepare_context(service, caller, asked))
    async with service.store.write() as tx:
        await hold_thread(tx.connection, row.key)
        if not await idempotency.replay(tx, row.key, ErrorVerdict):
            state = await tx.records.get(MODEL_STATES, row.key, issued.model_key) or ModelState(issued.model_key)
            turn = fingerprint(issued.last_position, asked.user_text)
            earlier = state.overflow if state.overflow and state.overflow.turn == turn else None
            state = _with_stated_window(service, asked, state, verdict.limit)
            overflow = after_overflow(
                turn, issued.last_position, issued.layer, issued.estimate, verdict.limit, verdict.used
            )
            if earlier:
                was_cut = issued.estimate < earlier.estimate
                overflow = replace(overflow, estimate=earlier.estimate) if was_cut else earlier
            await tx.records.put(MODEL_STATES, row.key, replace(state, overflow=overflow))
            if not earlier:
                await idempotency.keep(tx, row.key, verdict)
    if earlier:
        message = _OVERFLOWED_AGAIN if was_cut else _REPORTED_ALREADY
        raise HandoffError(Reason.OVERFLOW_REPEATED, message, window=verdict.limit or issued.window)
    context = await prepare_context(service, caller, asked)
    if context.budget.estimated_tokens >= issued.estimate:
        inputs = (await choose(service, caller, asked)).loaded.inputs
        raise too_large(inputs, context.budget.estimated_tokens, refused=True)
    return OverflowReported(verdict, context)


def _with_stated_window(service: Service, request: PrepareContext, state: ModelState, limit: int | None) -> ModelState:
    target = request.target
    configured = target.context_window or resolve_model(target.model, service.settings.models).context_window or 0
    if not limit or limit >= (state.window_under(configured) or configured or DEFAULT_WINDOW):
        return state
    return replace(state, stated_window=limit, configured_window=configured)


def _input_tokens(usage_json: str) -> int:
    if not usage_json:
        return 0
    value = section(parse_json(usage_json, "usage_json"))
    counts = section(first(value, "usage", "usageMetadata", "usage_metadata")) or value
    if tokens := read_usage(counts)[0]:
        return tokens
    raise invalid("usage_json has no count of input tokens: give a provider's usage object, or input_tokens")
