"""Restoring a JSON export."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.handoff.delivery import Delivery
from handoff_service.core.identifiers import check_identifiers
from handoff_service.core.limits import Limits
from handoff_service.core.serialise import RecordError, load
from handoff_service.core.thread.model import Thread
from handoff_service.formats.parsing.jsonscan import BadJson, JsonScanner
from handoff_service.store import Tx, bulk
from handoff_service.store.database import Access
from handoff_service.store.packing import ERASED
from handoff_service.store.record_types import CHECKPOINTS, RECORD_TYPES, SavedResponse
from handoff_service.usecases.common.service import Caller, Service, now
from handoff_service.usecases.ingest.redaction import StoringFilter
from handoff_service.usecases.ingest.staging import Spool
from handoff_service.usecases.ingest.writer import packed
from handoff_service.usecases.threads.export import EXPORT_KEY, EXPORT_VERSIONS, ExportedItem

_STATE = attrgetter("position", "revision", "undone", "pruned")

_SAVED_HANDOFF = re.compile(r'\{"thread_id":"(?:[^"\\]|\\.)*","handoff_id":"(\w{1,200})"')

_LONGEST_RECORD_ID = 2_000
"""In bytes, and within what PostgreSQL can index."""

_MOST_BYTES_PER_ESCAPED_BYTE = 12
"""A control character is six bytes of JSON, and a call's arguments stand twice in an item."""


def is_export(path: Path, limits: Limits) -> bool:
    with path.open("rb") as file:
        scanner = JsonScanner(file, path.stat().st_size, limits, lambda _: None, checks_depth=False)
        try:
            return scanner.peek() == "{" and next(scanner.fields(), "") == EXPORT_KEY
        except (BadJson, HandoffError):  # it may be compressed, and if not the log's reader says what is wrong
            return False


async def restore_export(
    service: Service, caller: Caller, path: Path, spool: Spool, report: Callable[[float], None], named: Thread
) -> tuple[Thread, int]:
    """The thread, with whichever of an id, project and title `named` gives, and the number of items added."""
    hide = StoringFilter(service)
    thread, version = await bulk.run(_stage, path, spool, service.settings.limits, report, hide)
    if hide.is_on:  # the first reading was to learn the secrets
        hide.learn(())
        spool.clear()
        thread, version = await bulk.run(_stage, path, spool, service.settings.limits, lambda _: report(1), hide)
    thread = replace(
        thread,
        thread_id=named.thread_id or thread.thread_id,
        project=named.project or thread.project,
        title=hide.text(named.title or thread.title),
    )
    async with service.store.write() as tx:
        if row := await tx.threads.create(caller.tenant, thread, now(), version):
            async for page in spool.pages():
                await tx.claims.pause()
                await tx.items.put(row.key, page.items)
                await tx.records.put_raw(row.key, page.records)
            return row.thread, spool.item_count
    async with service.store.long_read(Access.EXPORT) as tx:
        held = await tx.threads.get(caller.tenant, thread.thread_id)
        if held.thread == thread and await _holds_all(tx, held.key, spool):
            return thread, 0
    message = f"thread {thread.thread_id!r} exists and differs: delete it, or name a new thread to restore into"
    raise HandoffError(Reason.THREAD_EXISTS, message, thread_id=thread.thread_id)


async def _holds_all(tx: Tx, thread_key: int, spool: Spool) -> bool:
    """A summary, a delivery or a pruning changes a thread without changing its own row."""
    records = {hash(record) async for page in tx.records.all_raw(thread_key) for record in page}
    async for page in spool.pages():
        item_rows = await tx.items.rows_by_id(thread_key, [item.item_id for item in page.items])
        states = {name: _STATE(item_row) for name, item_row in item_rows.items()}
        if states != {item.item_id: _STATE(item) for item in page.items}:
            return False
        if not records.issuperset(map(hash, page.records)):
            return False
    return True


