"""Gathering from the store all that decides a context."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import attrgetter

import anyio

from handoff_service.core.budget.formula import DEFAULT_TOKEN_CAP, Caps, FixedParts, NativeSize, compute_budget
from handoff_service.core.context.bounds import LEAST_TRIGGER_SHARE, ContextLimits, OutputCaps
from handoff_service.core.context.calibration import fit
from handoff_service.core.context.checkpoint import fingerprint
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.context.render import CompactionPoint, ContextInput
from handoff_service.core.errors import invalid
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.request.note import Coverage
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.core.thread.model import Usage
from handoff_service.core.thread.projection import system_prompt
from handoff_service.formats.wire import rules_for
from handoff_service.models.media import measured
from handoff_service.store import Tx
from handoff_service.store.record_types import CUTS, DELIVERIES, MODEL_STATES, PROVIDER_THREADS, StoredCompactionPoint
from handoff_service.store.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import budget_warnings, resolve_target
from handoff_service.usecases.context.cache import ContextCache
from handoff_service.usecases.context.messages import PrepareContext
from handoff_service.usecases.context.replay import Replay, find_replay
from handoff_service.usecases.knowledge.notes import project_notes
from handoff_service.usecases.summaries.stored import summary_blocks

_POSITION = attrgetter("position")


@dataclass(frozen=True, slots=True)
class LoadedContext:
    """`metas` are all of the thread's, and `state` and `kept` are as they were stored.

    `native_threads` are the provider threads that an agent or a provider holds itself. With `as_sent`, the thread's
    earlier requests were, for all that is known, its own messages and nothing else.
    """

    request: PrepareContext
    row: ThreadRow
    metas: Sequence[StoredItemMeta]
    inputs: ContextInput
    state: ModelState
    kept: StoredCompactionPoint
    summaries: Mapping[str, ExtraBlock]
    replay: Replay
    native_threads: frozenset[str]
    as_sent: bool
    cache: ContextCache
    warnings: tuple[str, ...]
    not_carried: tuple[str, ...]

    def between(self, first: int, last: int) -> Sequence[StoredItemMeta]:
        metas = self.metas
        return metas[bisect_left(metas, first, key=_POSITION) : bisect_right(metas, last, key=_POSITION)]

    def seal(self, cut: CompactionPoint) -> tuple[int, int]:
        """An item of the tail may finish, but none may go, and none before the tail may change."""
        revisions = map(attrgetter("revision"), self.between(0, min(cut.tail_position - 1, cut.through)))
        return bisect_right(self.metas, cut.through, key=_POSITION), max(revisions, default=0)


def check_request(request: PrepareContext) -> None:
    if request.target.provider_thread_id:
        raise invalid("a context is a complete request: leave out target.provider_thread_id, or call PrepareHandoff")
    if request.trigger_share and not LEAST_TRIGGER_SHARE <= request.trigger_share <= 1:
        raise invalid(f"trigger_share must be from {LEAST_TRIGGER_SHARE} to 1")


async def gather(
    service: Service, caller: Caller, request: PrepareContext, *, checkpoint: bool = True
) -> LoadedContext:
    check_request(request)
    target = request.target
    resolved = await anyio.to_thread.run_sync(resolve_target, target, service.settings.models)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        metas = await service.cache.metas(tx, row)
        model_key = fingerprint(target.model)
        state = await tx.records.get(MODEL_STATES, row.key, model_key) or ModelState(model_key)
        replay = await find_replay(tx, row, request, resolved.profile) if checkpoint else Replay()
        leading = list(takewhile(lambda it: it.kind is Kind.SYSTEM_MESSAGE or it.kind in PRIVATE_KINDS, metas))
        prompts = [meta.position for meta in leading if meta.kind is Kind.SYSTEM_MESSAGE]
        own_system = system_prompt((await tx.items.load(row.key, prompts)).values())
        history = metas[bisect_right(metas, max([replay.through, *prompts]), key=_POSITION) :]
        turn = await _new_turn(tx, row, history, request)
        if turn:
            history = history[: bisect_left(history, turn.position, key=_POSITION)]
        if not (turn or replay.steps or any(meta.kind not in PRIVATE_KINDS for meta in history)):
            raise invalid("there is nothing to send: the thread has no messages, so give user_text")

        cache = ContextCache(service, row, target.model)
        listed = tuple(it for it in replay.listed_tools if it.name not in {tool.name for tool in resolved.tools})
        system, tools = request.system or own_system, resolved.tools + listed
        caps = Caps(context_window=target.context_window, reserve=request.reserve)
        stated = state.window_under(target.context_window or resolved.profile.context_window or 0)

        def weigh() -> ContextInput:
            counter = cache.counter(resolved.profile)
            current = FixedParts(turn.text if turn else "", turn.attachments if turn else (), system, tools)
            bounds = ContextLimits(
                budget=compute_budget(counter, caps, NativeSize(Usage(max_tokens=stated)), current),
                trigger_share=request.trigger_share or service.settings.context.trigger_share,
                kept_free=max(request.reserve or 0, target.max_output_tokens),
                given_caps=OutputCaps(request.max_result_tokens, request.max_reply_tokens),
                calibration=fit(state.samples, counter.factor),
                ceiling=state.overflow.ceiling if state.overflow else None,
            )
            return ContextInput(
                metas=history,
                turn=turn,
                last_position=row.thread.last_position,
                system=system,
                tools=tools,
                bounds=bounds,
                coverage=Coverage(request.thread_id, read_tool=resolved.read_tool, search_tool=resolved.search_tool),
                counter=counter,
                render=resolved.render,
                has_roles=rules_for(target.format, resolved.profile).has_roles,
                checkpoint=replay.steps,
                checkpoint_tokens=replay.tokens + counter.tools(replay.inline_tools),
                checkpoint_through=replay.through,
            )

        inputs = await anyio.to_thread.run_sync(weigh)
        bounds, budget = inputs.bounds, inputs.bounds.budget
        # Only terms that stay the same from turn to turn decide the notes' room, so that their bytes do too.
        room = min(DEFAULT_TOKEN_CAP, max(0, budget.window - budget.system_tokens - budget.tool_tokens) // 2)
        inputs = replace(inputs, notes=await project_notes(service, tx, caller, row, inputs.counter, room))
        shape = fingerprint(
            *(target.model, target.format, target.template, inputs.coverage, replay.checkpoint_id),
            *(budget.window, bounds.trigger_share, bounds.kept_free, bounds.given_caps),
        )
        holders = {
            meta.provider_thread_id for meta in history[bisect_right(history, state.state_after, key=_POSITION) :]
        }
        providers = await tx.records.get_many(PROVIDER_THREADS, row.key, holders)
        is_first = not state.opening and (system == own_system or not own_system)
        return LoadedContext(
            request=request,
            row=row,
            metas=metas,
            inputs=inputs,
            state=state,
            kept=await tx.records.get(CUTS, row.key, shape) or StoredCompactionPoint(shape),
            summaries={key: it for key, it in (await summary_blocks(tx, row)).items() if it.last > replay.through},
            replay=replay,
            native_threads=frozenset(key for key, it in providers.items() if it.native_id or it.agent),
            as_sent=is_first and not await tx.records.newest(DELIVERIES, row.key, 1),
            cache=cache,
            warnings=(*budget_warnings(target.model, caps, budget), *replay.warnings),
            not_carried=resolved.not_carried,
        )


async def _new_turn(tx: Tx, row: ThreadRow, history: Sequence[StoredItemMeta], request: PrepareContext) -> Item | None:
    """A user message that ends the thread is the new turn, unless the request brings a different one."""
    last = next((meta for meta in reversed(history) if meta.kind not in PRIVATE_KINDS), None)
    text = request.user_text if request.user_text.strip() else ""
    turn = Item(Kind.USER_MESSAGE, text, position=row.thread.last_position + 1) if text or request.attachments else None
    if last and last.kind is Kind.USER_MESSAGE:
        stored = (await tx.items.load(row.key, [last.position]))[last.position]
        turn = stored if text in ("", stored.text) else turn
    if turn and (attachments := request.attachments or turn.attachments):
        return replace(turn, attachments=await anyio.to_thread.run_sync(lambda: tuple(map(measured, attachments))))
    return turn
