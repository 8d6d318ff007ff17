"""Loading from the store all that decides a handoff."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

import anyio

from handoff_service.core.budget.formula import Caps, NativeSize
from handoff_service.core.errors import invalid
from handoff_service.core.handoff.delivery import Delivery
from handoff_service.core.handoff.native import NativeHistory
from handoff_service.core.handoff.plan import HandoffInput
from handoff_service.core.request.new_turn import new_turn, unanswered_request
from handoff_service.core.request.note import Coverage
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.meta import StoredItemMeta, split_instructions
from handoff_service.core.thread.model import ModelSelection
from handoff_service.core.thread.projection import system_prompt
from handoff_service.formats.agents import AGENT_OVERHEAD
from handoff_service.redaction.thread import Filter
from handoff_service.store import Tx
from handoff_service.store.record_types import RUNS
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import resolve_target
from handoff_service.usecases.common.turn import loaded_turn
from handoff_service.usecases.handoff.messages import PrepareHandoff
from handoff_service.usecases.handoff.native import NativeThread, load_native_thread
from handoff_service.usecases.knowledge.notes import project_notes
from handoff_service.usecases.summaries.stored import summary_blocks

_POSITION, _RUN_ID, _SIZE = attrgetter("position"), attrgetter("run_id"), attrgetter("size")


async def load_handoff(
    service: Service,
    tx: Tx,
    caller: Caller,
    row: ThreadRow,
    metas: Sequence[StoredItemMeta],
    request: PrepareHandoff,
    handoff_id: str,
    hide: Filter,
) -> tuple[HandoffInput, Delivery, Sequence[str]]:
    """The planner's input, the handoff's record without its selection, and any warnings about the native thread."""
    target = request.target
    if request.replace_native_thread and not target.provider_thread_id:
        raise invalid("replace_native_thread needs target.provider_thread_id")
    resolved = await anyio.to_thread.run_sync(resolve_target, target, service.settings.models, request.accounting)
    metas = hide.metas(metas)
    native = None
    if target.provider_thread_id:
        native = await load_native_thread(tx, row.key, target.provider_thread_id, fresh=request.replace_native_thread)

    system, history = split_instructions(metas)
    private = len(metas) - len(system) - len(history)
    turn = await _new_turn(tx, row, history, request, native)
    stored_turn = [turn.position] if turn and turn.position <= row.thread.last_position else []
    if stored_turn:
        del history[bisect_left(history, stored_turn[0], key=_POSITION)]
    seen = NativeHistory([], history, [])
    if native:
        seen, system = native.totals.history(history), native.totals.history(system).unseen
        first_unseen = seen.unseen[0].position if seen.unseen else row.thread.last_position
        private = sum(
            meta.kind in PRIVATE_KINDS for meta in metas[bisect_left(metas, first_unseen + 1, key=_POSITION) :]
        )
    system_items = {} if request.system else await tx.items.load(row.key, [meta.position for meta in system])
    delta = bool(seen.held or seen.never_given)
    summaries = hide.blocks(await summary_blocks(tx, row)).values() if seen.unseen else ()

    inputs = HandoffInput(
        target=hide.target(resolved),
        metas=seen.unseen,
        system=hide.text(request.system) or system_prompt(hide.items(system_items).values()),
        turn=turn and hide.item(turn),
        caps=Caps(
            token_cap=None if request.lift_token_cap else request.token_cap,
            context_window=target.context_window,
            reserve=request.reserve,
            max_output_tokens=target.max_output_tokens,
        ),
        coverage=Coverage(
            thread_id=request.thread_id,
            runs=await _run_span(tx, row, seen.unseen),
            delta=delta,
            earlier_selected=native.totals.selected_count if native else 0,
            never_given=seen.never_given,
            read_tool=resolved.read_tool,
            search_tool=resolved.search_tool,
        ),
        policy=request.policy,
        notes=hide.notes(await project_notes(service, tx, caller, row)),
        summaries=[block for block in summaries if not delta or block.last >= seen.unseen[0].position],
        private_items=private,
        native=_native_size(request, resolved, native, seen) if native else NativeSize(),
        held_notes=native.totals.notes if native else "",
        told_marker=native.totals.marker if native else "",
    )
    delivery = Delivery(
        handoff_id=handoff_id,
        version=row.version,
        last_position=row.thread.last_position,
        provider_thread_id=target.provider_thread_id,
        epoch=native.provider.epoch if native else 0,
        run_id=request.run_id,
        predecessors=native.totals.delivered if native else 0,
        also_sent=(*(meta.position for meta in system), *stored_turn),
    )
    return inputs, delivery, native.warnings if native else ()


async def _new_turn(
    tx: Tx, row: ThreadRow, history: Sequence[StoredItemMeta], request: PrepareHandoff, native: NativeThread | None
) -> Item | None:
    """A run's own request is its new turn even after a failed try at it. One that the target was sent is not."""
    position = unanswered_request(history)
    if request.run_id and request.user_text.strip():
        last = next((meta for meta in reversed(history) if meta.kind is Kind.USER_MESSAGE), None)
        position = last.position if last and last.run_id == request.run_id else position
    stored = None
    if position and not (native and native.totals.was_sent(position)):
        stored = (await tx.items.load(row.key, [position]))[position]
    turn = new_turn(request.user_text, request.attachments, stored, row.thread.last_position)
    return turn and await loaded_turn(tx, row.key, turn)


async def _run_span(tx: Tx, row: ThreadRow, metas: Sequence[StoredItemMeta]) -> tuple[int, int] | None:
    """The ordinals of the first and the last run among the items."""
    run_ids = [next(filter(None, map(_RUN_ID, ordered)), "") for ordered in (metas, reversed(metas))]
    ordinals = [run.ordinal for run in (await tx.records.get_many(RUNS, row.key, run_ids)).values()]
    return (min(ordinals), max(ordinals)) if ordinals else None


def _native_size(
    request: PrepareHandoff, resolved: ResolvedTarget, native: NativeThread, seen: NativeHistory
) -> NativeSize:
    target = request.target
    window = target.context_window or resolved.profile.context_window
    usage = native.usage(ModelSelection(target.model, target.options), window, request.reuse_telemetry)
    if usage or request.native_estimate is not None:
        return NativeSize(usage, request.native_estimate)
    overhead = AGENT_OVERHEAD.get(native.provider.agent, 0)
    counted = resolved.counter.native_thread(map(_SIZE, seen.held), overhead)
    if resolved.profile.media and not resolved.counter.worst_case:  # a flat price would make too much of old images
        attached = filter(None, map(attrgetter("attachments"), seen.held))
        counted += resolved.counter.attachments(it for files in attached for it in files if it.has_content)
    return NativeSize(counted=counted)