def _stage(
    path: Path, spool: Spool, limits: Limits, report: Callable[[float], None], hide: StoringFilter
) -> tuple[Thread, int]:
    size, head, version = path.stat().st_size, {}, 1
    roomy = replace(limits, item_bytes=limits.item_bytes * _MOST_BYTES_PER_ESCAPED_BYTE)
    item_ids: set[int] = set()
    hashes: set[str] = set()
    saved_handoffs: set[str] = set()
    recorded_handoffs: set[str] = set()
    try:
        with path.open("rb") as file:
            scanner = JsonScanner(file, size, roomy, lambda position: report(position / size), checks_depth=True)
            for key in scanner.fields():
                if key == "items":
                    for value in scanner.elements():
                        exported = load(ExportedItem, value)
                        exported = replace(exported, item=hide.item(exported.item))
                        version = max(version, _stage_item(exported, spool, limits, item_ids, hashes))
                elif key == "records":
                    for value in scanner.elements():
                        match _stage_record(value, spool, hide):
                            case Delivery(handoff_id=handoff_id):
                                recorded_handoffs.add(handoff_id)
                            case SavedResponse(response_json=response) if named := _SAVED_HANDOFF.match(response):
                                saved_handoffs.add(named[1])
                else:
                    head[key] = scanner.value()
                    if key == EXPORT_KEY and head[key] not in EXPORT_VERSIONS:
                        raise _newer()
        thread, version = load(Thread, head.get("thread")), max(version, load(int, head.get("version")))
        check_identifiers(thread)
        if thread.last_position != spool.item_count or version >= 2**62:
            raise RecordError(f"it has {spool.item_count} of its {thread.last_position} items")
        if missing := saved_handoffs - recorded_handoffs:
            raise RecordError(f"it lacks the record of handoff {min(missing)}")
    except (BadJson, RecordError, UnicodeEncodeError) as error:
        raise HandoffError(Reason.UNREADABLE_LOG, f"the export is damaged ({error}): export it again") from None
    return thread, version


def _stage_item(exported: ExportedItem, spool: Spool, limits: Limits, item_ids: set[int], hashes: set[str]) -> int:
    item = exported.item
    check_identifiers(item)
    item_ids.add(hash(item.item_id))
    in_range = exported.revision > 0 and -1 <= exported.epoch < 2**31
    if not (item.position == len(item_ids) == spool.item_count + 1 and in_range):
        raise RecordError(f"item {spool.item_count + 1} is missing, repeated or out of range")

    row = packed(item, limits)._replace(revision=exported.revision, epoch=exported.epoch)
    hashes.update(name for name, data in row.blobs.items() if data)
    if not hashes.issuperset(it.content_hash for it in item.attachments if it.content_hash):
        raise RecordError(f"an attachment of item {item.position} is missing or altered")
    if exported.erased:
        row = row._replace(fingerprint=ERASED)
    if exported.pruned or exported.erased:  # its stand-in is not to be found by a search
        del row.terms[:]
    spool.add_item(row._replace(undone=int(exported.undone), pruned=int(exported.pruned)))
    return exported.revision


def _stage_record(record: Any, spool: Spool, hide: StoringFilter) -> object:
    if not isinstance(record, dict) or not isinstance(record.get("shelf"), str):
        raise RecordError("a record names no shelf")
    record_type = RECORD_TYPES.get(record["shelf"])
    if record_type is None:
        raise _newer()
    body = json.dumps(record.get("value"))
    value = record_type.parse(hide.json_text(body))
    if record_type is CHECKPOINTS:
        if not hide.admits(given := CHECKPOINTS.parse(body)):
            return None
        value = replace(value, output_json=given.output_json)
    raw = record_type.raw(value)
    if max(len(raw.record_id.encode()), len(raw.topic.encode())) > _LONGEST_RECORD_ID or abs(raw.sequence) >= 2**63:
        raise RecordError(f"a {raw.shelf} record has an impossible id or number")
    spool.add_record(raw)
    return value


def _newer() -> HandoffError:
    return HandoffError(Reason.UNREADABLE_LOG, "the export is from a newer release: upgrade Handoff")
