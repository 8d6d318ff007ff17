"""Deciding whether a call is redacted, and loading the filter that does it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import anyio

from handoff_service.core.limits import MIB
from handoff_service.core.thread.items import Attachment, Item, Kind
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.redaction.redactor import Redactor, may_be_text
from handoff_service.redaction.scanner import KnownSecrets
from handoff_service.redaction.thread import Filter, SecretFilter, ThreadSecrets
from handoff_service.store import Tx, bulk
from handoff_service.store.tables.items import pages_within
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import with_sizes

_PAGE_BYTES = 8 * MIB
_PAGE_ITEMS = 2_000


def redacting(service: Service, caller: Caller, asked: bool = False) -> Caller:
    """The caller, with `redact` set if the request, the caller's token or the settings call for it."""
    return replace(caller, redact=True) if asked or service.settings.redaction.enforced else caller


def given_with(texts: Iterable[str], attachments: tuple[Attachment, ...]) -> list[Item]:
    """A request's own texts and files as items, for `load_filter`."""
    return [*(Item(Kind.USER_MESSAGE, text) for text in texts), Item(Kind.USER_MESSAGE, attachments=attachments)]


async def load_filter(service: Service, tx: Tx, caller: Caller, row: ThreadRow, given: Sequence[Item] = ()) -> Filter:
    """The filter for what this caller sends of a thread. `tx` must be a read snapshot, and `row` read in it.

    A secret in what is `given` with the request is hidden in the thread too.
    """
    if not redacting(service, caller).redact:
        return Filter()
    secrets = await _secrets(service, tx, row, KnownSecrets({}))
    probe = Redactor(service.scanner, secrets.known)
    if given:
        await anyio.to_thread.run_sync(list, (probe.item(with_sizes(item)) for item in given))
    if taught := probe.taught():
        secrets = await _secrets(service, tx, row, taught.known)
    return SecretFilter(Redactor(service.scanner, secrets.known), secrets)


async def filter_of(service: Service, caller: Caller, thread_id: str) -> Filter:
    """As `load_filter`, in a transaction of its own, which is opened only if the call is redacted."""
    if not redacting(service, caller).redact:
        return Filter()
    async with service.store.read() as tx:
        return await load_filter(service, tx, caller, await tx.threads.get(caller.tenant, thread_id))


async def _secrets(service: Service, tx: Tx, row: ThreadRow, start: KnownSecrets) -> ThreadSecrets:
    """Only what changed since the cached version is scanned, unless that holds a secret which is new."""
    key = (row.key, frozenset(start.kinds))
    cached = service.secrets.get(key)
    if cached and cached.version == row.version:
        return cached
    base = cached if cached and cached.version < row.version else ThreadSecrets(start)
    metas = await service.cache.metas(tx, row)
    shown = {meta.position for meta in metas} if base.holders else set()
    holders = {position: holder for position, holder in base.holders.items() if position in shown}
    secrets = ThreadSecrets(base.known, row.version, dict(base.hashes), holders)
    redactor = Redactor(service.scanner, base.known)
    await _scan(tx, row, secrets, redactor, [meta for meta in metas if meta.revision > base.version])
    if taught := await anyio.to_thread.run_sync(redactor.taught):
        secrets.known = taught.known
        await _scan(tx, row, secrets, taught, metas)
    if not cached or cached.version < row.version:
        service.secrets.put(key, secrets, secrets.weight)
    return secrets


async def _scan(
    tx: Tx, row: ThreadRow, secrets: ThreadSecrets, redactor: Redactor, metas: Sequence[StoredItemMeta]
) -> None:
    for start in range(0, len(metas), _PAGE_ITEMS):
        by_position = {meta.position: meta for meta in metas[start : start + _PAGE_ITEMS]}
        rows = [
            it._replace(body_bytes=it.body_bytes + sum(file.size for file in by_position[it.position].attachments))
            for it in await tx.items.rows_at(row.key, list(by_position))
        ]
        for page in pages_within(rows, _PAGE_BYTES):
            loaded = await tx.items.load(row.key, [it.position for it in page])
            items = await tx.blobs.fill(row.key, loaded.values(), may_be_text)
            pairs = [(by_position[position], item) for position, item in items.items()]
            await bulk.run(secrets.scan, redactor, bulk.paced(pairs))
