"""One compaction of a thread at a time, across servers, and cancelling it from any of them."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.store import Tx
from handoff_service.store.tables import leases
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.threads.manage import NamedThread

POLL_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Cancelled:
    """The response of `CancelCompaction`."""

    was_running: bool


@dataclass(frozen=True, slots=True)
class CompactionLease:
    """The right to store summaries. A cancel revokes it, and so does the next compaction to get the lease."""

    thread_key: int
    holder: str

    async def is_valid(self, tx: Tx) -> bool:
        return await leases.holder(tx.connection, _storing_lease_name(self.thread_key)) == self.holder


@asynccontextmanager
async def permitted(service: Service, thread_key: int) -> AsyncIterator[CompactionLease]:
    """Fails with `JOB_RUNNING` while another has its turn, and stops the body with `CANCELLED` if that is asked."""
    lease, name = CompactionLease(thread_key, secrets.token_hex(8)), _storing_lease_name(thread_key)
    async with service.jobs.lease(_lease_name(thread_key)):
        try:
            async with service.store.write() as tx:
                await leases.revoke(tx.connection, name)
                await leases.claim(tx.connection, name, lease.holder, 0)
            with anyio.CancelScope() as body:
                watcher = asyncio.create_task(_watch(service, lease, body))
                try:
                    yield lease
                finally:
                    watcher.cancel()
            if body.cancelled_caught:
                raise cancelled()
        finally:
            with anyio.CancelScope(shield=True), suppress(HandoffError):
                async with service.store.write() as tx:
                    await leases.release(tx.connection, name, lease.holder)


async def cancel_compaction(service: Service, caller: Caller, request: NamedThread) -> Cancelled:
    async with service.store.write() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        await hold_thread(tx.connection, row.key)  # a compaction stores its summaries wholly before this, or never
        revoked = await leases.revoke(tx.connection, _storing_lease_name(row.key))
        return Cancelled(revoked and bool(await leases.holder(tx.connection, _lease_name(row.key), live=True)))


def cancelled() -> HandoffError:
    return HandoffError(Reason.CANCELLED, "the compaction was cancelled: run it again to go on from where it stopped")


async def _watch(service: Service, lease: CompactionLease, body: anyio.CancelScope) -> None:
    while not body.cancel_called:
        await asyncio.sleep(POLL_SECONDS)
        with suppress(HandoffError):
            async with service.store.read(snapshot=False) as tx:
                if not await lease.is_valid(tx):
                    body.cancel()


def _lease_name(thread_key: int) -> str:
    return f"compact:{thread_key}"


def _storing_lease_name(thread_key: int) -> str:
    return f"compact-permit:{thread_key}"
