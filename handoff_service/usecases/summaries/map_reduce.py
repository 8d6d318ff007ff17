"""Turning any amount of a thread into one summary: chunk, ask, and merge until one text is left."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from hashlib import blake2b

import anyio

from handoff_service.core.errors import HandoffError
from handoff_service.core.summaries.prompts import SYSTEM, Chunker, Excerpt, PromptChunk, words_for
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.redaction.thread import Filter
from handoff_service.store.record_types import REPLIES, CachedReply
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.store.tables.threads import ThreadRow, thread_not_found
from handoff_service.summarisers.calls import Ending, failure
from handoff_service.usecases.common.service import Service
from handoff_service.usecases.summaries.model import TOO_LONG, Model

_PAGE_CHARS = 1_000_000
_PAGE_ITEMS = 1_000
_LEAST_SHRINKING = 0.9


class Stage(StrEnum):
    """The step that a compaction is at."""

    WAITING = "waiting"
    ARCHIVING = "archiving"
    SUMMARISING = "summarising"
    MERGING = "merging"
    CONSOLIDATING = "consolidating"


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a compaction has got, as `CompactThread` streams it."""

    stage: Stage
    chunks_done: int = 0
    chunks: int = 0


class MapReduceSummariser:
    """Makes one summary of any amount of text: it summarises chunks, and merges the replies.

    Each reply is stored as it comes, so a later try pays only for what is missing. It counts what it has done.
    """

    def __init__(
        self,
        service: Service,
        row: ThreadRow,
        model: Model,
        chunks: int,
        report: Callable[[Progress], None],
        hide: Filter,
    ) -> None:
        self._service, self._row, self._model, self._report = service, row, model, report
        self._expected, self._hide = chunks, hide
        self._chunker = Chunker(model.counter(), model.prompt_tokens)
        wanted = min(service.settings.summaries.summary_tokens, self._chunker.most_reply_tokens)
        self._reply_tokens = model.reply_tokens(wanted)
        self.chunks = self.chunks_reused = self.model_calls = 0

    async def of_items(self, metas: Sequence[ItemMeta]) -> str:
        summarised = []
        async for chunk in self._chunks(metas):
            self._report(Progress(Stage.SUMMARISING, self.chunks, max(self._expected, self.chunks + 1)))
            calls = self.model_calls
            summarised.append(await self._summarise(chunk))
            self.chunks += 1
            self.chunks_reused += calls == self.model_calls
        return await self.merged(summarised, Stage.MERGING)

    async def merged(self, excerpts: Sequence[Excerpt], stage: Stage) -> str:
        excerpts = [it._replace(text=self._hide.text(it.text)) for it in excerpts]
        while len(excerpts) > 1:
            chunks = await anyio.to_thread.run_sync(self._chunker.add, excerpts) + self._chunker.flush()
            summarised = []
            for done, chunk in enumerate(chunks):
                self._report(Progress(stage, done, len(chunks)))
                summarised.append(await self._summarise(chunk))
            if len(summarised) >= len(excerpts) and _chars(summarised) > _chars(excerpts) * _LEAST_SHRINKING:
                problem = "writes summaries that are too long to merge: lower summaries.summary_tokens"
                raise failure(self._model.endpoint, TOO_LONG, problem)
            excerpts = summarised
        return excerpts[0].text

    async def _chunks(self, metas: Sequence[ItemMeta]) -> AsyncIterator[PromptChunk]:
        for positions in _pages(metas):
            async with self._service.store.read(snapshot=False) as tx:
                items = await tx.items.load(self._row.key, positions)
            if len(items) < len(positions):
                raise thread_not_found(self._row.thread.thread_id)
            for chunk in await anyio.to_thread.run_sync(self._chunker.add_items, map(self._hide.item, items.values())):
                yield chunk
        for chunk in self._chunker.flush():
            yield chunk

    async def _summarise(self, chunk: PromptChunk) -> Excerpt:
        endpoint, store, words = self._model.endpoint, self._service.store, words_for(self._reply_tokens)
        given = (endpoint.model, endpoint.base_url, SYSTEM, chunk.prompt(words))
        key = blake2b("\0".join(given).encode(), digest_size=16).hexdigest()
        async with store.read(snapshot=False) as tx:
            if cached := await tx.records.get(REPLIES, self._row.key, key):
                return chunk.summarised(cached.text)
        try:
            text = await self._ask(chunk.prompt(words))
        except HandoffError as error:
            if error.metadata.get("fault") not in (Ending.LENGTH, TOO_LONG):
                raise
            text = await self._ask(chunk.prompt(words // 2))
        async with store.write() as tx:
            await hold_thread(tx.connection, self._row.key)
            if not await tx.threads.erased_since(self._row):
                await tx.records.put(REPLIES, self._row.key, CachedReply(key, text, chunk.first, chunk.last))
        return chunk.summarised(text)

    async def _ask(self, prompt: str) -> str:
        self.model_calls += 1
        return await self._model.ask(self._service, self._row, SYSTEM, prompt, self._reply_tokens, strict=True)


def _pages(metas: Sequence[ItemMeta]) -> Iterator[list[int]]:
    """Positions, as many at a time as are light to hold in memory."""
    page: list[int] = []
    chars = 0
    for meta in metas:
        if page and (chars + meta.chars > _PAGE_CHARS or len(page) == _PAGE_ITEMS):
            yield page
            page, chars = [], 0
        page.append(meta.position)
        chars += meta.chars
    yield page


def _chars(excerpts: Sequence[Excerpt]) -> int:
    return sum(len(excerpt.text) for excerpt in excerpts)
