"""The rules for adding to a thread, shared by appends, imports and merges."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.handoff.delivery import Delivery, DeliveryState
from handoff_service.core.limits import Limits
from handoff_service.core.thread.digest import digest
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.model import Attempt, ProviderThread, ProviderTurn, Run, RunStatus, Thread
from handoff_service.models.media import with_hashes
from handoff_service.models.tokens import count_tokens
from handoff_service.store import Tx
from handoff_service.store.packing import PackedItem, pack
from handoff_service.store.record_types import ATTEMPTS, DELIVERIES, DELIVERY_TOTALS, PROVIDER_THREADS, RUNS, TURNS
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import new_id, now

_ROOT_NODE = "root"


def packed(item: Item, limits: Limits) -> PackedItem:
    """Count, measure, index and encode an item. This is CPU work: keep it off the event loop."""
    texts = [item.text, item.output, item.command, item.change, *item.paths, item.reply_id]
    texts += [item.state.data_json] if item.state else []
    size = sum(len(text.encode()) for text in texts) + sum(it.size + len(it.url) for it in item.attachments)
    # A command or a change repeats its call's arguments, and is not charged twice.
    arguments = len(item.call.arguments.encode()) - len(item.command) - len(item.change) if item.call else 0
    limits.check("item_bytes", size + max(arguments, 0), "an item's size in bytes")
    item = with_hashes(item)
    return pack(item, digest(item, count_tokens))


class ThreadWriter:
    """Writes to one locked thread within a transaction. Call `finish` after adding items."""

    def __init__(self, tx: Tx, row: ThreadRow, limits: Limits) -> None:
        self.tx = tx
        self.row = row
        self.last_position = row.thread.last_position
        self._limits = limits
        self._now = now()
        self._providers: dict[str, ProviderThread] = {}
        self._runs: dict[str, Run] = {}

    async def provider(self, provider_thread_id: str) -> ProviderThread:
        """Created on first mention."""
        if provider_thread_id not in self._providers:
            stored = await self.tx.records.get(PROVIDER_THREADS, self.row.key, provider_thread_id)
            if stored is None:
                return await self.save_provider(ProviderThread(provider_thread_id))
            self._providers[provider_thread_id] = stored
        return self._providers[provider_thread_id]

    async def update_provider(self, update: ProviderThread) -> None:
        known = await self.provider(update.provider_thread_id)
        if update.native_id is not None and update.native_id != (known.native_id or ""):
            known = replace(known, native_id=update.native_id or None, epoch=known.epoch + bool(known.native_id))
        if update.usage is not None:
            taken_under = update.usage_native_id or known.native_id or ""
            selection = update.selection or known.selection
            known = replace(known, usage=update.usage, selection=selection, usage_native_id=taken_under)
        await self.save_provider(replace(known, agent=update.agent or known.agent))

    async def save_provider(self, provider: ProviderThread) -> ProviderThread:
        await self.tx.records.put(PROVIDER_THREADS, self.row.key, provider)
        self._providers[provider.provider_thread_id] = provider
        return provider

    async def run(self, run_id: str) -> Run:
        """A run that can still be written to."""
        run = self._runs.get(run_id) or await self.tx.records.get(RUNS, self.row.key, run_id)
        if run is None:
            raise run_not_found(run_id)
        if run.status is RunStatus.UNDONE:
            raise HandoffError(Reason.RUN_UNDONE, f"run {run_id!r} was rolled back: start a new run", run_id=run_id)
        return self._runs.setdefault(run_id, run)

    async def update_run(self, update: Run) -> None:
        if update.status is RunStatus.UNDONE:
            raise invalid("a run cannot be appended as undone: call RollBack")
        if await self.tx.records.get(RUNS, self.row.key, update.run_id):
            known = await self.run(update.run_id)
        else:
            newest = await self.tx.records.newest(RUNS, self.row.key, 1)
            known = Run(update.run_id, RunStatus.RUNNING, ordinal=newest[0].ordinal + 1 if newest else 1)
        self._runs[update.run_id] = run = replace(
            known,
            status=update.status or known.status,
            selection=update.selection or known.selection,
            provider_thread_id=update.provider_thread_id or known.provider_thread_id,
        )
        await self.tx.records.put(RUNS, self.row.key, run)

    async def add_attempt(self, attempt: Attempt) -> Attempt:
        run = await self.run(attempt.run_id)
        provider_id = attempt.provider_thread_id or run.provider_thread_id
        native_id = attempt.native_id
        if native_id is None and provider_id:
            native_id = (await self.provider(provider_id)).native_id
        root = attempt.root_node_id or _ROOT_NODE
        attempt = replace(attempt, provider_thread_id=provider_id, native_id=native_id, root_node_id=root)
        await self.tx.records.put(ATTEMPTS, self.row.key, attempt)
        return attempt

    async def add_turn(self, turn: ProviderTurn) -> None:
        self._now += timedelta(microseconds=1)  # so that a batch's later turn is the newer one
        turn = replace(turn, turn_id=turn.turn_id or new_id("u"), report_time=turn.report_time or self._now)
        if attempt := await self._attempt_of(turn):
            turn = replace(
                turn,
                attempt_id=attempt.attempt_id,
                run_id=attempt.run_id,
                provider_thread_id=turn.provider_thread_id or attempt.provider_thread_id,
                node_id=turn.node_id or attempt.root_node_id,
            )
        elif turn.provider_thread_id and turn.usage and not turn.node_id:
            snapshot = ProviderThread(turn.provider_thread_id, usage=turn.usage, selection=turn.selection)
            await self.update_provider(snapshot)
        await self.tx.records.put(TURNS, self.row.key, turn)

    async def put_items(self, items: Sequence[PackedItem]) -> list[PackedItem]:
        """An item at position 0 is new and goes to the end; any other replaces what is there."""
        placed = []
        for item in items:
            self.last_position += not item.position
            provider_id = item.provider_thread_id
            epoch = (await self.provider(provider_id)).epoch if provider_id and item.epoch >= 0 else item.epoch
            position = item.position or self.last_position
            placed.append(item._replace(position=position, revision=self.row.version, epoch=epoch))
        self._limits.check("thread_items", self.last_position, "the number of items in the thread")
        await self.tx.items.put(self.row.key, placed)
        updated = (item.position for item in items if item.position)
        await Summaries(self.tx.records, self.row.key).invalidate(updated, undone=False)
        return placed

    async def undo(self, positions: Sequence[int], run_ids: Sequence[str] = ()) -> list[Delivery]:
        """Hide items from every view, and supersede the handoffs that covered them or served those runs.

        Returns those handoffs as they were.
        """
        await self.tx.items.undo(self.row.key, positions, self.row.version)
        await Summaries(self.tx.records, self.row.key).invalidate(positions, undone=True)
        first, superseded = min(positions, default=self.last_position + 1), []
        async for page in self.tx.records.all_raw(self.row.key, DELIVERIES.name):
            for delivery in (DELIVERIES.parse(record.body) for record in page):
                covered = delivery.last_position >= first or delivery.run_id in run_ids
                if covered and delivery.state is not DeliveryState.SUPERSEDED:
                    superseded.append(delivery)
        ended = (replace(delivery, state=DeliveryState.SUPERSEDED) for delivery in superseded)
        await self.tx.records.put(DELIVERIES, self.row.key, *ended)
        totals = await self.tx.records.all(DELIVERY_TOTALS, self.row.key) if superseded else []
        await self.tx.records.delete(DELIVERY_TOTALS, self.row.key, list(map(DELIVERY_TOTALS.record_id, totals)))
        return superseded

    async def finish(self) -> Thread:
        return await self.tx.threads.advance(self.row, self.last_position, self._now)

    async def _attempt_of(self, turn: ProviderTurn) -> Attempt | None:
        if turn.attempt_id:
            attempt = await self.tx.records.get(ATTEMPTS, self.row.key, turn.attempt_id)
            if attempt is None:
                raise invalid(f"no attempt {turn.attempt_id!r}: append it before or with its turns")
            return attempt
        if not turn.run_id:
            return None
        provider_id = turn.provider_thread_id or (await self.run(turn.run_id)).provider_thread_id
        epoch = (await self.provider(provider_id)).epoch if provider_id else 0
        return await self.add_attempt(Attempt(f"{turn.run_id}/{provider_id}/{epoch}", turn.run_id, provider_id))


def run_not_found(run_id: str) -> HandoffError:
    return HandoffError(Reason.RUN_NOT_FOUND, f"no run {run_id!r} in this thread: append it first", run_id=run_id)
