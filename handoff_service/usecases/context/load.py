"""Loading from the store all that decides a context."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from zlib import crc32

import anyio

from handoff_service.core.context.bounds import LEAST_TRIGGER_SHARE, OutputCaps
from handoff_service.core.context.checkpoint import CheckpointReplay, fingerprint
from handoff_service.core.context.inputs import (
    ContextInput,
    ContextOptions,
    ContextThread,
    context_input,
    prompt_positions,
)
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.errors import invalid
from handoff_service.core.request.new_turn import new_turn, unanswered_request
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.core.thread.projection import system_prompt
from handoff_service.redaction.thread import Filter
from handoff_service.store import Tx
from handoff_service.store.record_types import CUTS, DELIVERIES, MODEL_STATES, PROVIDER_THREADS, StoredCompactionPoint
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.redaction import given_with, load_filter, redacting
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import resolve_target
from handoff_service.usecases.common.turn import loaded_turn
from handoff_service.usecases.context.cache import ContextCache
from handoff_service.usecases.context.messages import PrepareContext
from handoff_service.usecases.context.replay import find_replay
from handoff_service.usecases.knowledge.notes import project_notes
from handoff_service.usecases.summaries.stored import summary_blocks

_POSITION = attrgetter("position")


@dataclass(frozen=True, slots=True)
class LoadedContext:
    """The planner's input, with what the store holds of this target's earlier requests.

    `metas` are all of the thread's, and `state` and `kept` are as they were stored. `native_positions` are the items
    from conversations that an agent or a provider keeps itself. With `as_sent`, the thread's earlier requests were, for
    all that is known, its own messages and nothing else.
    """

    request: PrepareContext
    row: ThreadRow
    metas: Sequence[StoredItemMeta]
    inputs: ContextInput
    state: ModelState
    kept: StoredCompactionPoint
    native_positions: frozenset[int]
    as_sent: bool
    cache: ContextCache
    hide: Filter

    @property
    def in_force(self) -> StoredCompactionPoint:
        """The stored compaction point, or none if the thread has changed under it."""
        kept, inputs = self.kept, self.inputs
        holds = kept.seal == self.seal(kept.cut)
        if kept.awaits_turn:
            after = (meta.kind for meta in inputs.since(kept.cut.through + 1) if meta.kind not in PRIVATE_KINDS)
            holds &= next(after, inputs.turn.kind if inputs.turn else None) is Kind.USER_MESSAGE
        return kept if holds else StoredCompactionPoint(kept.shape)

    def at(self, positions: Iterable[int]) -> list[StoredItemMeta]:
        return [self.metas[bisect_left(self.metas, position, key=_POSITION)] for position in positions]

    def seal(self, cut: CompactionPoint) -> tuple[int, ...]:
        """Numbers that change if the items under a cut do: those of its tail may finish, but none may go.

        They change too if more is now hidden in those of its head.
        """
        head = self.metas[: bisect_right(self.metas, min(cut.tail_position - 1, cut.through), key=_POSITION)]
        seal = bisect_right(self.metas, cut.through, key=_POSITION), max(map(attrgetter("revision"), head), default=0)
        hidden = sorted((at, len(it.hidden)) for at, it in self.hide.holders.items() if at < cut.tail_position)
        return (*seal, crc32(repr(hidden).encode())) if hidden else seal


def check_request(request: PrepareContext) -> None:
    if request.target.provider_thread_id:
        raise invalid("a context is a complete request: leave out target.provider_thread_id, or call PrepareHandoff")
    if request.trigger_share and not LEAST_TRIGGER_SHARE <= request.trigger_share <= 1:
        raise invalid(f"trigger_share must be from {LEAST_TRIGGER_SHARE} to 1")


async def load_context(
    service: Service, caller: Caller, request: PrepareContext, *, checkpoint: bool = True
) -> LoadedContext:
    check_request(request)
    target, caller = request.target, redacting(service, caller, request.target.redact)
    resolved = await anyio.to_thread.run_sync(resolve_target, target, service.settings.models)
    options = ContextOptions(
        trigger_share=request.trigger_share or service.settings.context.trigger_share,
        context_window=target.context_window,
        reserve=request.reserve,
        max_output_tokens=target.max_output_tokens,
        output_caps=OutputCaps(request.max_result_tokens, request.max_reply_tokens),
    )
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        given = given_with((request.user_text, request.system), request.attachments)
        hide = await load_filter(service, tx, caller, row, given)
        metas = hide.metas(await service.cache.metas(tx, row))
        model_key = fingerprint(target.model)
        state = await tx.records.get(MODEL_STATES, row.key, model_key) or ModelState(model_key)
        replay = await find_replay(tx, row, request, resolved.profile) if checkpoint else CheckpointReplay()
        if any(hide.json_text(step.data_json) is not step.data_json for step in replay.steps):
            replay = CheckpointReplay(
                warnings=(f"checkpoint {replay.checkpoint_id} holds a secret, so it is not sent",)
            )
        prompt = tuple(hide.items(await tx.items.load(row.key, prompt_positions(metas))).values())
        turn = await _new_turn(tx, row, metas, request, replay.through)
        own_system = system_prompt(prompt)
        thread = ContextThread(
            thread_id=request.thread_id,
            metas=metas,
            last_position=row.thread.last_position,
            system=hide.text(request.system) or own_system,
            turn=turn and hide.item(turn),
            state=state,
            checkpoint=replace(replay, listed_tools=hide.tools(replay.listed_tools)),
            notes=hide.notes(await project_notes(service, tx, caller, row)),
            summaries=hide.blocks(await summary_blocks(tx, row)),
            prompt=prompt,
        )
        cache = ContextCache(service, row, target.model, hide)
        resolved = replace(hide.target(resolved), counter=cache.counts.counter(resolved.profile))
        inputs = await anyio.to_thread.run_sync(context_input, resolved, thread, options)
        shape = _shape(request, inputs)
        if caller.redact:
            shape = fingerprint(shape, service.settings.redaction.patterns, service.settings.redaction.exceptions)
        is_first = not state.opening and own_system in ("", thread.system)
        return LoadedContext(
            request=request,
            row=row,
            metas=metas,
            inputs=inputs,
            state=state,
            kept=await tx.records.get(CUTS, row.key, shape) or StoredCompactionPoint(shape),
            native_positions=await _native_positions(
                tx, row, metas[bisect_right(metas, state.state_after, key=_POSITION) :]
            ),
            as_sent=is_first and not await tx.records.newest(DELIVERIES, row.key, 1),
            cache=cache,
            hide=hide,
        )


def _shape(request: PrepareContext, inputs: ContextInput) -> str:
    """A hash of all that a compaction point is made for. A request of another shape has a point of its own."""
    target, bounds = request.target, inputs.bounds
    return fingerprint(
        *(target.model, target.format, target.template, inputs.coverage, inputs.checkpoint.checkpoint_id),
        *(bounds.budget.window, bounds.trigger_share, bounds.kept_free, bounds.given_caps),
    )


async def _new_turn(
    tx: Tx, row: ThreadRow, metas: Sequence[StoredItemMeta], request: PrepareContext, compacted_through: int
) -> Item | None:
    position = unanswered_request(metas) or 0
    loaded = await tx.items.load(row.key, [position] if position > compacted_through else [])
    turn = new_turn(request.user_text, request.attachments, loaded.get(position), row.thread.last_position)
    return turn and await loaded_turn(tx, row.key, turn)


async def _native_positions(tx: Tx, row: ThreadRow, metas: Sequence[StoredItemMeta]) -> frozenset[int]:
    providers = await tx.records.get_many(PROVIDER_THREADS, row.key, {meta.provider_thread_id for meta in metas})
    native = {key for key, provider in providers.items() if provider.native_id or provider.agent}
    return frozenset(meta.position for meta in metas if meta.provider_thread_id in native)
