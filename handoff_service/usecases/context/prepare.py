"""Preparing a conversation's next request."""

from dataclasses import replace

import anyio

from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.planner import not_carried_by, warnings_of
from handoff_service.core.context.render import replies
from handoff_service.core.text import compact_json
from handoff_service.store import Tx
from handoff_service.store.record_types import CUTS, MODEL_STATES, StoredCompactionPoint
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.usecases.common.idempotency import tries
from handoff_service.usecases.common.redaction import redacting
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.context.choose import ChosenContext, choose
from handoff_service.usecases.context.load import LoadedContext
from handoff_service.usecases.context.messages import ContextId, PrepareContext, PreparedContext
from handoff_service.usecases.summaries.background import summarise_if_due
from handoff_service.usecases.summaries.model import has_summariser

_MOST_CUTS = 16
_SUMMARISE_AT = 0.75
"""Of the trigger: early enough for the summary to be ready at the next cut."""


async def prepare_context(service: Service, caller: Caller, request: PrepareContext) -> PreparedContext:
    """Most calls write nothing. Of two that would at once, one starts again, and finds the other's cut."""
    for _ in tries():
        chosen = await choose(service, caller, request)
        loaded = chosen.loaded
        compacted = chosen.kept.cut != loaded.kept.cut
        through = _worth_summarising(chosen, compacted) if has_summariser(service) else 0
        kept = replace(chosen.kept, summary_asked=True) if through and not compacted else chosen.kept
        if (kept, chosen.state) == (loaded.kept, loaded.state):
            break
        async with service.store.write() as tx:
            await hold_thread(tx.connection, loaded.row.key)
            if await is_current(tx, loaded):
                await tx.records.put(MODEL_STATES, loaded.row.key, chosen.state)
                if kept != loaded.kept:
                    await _save(tx, loaded.row.key, kept)
                break
    loaded.cache.keep()
    if through:
        summarise_if_due(
            service, redacting(service, caller, request.target.redact), loaded.row, through_position=through
        )
    return await anyio.to_thread.run_sync(_respond, chosen, compacted)


async def is_current(tx: Tx, loaded: LoadedContext) -> bool:
    """Whether no other call has written what this one read. The thread must be held."""
    state, kept, key = loaded.state, loaded.kept, loaded.row.key
    stored_state = await tx.records.get(MODEL_STATES, key, state.model_key) or ModelState(state.model_key)
    return (
        stored_state == state
        and not await tx.threads.erased_since(loaded.row)
        and (await tx.records.get(CUTS, key, kept.shape) or StoredCompactionPoint(kept.shape)) == kept
    )


async def _save(tx: Tx, thread_key: int, kept: StoredCompactionPoint) -> None:
    oldest = await tx.records.newest(CUTS, thread_key, _MOST_CUTS, skip=_MOST_CUTS - 1)
    await tx.records.delete(CUTS, thread_key, [it.shape for it in oldest])
    await tx.records.put(CUTS, thread_key, kept)


def _worth_summarising(chosen: ChosenContext, compacted: bool) -> int:
    """The position to summarise up to, or zero: what a cut has left out, and once more as the next cut nears."""
    inputs, cut = chosen.loaded.inputs, chosen.kept.cut
    if inputs.checkpoint.steps:
        return 0
    if compacted:
        return cut.tail_position - 1 if cut.omitted else 0
    if chosen.kept.summary_asked or chosen.planned.request.estimate < inputs.bounds.trigger * _SUMMARISE_AT:
        return 0
    tail = replies(inputs.since(cut.tail_position))
    return tail[-2][-1].position if len(tail) > 1 else 0


def _respond(chosen: ChosenContext, compacted: bool) -> PreparedContext:
    loaded, cut, view = chosen.loaded, chosen.kept.cut, chosen.planned.request
    inputs, thread_id = loaded.inputs, loaded.request.thread_id
    budget = inputs.bounds.report(view.estimate, cut.layer)
    safety_percent = max(1, round(inputs.counter.factor * 100))
    issued = ContextId(
        chosen.state.model_key, cut.layer, view.estimate, budget.window, safety_percent, inputs.last_position
    )
    tail = inputs.since(cut.tail_position)
    first = tail[0].position if tail else inputs.turn.position if inputs.turn else inputs.last_position + 1
    return PreparedContext(
        thread_id=thread_id,
        context_id=issued.context_id(thread_id),
        payload=compact_json(view.payload),
        layer=cut.layer,
        compacted=compacted,
        budget=budget,
        tail_position=first,
        omitted=cut.omitted,
        shortened=view.shortened,
        summary_ids=cut.summary_ids,
        checkpoint_id=inputs.checkpoint.checkpoint_id,
        warnings=(*warnings_of(inputs, cut), *view.warnings),
        not_carried=(*not_carried_by(inputs, chosen.planned), *loaded.hide.not_carried(cut.tail_position)),
        redaction=loaded.hide.account(loaded.request.user_text),
    )
