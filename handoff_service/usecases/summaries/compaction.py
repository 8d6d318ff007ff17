"""One compaction: what it covers, and doing it so that it is stored whole or not at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.summaries.coverage import (
    Summary,
    older_part_end,
    outermost,
    to_consolidate,
    tokens_of,
    uncovered,
)
from handoff_service.core.summaries.prompts import LABEL_TOKENS, Chunker, Excerpt
from handoff_service.core.thread.meta import StoredItemMeta, split_system
from handoff_service.models.tokens import count_tokens
from handoff_service.store.tables.pruning import changed_since
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow, thread_not_found
from handoff_service.usecases.common.redaction import filter_of
from handoff_service.usecases.common.service import Caller, Service, new_id, now
from handoff_service.usecases.summaries.archive import archive
from handoff_service.usecases.summaries.lease import POLL_SECONDS, CompactionLease, cancelled, permitted
from handoff_service.usecases.summaries.map_reduce import MapReduceSummariser, Progress, Stage
from handoff_service.usecases.summaries.model import Model


@dataclass(frozen=True, slots=True)
class Reach:
    """How far to summarise: `through_position`, else all but the recent tokens. Under `least_tokens`, not at all."""

    keep_recent_tokens: int
    through_position: int | None = None
    least_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Statistics:
    """What a compaction would cover, and how many prompts it would take."""

    model: str
    context_window: int
    item_count: int
    tokens: int
    chunks: int
    first_position: int
    last_position: int


@dataclass(frozen=True, slots=True)
class Result:
    """The summaries that a compaction made, and what it cost."""

    summaries: tuple[Summary, ...]
    tokens_before: int
    tokens_after: int
    chunks: int = 0
    chunks_reused: int = 0
    model_calls: int = 0
    archive_files: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Work:
    """A thread at one version. Each of the `stretches` is to become one summary."""

    row: ThreadRow
    history: Sequence[StoredItemMeta]
    summaries: Sequence[Summary]
    stretches: Sequence[Sequence[StoredItemMeta]]

    def size_with(self, summaries: Sequence[Summary]) -> int:
        rest = uncovered(self.history, summaries, self.row.thread.last_position)
        return sum(summary.tokens for summary in summaries) + tokens_of(rest)


class Compaction:
    """One job of summarising a thread's older part with one model."""

    def __init__(self, service: Service, caller: Caller, row: ThreadRow, model: Model, reach: Reach) -> None:
        self._service, self._caller, self._row, self._model, self._reach = service, caller, row, model, reach

    async def survey(self) -> Work:
        reach = self._reach
        async with self._service.store.read() as tx:
            row = self._same(await tx.threads.get(self._caller.tenant, self._row.thread.thread_id))
            metas = await self._service.cache.metas(tx, row)
            summaries = await Summaries(tx.records, row.key).holding()
        _, history = split_system(metas)
        last = reach.through_position
        if last is None:
            last = older_part_end(history, reach.keep_recent_tokens)
        stretches = uncovered(history, summaries, last)
        return Work(row, history, summaries, stretches if tokens_of(stretches) >= reach.least_tokens else ())

    def statistics(self, work: Work) -> Statistics:
        model, stretches = self._model, work.stretches
        counter = model.counter()
        room = Chunker(counter, model.prompt_tokens).room
        sizes = (counter.estimate(tokens_of([part]) + LABEL_TOKENS * len(part), 0).tokens for part in stretches)
        return Statistics(
            model=model.endpoint.model,
            context_window=model.window,
            item_count=sum(map(len, stretches)),
            tokens=tokens_of(stretches),
            chunks=sum(ceil(size / room) for size in sizes),
            first_position=stretches[0][0].position if stretches else 0,
            last_position=stretches[-1][-1].position if stretches else 0,
        )

    async def run(self, report: Callable[[Progress], None] = lambda _: None, *, wait: bool = True) -> Result:
        """Without `wait`, this fails with `JOB_RUNNING` if the thread is being compacted."""
        told = False
        while True:
            try:
                async with permitted(self._service, self._row.key) as lease:
                    while (result := await self._attempt(lease, report)) is None:
                        pass
                    return result
            except HandoffError as error:
                if not wait or error.reason is not Reason.JOB_RUNNING:
                    raise
            if not told:
                told = True
                report(Progress(Stage.WAITING))
            await anyio.sleep(POLL_SECONDS)

    async def _attempt(self, lease: CompactionLease, report: Callable[[Progress], None]) -> Result | None:
        """None if an item changed while it was being summarised."""
        service, work = self._service, await self.survey()
        before = work.size_with(work.summaries)
        if not work.stretches:
            return Result((), before, before)
        files: tuple[str, ...] = ()
        if folder := service.settings.summaries.archive_folder:
            report(Progress(Stage.ARCHIVING))
            async with service.store.read() as tx:
                row = self._same(await tx.threads.get(self._caller.tenant, work.row.thread.thread_id))
                files = await archive(tx, self._caller, row, folder)

        chunks = (await anyio.to_thread.run_sync(self.statistics, work)).chunks
        hide = await filter_of(service, self._caller, work.row.thread.thread_id)
        summariser = MapReduceSummariser(service, work.row, self._model, chunks, report, hide)
        new = [await self._of_items(summariser, work, stretch) for stretch in work.stretches]
        at_least = service.settings.summaries.consolidate_at
        while parts := to_consolidate(holding := outermost([*work.summaries, *new]), work.history, at_least):
            new.append(await self._of_summaries(summariser, work, parts))
        if not await self._store(lease, work, new):
            return None
        counts = (summariser.chunks, summariser.chunks_reused, summariser.model_calls)
        return Result(tuple(outermost(new)), before, work.size_with(holding), *counts, files)

    async def _of_items(self, summariser: MapReduceSummariser, work: Work, metas: Sequence[StoredItemMeta]) -> Summary:
        text = await summariser.of_items(metas)
        return Summary(
            *(new_id("s"), metas[0].position, metas[-1].position, text),
            model=self._model.endpoint.model,
            item_count=len(metas),
            item_tokens=tokens_of([metas]),
            tokens=count_tokens(text),
            create_time=now(),
            item_time=work.row.thread.update_time,
        )

    async def _of_summaries(self, summariser: MapReduceSummariser, work: Work, parts: Sequence[Summary]) -> Summary:
        excerpts = [Excerpt(part.block.label, part.text, part.first_position, part.last_position) for part in parts]
        text = await summariser.merged(excerpts, Stage.CONSOLIDATING)
        return Summary(
            *(new_id("s"), parts[0].first_position, parts[-1].last_position, text),
            generation=parts[0].generation + 1,
            model=self._model.endpoint.model,
            item_count=sum(part.item_count for part in parts),
            item_tokens=sum(part.item_tokens for part in parts),
            tokens=count_tokens(text),
            pruned=any(part.pruned for part in parts),
            create_time=now(),
            item_time=work.row.thread.update_time,
        )

    async def _store(self, lease: CompactionLease, work: Work, new: Sequence[Summary]) -> bool:
        async with self._service.store.write() as tx:
            row = self._same(await tx.threads.lock(self._caller.tenant, work.row.thread.thread_id))
            if not await lease.is_valid(tx):
                raise cancelled()
            changed = await changed_since(tx.connection, row.key, work.row.version, work.row.thread.last_position)
            if any(summary.covers_any(changed) for summary in new):
                return False
            await Summaries(tx.records, row.key).change(put=new)
            return True

    def _same(self, row: ThreadRow) -> ThreadRow:
        """A thread that was deleted and made again under its id is another thread."""
        if row.key != self._row.key:
            raise thread_not_found(row.thread.thread_id)
        return row
