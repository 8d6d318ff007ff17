"""Creating, finding, listing and deleting threads."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b

import anyio

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.limits import MIB
from handoff_service.core.text import compact_json
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.model import ProviderThread, Run, Thread
from handoff_service.store import Tx
from handoff_service.store.record_types import DELIVERIES, PROVIDER_THREADS, RUNS, SAVED_RESPONSES, SavedResponse
from handoff_service.store.tables.items import within_bytes
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.agents.files import remove_launch_files
from handoff_service.usecases.common.idempotency import IdempotencyRecord
from handoff_service.usecases.common.paging import cursor_in, page_size, page_token
from handoff_service.usecases.common.service import DEFAULT_TENANT, Caller, Service, new_id, now
from handoff_service.usecases.ingest.redaction import StoringFilter

MAX_TITLE_CHARS = 500
_LISTED_RUNS = 50
_SCRUB_SECONDS = 3


@dataclass(frozen=True, slots=True)
class CreateThread:
    """The request of `CreateThread`."""

    request_id: str = ""
    thread_id: str = ""
    title: str = ""
    project: str = ""
    parent_thread_id: str = ""


@dataclass(frozen=True, slots=True)
class NamedThread:
    """A request that only names a thread."""

    thread_id: str


@dataclass(frozen=True, slots=True)
class OneThread:
    """A response that holds one thread."""

    thread: Thread


@dataclass(frozen=True, slots=True)
class ThreadDetails:
    """The response of `GetThread`."""

    thread: Thread
    runs: tuple[Run, ...]
    provider_threads: tuple[ProviderThread, ...]


@dataclass(frozen=True, slots=True)
class ListThreads:
    """The request of `ListThreads`."""

    project: str = ""
    page_size: int = 0
    page_token: str = ""


@dataclass(frozen=True, slots=True)
class ThreadPage:
    """The response of `ListThreads`."""

    threads: tuple[Thread, ...]
    next_page_token: str


@dataclass(frozen=True, slots=True)
class ListItems:
    """The request of `ListItems`."""

    thread_id: str
    page_size: int = 0
    page_token: str = ""


@dataclass(frozen=True, slots=True)
class ItemPage:
    """The response of `ListItems`."""

    items: tuple[Item, ...]
    next_page_token: str


async def create_thread(service: Service, caller: Caller, request: CreateThread) -> OneThread:
    idempotency = IdempotencyRecord(request)
    # An id that follows from the request's own lets a retry find the thread that the first try made.
    thread_id = request.thread_id or (derived_id(request.request_id) if request.request_id else new_id("t"))
    title = await title_to_store(service, request.title)
    async with service.store.write() as tx:
        project, parent = request.project, request.parent_thread_id
        if parent:
            parent_row = await tx.threads.get(caller.tenant, parent)
            project = project or parent_row.thread.project
        thread = Thread(thread_id, title, project, parent, worker=bool(parent))
        if row := await tx.threads.create(caller.tenant, thread, now()):
            return await idempotency.keep(tx, row.key, OneThread(row.thread))
        if first := await idempotency.replay(tx, (await tx.threads.get(caller.tenant, thread_id)).key, OneThread):
            return first
        raise thread_exists(thread_id)


async def get_thread(service: Service, caller: Caller, request: NamedThread) -> ThreadDetails:
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        providers = await tx.records.all(PROVIDER_THREADS, row.key)
        return ThreadDetails(row.thread, await newest_runs(tx, row), tuple(providers))


async def list_threads(service: Service, caller: Caller, request: ListThreads) -> ThreadPage:
    size, query = page_size(request.page_size, 50, 500), ("threads", request.project)
    before = cursor_in(request.page_token, *query)
    async with service.store.read(snapshot=False) as tx:
        rows = await tx.threads.page(caller.tenant, request.project or None, before, size + 1)
    token = page_token(rows[size - 1].key, *query) if len(rows) > size else ""
    return ThreadPage(tuple(row.thread for row in rows[:size]), token)


async def list_items(service: Service, caller: Caller, request: ListItems) -> ItemPage:
    size, query = page_size(request.page_size, 100, 1000), ("items", request.thread_id)
    after = cursor_in(request.page_token, *query)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        item_rows = await tx.items.page(row.key, after, size + 1)
        page = within_bytes(item_rows[:size], 3 * MIB)
        items = await tx.items.load(row.key, [item_row.position for item_row in page if not item_row.pruned])
        page = within_bytes([item_row.with_blobs(items.get(item_row.position)) for item_row in page], 3 * MIB)
        items = await tx.blobs.fill(row.key, (items[item_row.position] for item_row in page if not item_row.pruned))
    return ItemPage(tuple(items.values()), page_token(page[-1].position, *query) if len(item_rows) > len(page) else "")


async def delete_thread(service: Service, caller: Caller, request: NamedThread) -> None:
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        handoff_ids = {it.record_id async for page in tx.records.all_raw(row.key, DELIVERIES.name) for it in page}
    await service.store.delete_thread(caller.tenant, row)
    await _forget_title(service, caller, row.thread)
    service.forget(row.key)
    await service.store.scrub(_SCRUB_SECONDS, thorough=not service.jobs.enabled)  # a server's timer does the rest
    if caller.tenant == DEFAULT_TENANT:  # the files are this machine's user's, and no other tenant's to remove
        await anyio.to_thread.run_sync(remove_launch_files, request.thread_id, service.settings, handoff_ids)


async def _forget_title(service: Service, caller: Caller, fork: Thread) -> None:
    """The response that made a fork is saved with its parent, and must stay there for retries."""
    if fork.fork_position is None or not fork.title:
        return
    untitled: list[SavedResponse] = []
    async with service.store.read() as tx:
        if (parent := await tx.threads.find(caller.tenant, fork.parent_thread_id)) is None:
            return
        async for page in tx.records.all_raw(parent.key, SAVED_RESPONSES.name):
            for saved in (SAVED_RESPONSES.parse(record.body) for record in page if "fork_position" in record.body):
                response = json.loads(saved.response_json)
                if response.get("thread", {}).get("thread_id") == fork.thread_id and response["thread"].pop(
                    "title", ""
                ):
                    untitled.append(replace(saved, response_json=compact_json(response)))
    if untitled:
        with suppress(HandoffError):  # the parent was deleted too, or the disk is full
            async with service.store.write(deleting=True) as tx:
                await hold_thread(tx.connection, parent.key)
                await tx.records.put(SAVED_RESPONSES, parent.key, *untitled)


async def newest_runs(tx: Tx, row: ThreadRow) -> tuple[Run, ...]:
    return tuple(reversed(await tx.records.newest(RUNS, row.key, _LISTED_RUNS)))


def derived_id(*parts: str) -> str:
    return f"t{blake2b(repr(parts).encode(), digest_size=8).hexdigest()}"


def checked_title(title: str) -> str:
    if len(title) > MAX_TITLE_CHARS:
        raise invalid(f"the title is too long: use at most {MAX_TITLE_CHARS} characters")
    return title


async def title_to_store(service: Service, title: str) -> str:
    """A caller's title, checked, and redacted if the settings ask for that."""
    title, hide = checked_title(title), StoringFilter(service)
    return await anyio.to_thread.run_sync(hide.text, title) if hide.is_on else title


def thread_exists(thread_id: str) -> HandoffError:
    return HandoffError(Reason.THREAD_EXISTS, f"thread {thread_id!r} exists: choose another id", thread_id=thread_id)
