"""What every use case is given: the service's parts, and who is calling."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError
from handoff_service.core.read.readable import Readable
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.terms import forget_words
from handoff_service.redaction.scanner import Scanner
from handoff_service.redaction.thread import ThreadSecrets
from handoff_service.store import Store, open_store
from handoff_service.store.bulk import small_call as small_call
from handoff_service.usecases.common.cache import MetaCache, ThreadCache
from handoff_service.usecases.common.deadlines import Deadlines
from handoff_service.usecases.common.jobs import Jobs
from handoff_service.usecases.common.rates import Rates

DEFAULT_TENANT = "default"


class Scope(StrEnum):
    """A right that an API key can have."""

    READ = "read"
    WRITE = "write"
    DELETE = "delete"


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a call, and what they may do. With a `thread_id`, they hold a read token for that thread alone.

    With `redact`, secrets are hidden in all that the call sends to a model.
    """

    tenant: str = DEFAULT_TENANT
    scopes: frozenset[Scope] = frozenset(Scope)
    thread_id: str = ""
    key_id: str = ""
    redact: bool = False


class Service:
    """The running service's shared parts: its store, settings, background jobs, rate limits and caches."""

    def __init__(self, store: Store, settings: Settings, jobs: Jobs, deadlines: Deadlines | None = None) -> None:
        self.store = store
        self.settings = settings
        self.jobs = jobs
        self.deadlines = deadlines or Deadlines()
        self.rates = Rates(settings.limits.calls_per_minute, self.deadlines)
        self.cache = MetaCache(settings.cache_bytes)
        # By thread and model: the items, by position and revision, and the token counts of its last context or handoff.
        self.contexts: ThreadCache[tuple[dict[tuple[int, int], Item], dict[str, int]]] = ThreadCache(
            settings.cache_bytes // 2
        )
        self.large_items: ThreadCache[tuple[Item, Readable]] = ThreadCache(settings.cache_bytes // 4)
        self.scanner = Scanner(settings.redaction.patterns, settings.redaction.exceptions)
        self.secrets: ThreadCache[ThreadSecrets] = ThreadCache(settings.cache_bytes // 4)

    def cached_threads(self) -> set[int]:
        """The keys of the threads of which this process has anything cached."""
        return self.cache.threads() | self.contexts.threads() | self.large_items.threads() | self.secrets.threads()

    def forget(self, thread_key: int) -> None:
        """Drop all that this process has cached of a thread, once some of its text was deleted."""
        for cache in (self.cache, self.contexts, self.large_items, self.secrets):
            cache.forget(thread_key)
        forget_words()


@asynccontextmanager
async def open_service(
    settings: Settings, *, background: bool = False, deadlines: Deadlines | None = None
) -> AsyncIterator[Service]:
    """Only a server, which outlives its calls, should run `background` jobs. Its workers share `deadlines`."""
    async with open_store(settings.database) as store:
        if not background:  # a server does this on its timer
            with suppress(HandoffError):
                await store.undo_abandoned()
        jobs = Jobs(store, enabled=background)
        try:
            yield Service(store, settings, jobs, deadlines)
        finally:
            await jobs.stop()


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    return f"{prefix}{secrets.token_hex(8)}"
