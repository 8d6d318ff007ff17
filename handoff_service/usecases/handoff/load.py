"""Gathering from the store all that decides a handoff."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import anyio

from handoff_service.core.budget.formula import DEFAULT_TOKEN_CAP, Caps, FixedParts, NativeSize, compute_budget
from handoff_service.core.errors import invalid
from handoff_service.core.handoff.delivery import (
    Delivery,
    NativeHistory,
    addressed_to,
    delivered_count,
    notes_held,
    seen_by,
    was_sent,
)
from handoff_service.core.handoff.planner import HandoffInput
from handoff_service.core.knowledge.block import notes_hash
from handoff_service.core.request.note import Coverage
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.meta import StoredItemMeta, split_instructions
from handoff_service.core.thread.model import ModelSelection
from handoff_service.core.thread.projection import system_prompt
from handoff_service.formats.agents import AGENT_OVERHEAD
from handoff_service.models.media import measured
from handoff_service.store import Tx
from handoff_service.store.record_types import RUNS
from handoff_service.store.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service, new_id
from handoff_service.usecases.common.target import ResolvedTarget, budget_warnings, resolve_target
from handoff_service.usecases.handoff.messages import PrepareHandoff
from handoff_service.usecases.handoff.native import NativeThread, load_native_thread
from handoff_service.usecases.knowledge.notes import project_notes
from handoff_service.usecases.summaries.stored import summary_blocks


@dataclass(frozen=True, slots=True)
class Briefing:
    """`delivery` is the handoff's record, still without its selection."""

    inputs: HandoffInput
    delivery: Delivery
    warnings: Sequence[str]
    not_carried: Sequence[str]


async def gather(service: Service, tx: Tx, caller: Caller, row: ThreadRow, request: PrepareHandoff) -> Briefing:
    target = request.target
    if request.replace_native_thread and not target.provider_thread_id:
        raise invalid("replace_native_thread needs target.provider_thread_id")
    metas = await service.cache.metas(tx, row)
    native = None
    if target.provider_thread_id:
        native = await load_native_thread(tx, row.key, target.provider_thread_id, fresh=request.replace_native_thread)

    system, history = split_instructions(metas)
    stored_turn = await _stored_turn(tx, row, history, request, native)
    private = len(metas) - len(system) - len(history)
    if stored_turn:
        history = [meta for meta in history if meta.position != stored_turn.position]
    seen = NativeHistory([], history, [], 0)
    if native:
        seen = seen_by(native.provider, history, native.deliveries)
        system = seen_by(native.provider, system, native.deliveries).unseen
        first_unseen = seen.unseen[0].position if seen.unseen else row.thread.last_position
        private = sum(meta.kind in PRIVATE_KINDS and meta.position > first_unseen for meta in metas)
    system_items = {} if request.system else await tx.items.load(row.key, [meta.position for meta in system])
    runs = await _run_span(tx, row, seen.unseen)

    def weigh() -> tuple[HandoffInput, ResolvedTarget, Caps]:
        resolved = resolve_target(target, service.settings.models, request.accounting)
        text = request.user_text if request.user_text.strip() or not stored_turn else stored_turn.text
        attachments = request.attachments or (stored_turn.attachments if stored_turn else ())
        prompt = request.system or system_prompt(system_items.values())
        current = FixedParts(text if text.strip() else "", tuple(map(measured, attachments)), prompt, resolved.tools)
        caps = Caps(
            token_cap=None if request.lift_token_cap else request.token_cap or DEFAULT_TOKEN_CAP,
            context_window=target.context_window,
            reserve=request.reserve,
            max_output_tokens=target.max_output_tokens,
        )
        inputs = HandoffInput(
            metas=seen.unseen,
            current=current,
            budget=compute_budget(resolved.counter, caps, _native_size(request, resolved, native, seen), current),
            coverage=Coverage(
                thread_id=request.thread_id,
                runs=runs,
                delta=bool(seen.held or seen.never_given),
                earlier_selected=seen.earlier_selected,
                never_given=seen.never_given,
                read_tool=resolved.read_tool,
                search_tool=resolved.search_tool,
            ),
            counter=resolved.counter,
            render=resolved.render,
            policy=request.policy,
            native_tools=resolved.native_tools,
            private_items=private,
        )
        return inputs, resolved, caps

    inputs, resolved, caps = await anyio.to_thread.run_sync(weigh)
    notes = await project_notes(service, tx, caller, row, inputs.counter, inputs.budget.tokens)
    if native and notes_hash(notes) == notes_held(native.provider, native.deliveries):
        notes = None
    since = seen.unseen[0].position if inputs.coverage.delta and seen.unseen else 0
    summaries = [block for block in (await summary_blocks(tx, row)).values() if block.last >= since]
    inputs = replace(inputs, notes=notes, summaries=summaries if seen.unseen else ())
    delivery = Delivery(
        handoff_id=new_id("h"),
        version=row.version,
        last_position=row.thread.last_position,
        provider_thread_id=target.provider_thread_id,
        epoch=native.provider.epoch if native else 0,
        run_id=request.run_id,
        predecessors=delivered_count(native.provider, native.deliveries) if native else 0,
        also_sent=(*(meta.position for meta in system), *([stored_turn.position] if stored_turn else [])),
    )
    warnings = [*budget_warnings(target.model, caps, inputs.budget), *(native.warnings if native else ())]
    return Briefing(inputs, delivery, warnings, resolved.not_carried)


async def _stored_turn(
    tx: Tx, row: ThreadRow, history: Sequence[StoredItemMeta], request: PrepareHandoff, native: NativeThread | None
) -> Item | None:
    """The stored user message that is this request's new turn, and so must not be sent as history too."""
    last = next((meta for meta in reversed(history) if meta.kind is Kind.USER_MESSAGE), None)
    if last is None or (native and was_sent(last.position, addressed_to(native.provider, native.deliveries))):
        return None
    has_text = bool(request.user_text.strip())
    if last is not history[-1] and not (has_text and request.run_id and last.run_id == request.run_id):
        return None
    item = (await tx.items.load(row.key, [last.position]))[last.position]
    return item if not has_text or item.text == request.user_text else None


async def _run_span(tx: Tx, row: ThreadRow, metas: Sequence[StoredItemMeta]) -> tuple[int, int] | None:
    run_ids = [meta.run_id for meta in metas if meta.run_id]
    runs = await tx.records.get_many(RUNS, row.key, run_ids[:1] + run_ids[-1:])
    ordinals = [run.ordinal for run in runs.values()]
    return (min(ordinals), max(ordinals)) if ordinals else None


def _native_size(
    request: PrepareHandoff, resolved: ResolvedTarget, native: NativeThread | None, seen: NativeHistory
) -> NativeSize:
    if native is None:
        return NativeSize()
    target = request.target
    window = target.context_window or resolved.profile.context_window
    usage = native.usage(ModelSelection(target.model, target.options), window, request.reuse_telemetry)
    overhead = AGENT_OVERHEAD.get(native.provider.agent, 0)
    return NativeSize(
        usage, request.native_estimate, resolved.counter.native_thread((e.size for e in seen.held), overhead)
    )
