"""Who a secret belongs to: API keys, and read tokens."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from time import monotonic

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.identifiers import check_identifier
from handoff_service.store import Tx
from handoff_service.store.tables.keys import Key as Key
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Scope, Service, new_id, now

_LONGEST_TOKEN = timedelta(days=30)
_LONGEST_KEY_DAYS = 36_500


def secret_hash(secret: str) -> str:
    """A secret is 256 random bits, so a fast hash is enough."""
    return sha256(secret.encode(errors="replace")).hexdigest()


async def authenticate(service: Service, secret: str | None) -> Caller:
    """A secret that is given is always checked, even where none is required, and the call counts against it."""
    if secret is None and not service.settings.require_keys:
        return Caller()
    key = None
    if secret:
        async with service.store.read(snapshot=False) as tx:
            key = await tx.keys.find(secret_hash(secret), now())
    if key is None:
        message = "give a valid key or token: in HANDOFF_API_KEY, or in the header 'authorization: Bearer ...'"
        raise HandoffError(Reason.UNAUTHENTICATED, message)
    service.rates.spend(key.key_id, monotonic())
    return Caller(key.tenant, frozenset(map(Scope, key.scopes)), key.thread_id, key.key_id, key.redact)


async def issue_read_token(tx: Tx, caller: Caller, row: ThreadRow, seconds: int) -> str:
    secret, time = f"hrt_{secrets.token_urlsafe(32)}", now()
    expiry = time + min(timedelta(seconds=seconds), _LONGEST_TOKEN)
    key = Key(new_id("k"), caller.tenant, (Scope.READ,), "", row.thread.thread_id, time, expiry, caller.key_id)
    key = replace(key, redact=caller.redact)
    await tx.keys.drop_expired(time)
    await tx.keys.add(secret_hash(secret), key, row.key)
    return secret


async def create_key(
    service: Service, tenant: str, scopes: Collection[Scope], name: str = "", days: int | None = None
) -> tuple[Key, str]:
    """The key, and its secret, which is not stored. Write brings read with it, since a handoff holds the thread."""
    check_identifier("tenant", tenant)
    check_identifier("name", name)
    if not tenant or tenant != tenant.strip():
        raise invalid("a tenant needs a name, with no space around it")
    if days is not None and not 1 <= days <= _LONGEST_KEY_DAYS:
        raise invalid(f"a key lasts from 1 to {_LONGEST_KEY_DAYS:,} days, or without a number for ever")
    granted = tuple(scope for scope in Scope if scope in scopes or (scope is Scope.READ and Scope.WRITE in scopes))
    secret, time = f"hk_{secrets.token_urlsafe(32)}", now()
    key = Key(new_id("k"), tenant, granted, name, "", time, time + timedelta(days=days) if days else None)
    async with service.store.write() as tx:
        await tx.keys.add(secret_hash(secret), key)
    return key, secret


async def list_keys(service: Service, tenant: str | None = None) -> list[Key]:
    async with service.store.read(snapshot=False) as tx:
        return [key for key in await tx.keys.api_keys(now()) if tenant in (None, key.tenant)]


async def revoke_key(service: Service, name: str) -> Key:
    """`name` is the key's id or its secret. No server caches keys, so it fails from the next call on."""
    async with service.store.write() as tx:
        by_id = {key.key_id: key for key in await tx.keys.api_keys(now())}
        key = by_id.get(name) or await tx.keys.find(secret_hash(name), now())
        if key is None:
            raise HandoffError(Reason.KEY_NOT_FOUND, "no such key: `handoff keys list` shows their ids")
        await tx.keys.delete(key)
    return key
