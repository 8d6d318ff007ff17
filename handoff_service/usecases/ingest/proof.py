"""Checking what claims to be a handoff, in a log or a list of messages, against this tenant's stored threads."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import anyio

from handoff_service.core.handoff.proof import HandoffClaim, Repeats, is_made_of, is_same_request, shows_stored_items
from handoff_service.core.handoff.unnest import Unnester
from handoff_service.core.knowledge.block import notes_hash
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.redaction.redactor import Redactor
from handoff_service.redaction.scanner import KnownSecrets
from handoff_service.store import Tx
from handoff_service.store.record_types import DELIVERIES
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.redaction import load_filter
from handoff_service.usecases.common.service import Caller, Service

T = TypeVar("T")

_LAUNCH_FILE = re.compile(r"handoff-(h[0-9a-f]+)\b.*")
_PART_OF_STAND_IN = re.compile(r"\[RED|[0-9a-f]{3}\]")  # a preview may cut one
_MOST_PROMPTS = 100
_SAID = [kind for kind in Kind if kind not in PRIVATE_KINDS and kind is not Kind.SYSTEM_MESSAGE]


async def read_with_proof(
    service: Service,
    caller: Caller,
    read: Callable[[Unnester], Awaitable[T]],
    destination: str | Callable[[Tx, T], Awaitable[str]],
) -> T:
    """`read` a history, with only those handoffs as echoes that are proven and are of the thread that it goes to.

    `destination` is that thread's id where the caller names it, or else finds it. The first reading takes every claim
    on trust, so a history is read again only if one then fails, or repeats more of its thread than the history.
    """
    is_named = isinstance(destination, str)
    refused: set[int] = set()
    while True:
        unnester = Unnester(lambda index: index not in refused)
        result = await read(unnester)
        trusted = {index: claim for index, claim in enumerate(unnester.claims) if index not in refused}
        if not trusted:
            return result
        async with service.store.read() as tx:
            thread_id = destination if isinstance(destination, str) else await destination(tx, result)
            row = await tx.threads.find(caller.tenant, thread_id) if thread_id else None
            failed = {
                index
                for index, claim in trusted.items()
                if not (row and claim.thread_id == thread_id)
                or not await _is_proven(service, tx, caller, row, claim, is_named)
            }
            repeats = {n: await _repeats(tx, row, it) for n, it in trusted.items()} if row and not failed else {}
        if any(it.prompt or it.turn for it in repeats.values()):
            return await read(Unnester(lambda index: index not in refused, repeats))
        if not failed:
            return result
        refused.update(failed)


async def _is_proven(
    service: Service, tx: Tx, caller: Caller, row: ThreadRow, claim: HandoffClaim, is_named: bool
) -> bool:
    """A redacted handoff is compared with the redacted items, so a stand-in proves only the secret that it is for."""
    if await _matches(service, tx, row, claim, is_named, None):
        return True
    pieces = (piece for item in claim.items for piece in item.pieces)
    shown = "\n".join([claim.preface, *pieces, *claim.results, *claim.excerpts.values()])
    if not _PART_OF_STAND_IN.search(shown):
        return False
    known = (await load_filter(service, tx, replace(caller, redact=True), row)).known
    assert known is not None
    plain = {secret.value for secret in known(shown)}  # these were found to be secrets only after the handoff
    then = KnownSecrets({value: kind for value, kind in known.kinds.items() if value not in plain})
    return await _matches(service, tx, row, claim, is_named, Redactor(service.scanner, then))


async def _matches(
    service: Service, tx: Tx, row: ThreadRow, claim: HandoffClaim, is_named: bool, redactor: Redactor | None
) -> bool:
    def hide(item: Item) -> Item:
        return redactor.item(item) if redactor else item

    if claim.next_ids and await tx.items.rows_by_id(row.key, claim.next_ids):
        return True  # an earlier import took it so, and its items may have been pruned or erased since
    if claim.preface and not is_made_of(claim.preface, map(hide, await _prompts(tx, row))):
        return False  # a target with no system role has the prompt above the note; other words there quote it
    named = _LAUNCH_FILE.fullmatch(claim.file)
    if named and await tx.records.get_many(DELIVERIES, row.key, [named[1]]):
        return True
    if claim.notes and not (claim.items or claim.results):
        return await _carried_notes(tx, row, claim.notes)
    positions = [*(shown.position for shown in claim.items), *claim.excerpts]
    stored: dict[int, Item | None] = {**await tx.items.load(row.key, positions)}
    stored |= {it.position: None for it in await tx.items.rows_at(row.key, positions) if it.pruned or it.erased}
    calls: Sequence[int] = ()
    if claim.results:
        metas = await service.cache.metas(tx, row)
        calls = [meta.position for meta in metas if meta.has_call and claim.first <= meta.position <= claim.last]
    loaded = await tx.items.load(row.key, calls)

    def compare() -> bool:
        shown = {position: item and hide(item) for position, item in stored.items()}
        return shows_stored_items(claim, shown, map(hide, loaded.values()), is_named)

    return await anyio.to_thread.run_sync(compare)


async def _repeats(tx: Tx, row: ThreadRow, claim: HandoffClaim) -> Repeats:
    prompt = bool(claim.prompts) and is_made_of("\n".join(claim.prompts), await _prompts(tx, row))
    return Repeats(claim.thread_id, prompt, bool(claim.turn and claim.last) and await _is_stored_turn(tx, row, claim))


async def _is_stored_turn(tx: Tx, row: ThreadRow, claim: HandoffClaim) -> bool:
    """Whether the new turn is the request on which the thread ends, or ended when this log was first imported."""
    if known := await tx.items.rows_by_id(row.key, claim.next_ids):
        return claim.next_ids[0] not in known
    later = await tx.items.page(row.key, claim.last, 2, _SAID)
    loaded = await tx.items.load(row.key, [later[0].position]) if len(later) == 1 else {}
    return any(is_same_request(claim.turn, item) for item in loaded.values())


async def _prompts(tx: Tx, row: ThreadRow) -> list[Item]:
    item_rows = await tx.items.page(row.key, 0, _MOST_PROMPTS, [Kind.SYSTEM_MESSAGE])
    loaded = await tx.items.load(row.key, [item_row.position for item_row in item_rows])
    return [loaded[position] for position in sorted(loaded)]


async def _carried_notes(tx: Tx, row: ThreadRow, notes: str) -> bool:
    """A handoff of project notes alone shows no item, so it is known by the hash that its record has of them."""
    wanted = notes_hash(ExtraBlock("", notes))
    async for page in tx.records.all_raw(row.key, DELIVERIES.name):
        if any(DELIVERIES.parse(record.body).notes == wanted for record in page):
            return True
    return False
