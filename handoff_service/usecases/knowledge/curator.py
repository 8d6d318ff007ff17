"""The curator: the summariser's model reads a thread's messages, never its tool output, and proposes entries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import anyio

from handoff_service.core.errors import HandoffError, invalid
from handoff_service.core.knowledge import curation
from handoff_service.core.knowledge.curation import Merge, Proposal, parse_reply
from handoff_service.core.knowledge.entry import MAX_PROJECT_ENTRIES, PROJECT_FULL, Author, Wording
from handoff_service.core.knowledge.grounding import MESSAGES
from handoff_service.core.limits import MIB
from handoff_service.core.text import one_line
from handoff_service.core.thread.items import Item, Kind, Status
from handoff_service.store import Tx
from handoff_service.store.record_types import CURATOR_PROGRESS, CuratorProgress
from handoff_service.store.tables.items import within_bytes
from handoff_service.store.tables.knowledge import Knowledge
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.redaction import filter_of
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.knowledge.editor import Changed, EntryChanges, KnowledgeEditor, open_editor
from handoff_service.usecases.knowledge.entries import keep_proposal
from handoff_service.usecases.summaries.breaker import is_resting
from handoff_service.usecases.summaries.model import choose_model, has_summariser
from handoff_service.usecases.threads.manage import NamedThread

_REPLY_TOKENS = 2_000
_MOST_CALLS = 10
_MOST_MESSAGES = 400
_MOST_BAD_REPLIES = 3


def curate_if_due(service: Service, caller: Caller, row: ThreadRow) -> None:
    every = service.settings.knowledge.curate_every

    async def work() -> None:
        async with service.store.read(snapshot=False) as tx:
            turns = await tx.items.page(row.key, (await _progress(tx, row)).tried, every, [Kind.USER_MESSAGE])
            if len(turns) < every or await is_resting(tx, row, service.settings.summaries.breaker):
                return
        await curate_entries(service, caller, NamedThread(row.thread.thread_id))

    if every and row.thread.project and has_summariser(service):
        service.jobs.start(_job(row), work)


async def curate_entries(service: Service, caller: Caller, request: NamedThread) -> Changed:
    async with service.store.read(snapshot=False) as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
    if row.thread.worker or not row.thread.project:
        raise invalid("the curator reads only a thread that belongs to a project and is not a worker")
    curator = _Curator(service, caller, row)
    async with service.jobs.lease(_job(row)):
        await curator.run()
    return Changed(curator.changes)


class _Curator:
    """One run of the curator, in which a model reads a thread's new messages and proposes knowledge entries."""

    def __init__(self, service: Service, caller: Caller, row: ThreadRow) -> None:
        self._service, self._caller, self._row = service, caller, row
        self._model = choose_model(service)
        self._progress = CuratorProgress()
        self.changes = EntryChanges()

    async def run(self) -> None:
        async with self._service.store.write() as tx:
            await self._save(tx, replace(await _progress(tx, self._row), tried=self._row.thread.last_position))
        for _ in range(_MOST_CALLS):
            if not (messages := await self._unread()):
                break
            await self._propose(messages)
        else:
            self.changes.warn(f"stopped after {_MOST_CALLS} model calls: curate again to read on")
        try:
            await self._consolidate()
        except HandoffError as error:  # the proposals are stored, and the caller should hear of them
            self.changes.warn(f"entries were not consolidated: {error.message}")

    async def _unread(self) -> list[Item]:
        """The next messages, without any at the end that are still being written."""
        async with self._service.store.read() as tx:
            heads = await tx.items.page(self._row.key, self._progress.read, _MOST_MESSAGES, MESSAGES)
            while heads and heads[-1].status == Status.IN_PROGRESS:
                heads.pop()
            positions = [head.position for head in within_bytes(heads, 4 * MIB)]
            return list((await tx.items.load(self._row.key, positions)).values())

    async def _propose(self, messages: Sequence[Item]) -> None:
        service, row, model = self._service, self._row, self._model
        async with service.store.read(snapshot=False) as tx:
            known = list((await Knowledge(tx.connection, self._caller.tenant).seen_by(row.thread.project)).values())
        hide = await filter_of(service, self._caller, row.thread.thread_id)
        messages, known = list(map(hide.item, messages)), list(map(hide.entry, known))
        prompt, shown = await anyio.to_thread.run_sync(
            curation.proposing_prompt, messages, known, model.counter(), model.prompt_tokens
        )
        done = CuratorProgress(max(shown), self._progress.tried)
        reply = await model.ask(service, row, curation.PROPOSING, prompt, _REPLY_TOKENS)
        try:
            proposals = parse_reply(Proposal, reply)
        except HandoffError:
            again = replace(self._progress, bad_replies=self._progress.bad_replies + 1)
            async with service.store.write() as tx:  # messages that always confuse the model must not block the rest
                await self._save(tx, again if again.bad_replies < _MOST_BAD_REPLIES else done)
            raise
        accepted = await anyio.to_thread.run_sync(self._accepted, proposals, shown)
        async with service.store.write() as tx:
            await self._save(tx, done)
            cited = await tx.items.rows_at(row.key, [source.position for _, source in accepted])
            standing = {head.position for head in cited if not (head.undone or head.erased)}
            async with open_editor(tx, self._caller, row.thread.project, self.changes) as editor:
                for wording, source in accepted:
                    if source.position in standing:
                        await self._keep(editor, wording, source)

    def _accepted(self, proposals: Sequence[Proposal], shown: Mapping[int, Item]) -> list[tuple[Wording, Item]]:
        accepted: list[tuple[Wording, Item]] = []
        for n, proposal in enumerate(proposals):
            try:
                if n >= curation.MOST_PROPOSALS:
                    raise invalid(f"a reply may propose {curation.MOST_PROPOSALS} entries at most")
                accepted.append(proposal.accepted(shown))
            except HandoffError as error:
                self._set_aside(proposal.title, error.message)
        return accepted

    async def _keep(self, editor: KnowledgeEditor, wording: Wording, source: Item) -> None:
        if editor.holding(wording):
            return
        if wording.fingerprint in editor.memory.retired:
            self._set_aside(wording.title, "it was deleted or reworded before")
        elif len(editor.entries) >= MAX_PROJECT_ENTRIES:
            self._set_aside(wording.title, PROJECT_FULL)
        else:
            await keep_proposal(editor, wording, Author.CURATOR, (self._row.thread.thread_id, source.item_id))

    async def _consolidate(self) -> None:
        service, row, model = self._service, self._row, self._model
        async with service.store.read(snapshot=False) as tx:
            entries = await Knowledge(tx.connection, self._caller.tenant).owned_by(row.thread.project)
        if len(entries) <= service.settings.knowledge.max_entries:
            return
        hide = await filter_of(service, self._caller, row.thread.thread_id)
        entries = [entry for entry in entries if hide.entry(entry) == entry]
        prompt, shown = await anyio.to_thread.run_sync(
            curation.merging_prompt, entries, model.counter(), model.prompt_tokens
        )
        if len(shown) < 2:
            return
        merges = parse_reply(Merge, await model.ask(service, row, curation.MERGING, prompt, _REPLY_TOKENS))
        async with (
            service.store.write() as tx,
            open_editor(tx, self._caller, row.thread.project, self.changes) as editor,
        ):
            for merge in merges:
                current = {n: entry for n, entry in shown.items() if editor.entries.get(entry.entry_id) == entry}
                try:
                    wording, parts = merge.accepted(current)
                    if editor.holding(wording) not in (None, *parts):
                        raise invalid("another entry says this already")
                except HandoffError as error:
                    self._set_aside(merge.title, error.message)
                    continue
                for part in parts[:-1]:
                    await editor.delete(part)
                await editor.update(parts[-1].reworded(wording, Author.CURATOR))

    async def _save(self, tx: Tx, progress: CuratorProgress) -> None:
        await hold_thread(tx.connection, self._row.key)
        await tx.records.put(CURATOR_PROGRESS, self._row.key, progress)
        self._progress = progress

    def _set_aside(self, title: str, reason: str) -> None:
        self.changes.warn(f'"{one_line(title, 60)}" is set aside, since {reason}')


def _job(row: ThreadRow) -> str:
    return f"curate/{row.key}"


async def _progress(tx: Tx, row: ThreadRow) -> CuratorProgress:
    """A fork's inherited messages are its parent's to curate."""
    start = row.thread.fork_position or 0
    return await tx.records.get(CURATOR_PROGRESS, row.key, "progress") or CuratorProgress(start, start)
