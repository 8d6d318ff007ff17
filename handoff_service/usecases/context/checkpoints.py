"""Storing, making and listing native checkpoints."""

import importlib
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import anyio

from handoff_service.core.context.checkpoint import APIS, Checkpoint, Identity, catalog_hash
from handoff_service.core.context.render import opaque_tokens
from handoff_service.core.errors import HandoffError, Reason, invalid, missing_extra
from handoff_service.core.text import compact_json, well_formed
from handoff_service.core.thread.projection import span
from handoff_service.formats.parsing.values import check_depth, section, total
from handoff_service.models.tokens import count_tokens
from handoff_service.store import Tx
from handoff_service.store.record_types import CHECKPOINTS, StoredCheckpoint
from handoff_service.store.tables.pruning import hold_thread
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.summarisers.calls import failure
from handoff_service.usecases.common.idempotency import IdempotencyRecord
from handoff_service.usecases.common.paging import cursor_in, page_size, page_token
from handoff_service.usecases.common.service import Caller, Service, new_id, now
from handoff_service.usecases.common.target import parse_json
from handoff_service.usecases.context.choose import ChosenContext, choose
from handoff_service.usecases.context.messages import PrepareContext
from handoff_service.usecases.context.replay import deferred_tools, identity_of, is_overtaken
from handoff_service.usecases.ingest.redaction import StoringFilter
from handoff_service.usecases.summaries.archive import archive
from handoff_service.usecases.summaries.breaker import counted


@dataclass(frozen=True, slots=True)
class SaveCheckpoint:
    """The request of `SaveCheckpoint`."""

    thread_id: str
    identity: Identity
    output_json: str
    request_id: str = ""
    producer_model: str = ""
    through_position: int = 0
    tokens: int = 0
    active_tools: tuple[str, ...] = ()
    deferred_tools_json: str = ""


@dataclass(frozen=True, slots=True)
class CreateCheckpoint:
    """The request of `CreateCheckpoint`."""

    request: PrepareContext
    request_id: str = ""
    active_tools: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class OneCheckpoint:
    """The response of `SaveCheckpoint`."""

    checkpoint: Checkpoint


@dataclass(frozen=True, slots=True)
class CreatedCheckpoint:
    """The response of `CreateCheckpoint`."""

    checkpoint: Checkpoint
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ListCheckpoints:
    """The request of `ListCheckpoints`."""

    thread_id: str
    page_size: int = 0
    page_token: str = ""


@dataclass(frozen=True, slots=True)
class CheckpointPage:
    """The response of `ListCheckpoints`."""

    checkpoints: tuple[Checkpoint, ...]
    next_page_token: str


R = TypeVar("R", OneCheckpoint, CreatedCheckpoint)


async def save_checkpoint(service: Service, caller: Caller, request: SaveCheckpoint) -> OneCheckpoint:
    identity, idempotency = request.identity.normal(), IdempotencyRecord(request)
    if identity.api not in APIS or not identity.model.strip():
        raise invalid(f"a checkpoint's identity needs a model, and an api of {' or '.join(APIS)}")
    service.settings.limits.check("item_bytes", len(request.output_json), "a checkpoint's size in bytes")
    output = await anyio.to_thread.run_sync(parse_json, request.output_json, "output_json")
    blocks = _blocks(service, output)
    if blocks is None:
        raise invalid("output_json must be a JSON list of objects, with a compaction that did not fail among them")
    blank = _blank(identity, request.active_tools, request.deferred_tools_json)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        if first := await idempotency.replay(tx, row.key, OneCheckpoint):
            return first
        through = request.through_position or row.thread.last_position
        await _admit(service, tx, caller, row, through)
    checkpoint = replace(
        blank,
        producer_model=request.producer_model or identity.model,
        through_position=through,
        tokens=request.tokens or await anyio.to_thread.run_sync(_tokens, blocks, 0),
    )
    return await _store(service, row, idempotency, OneCheckpoint(checkpoint), blocks)


async def create_checkpoint(service: Service, caller: Caller, request: CreateCheckpoint) -> CreatedCheckpoint:
    asked, idempotency, endpoint = request.request, IdempotencyRecord(request), service.settings.context.compact
    identity = identity_of(asked)
    if endpoint is None:
        raise HandoffError(Reason.NO_SUMMARISER, "no compact endpoint is set: add [context.compact] to the config")
    if identity.api != "openai-responses" or asked.user_text.strip() or asked.attachments:
        raise invalid("a checkpoint is made from a request in the format openai-responses, with no new turn")
    if identity != replace(identity, base_url=endpoint.base_url).normal():
        raise invalid("base_url must be that of [context.compact], since only its issuer can use a checkpoint")
    blank = _blank(identity, request.active_tools, asked.deferred_tools_json)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, asked.thread_id)
        if first := await idempotency.replay(tx, row.key, CreatedCheckpoint):
            return first
        await _admit(service, tx, caller, row, row.thread.last_position)

    try:
        sdk = await anyio.to_thread.run_sync(importlib.import_module, "handoff_service.summarisers.openai_compact")
    except ModuleNotFoundError:
        raise missing_extra("openai", "the compact endpoint") from None
    chosen = await choose(service, caller, asked, ended=False)
    row = chosen.loaded.row
    async with counted(service, row):
        response = section(await sdk.compact(endpoint, chosen.planned.request.payload))
        blocks = _blocks(service, response.get("output"))
        if blocks is None:
            raise failure(endpoint, "empty", "returned no compaction: retry, or check that its server can compact")
    tokens = await anyio.to_thread.run_sync(_tokens, blocks, total(section(response.get("usage")), "output_tokens"))
    checkpoint = replace(blank, producer_model=endpoint.model, through_position=row.thread.last_position, tokens=tokens)
    return await _store(service, row, idempotency, CreatedCheckpoint(checkpoint, _warnings(chosen)), blocks)


async def list_checkpoints(service: Service, caller: Caller, request: ListCheckpoints) -> CheckpointPage:
    size, query = page_size(request.page_size, 20, 100), ("checkpoints", request.thread_id)
    skip = cursor_in(request.page_token, *query)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        found = await tx.records.newest(CHECKPOINTS, row.key, size + 1, skip=skip)
    token = page_token(skip + size, *query) if len(found) > size else ""
    return CheckpointPage(tuple(kept.checkpoint for kept in found[:size]), token)


def _warnings(chosen: ChosenContext) -> tuple[str, ...]:
    """A checkpoint stands for all of the thread, so say what the endpoint did not get."""
    warnings, omitted, shortened = (
        list(chosen.loaded.inputs.warnings),
        chosen.kept.cut.omitted,
        chosen.planned.request.shortened,
    )
    if omitted:
        warnings.append(
            f"the thread was cut to fit the window of {chosen.loaded.inputs.bounds.budget.window:,}, so"
            f" {sum(part.item_count for part in omitted):,} of the items in {span(omitted[0].first, omitted[-1].last)}"
            " did not reach the compact endpoint whole: thread_read still has them"
        )
    if shortened:
        warnings.append(
            f"{len(shortened):,} of the tool results in {span(shortened[0], shortened[-1])} reached the compact"
            " endpoint shortened: thread_read still has them"
        )
    return (*warnings, *(f"not sent to the compact endpoint: {what}" for what in chosen.planned.request.not_carried))


def _blank(identity: Identity, active_tools: tuple[str, ...], deferred_tools_json: str) -> Checkpoint:
    catalog = deferred_tools(deferred_tools_json)
    if unknown := set(active_tools) - {tool.name for tool in catalog}:
        raise invalid(f"active tool {min(unknown)!r} is not in deferred_tools_json: add its definition")
    return Checkpoint(new_id("c"), identity, "", 0, 0, tuple(sorted(set(active_tools))), catalog_hash(catalog), now())


def _blocks(service: Service, output: object) -> list[dict[str, Any]] | None:
    blocks = [output] if isinstance(output, dict) else output
    if not isinstance(blocks, list) or not all(block and isinstance(block, dict) for block in blocks):
        return None
    check_depth(blocks, service.settings.limits)
    made = (it.get("encrypted_content") or it.get("content") for it in blocks if it.get("type") == "compaction")
    return blocks if any(made) else None


def _tokens(blocks: list[dict[str, Any]], made_tokens: int) -> int:
    """What was kept beside the compaction, and the compaction as reported or else by its size."""
    opaque = compact_json([block for block in blocks if block.get("type") == "compaction"])
    kept = compact_json([block for block in blocks if block.get("type") != "compaction"])
    return count_tokens(well_formed(kept)) + (made_tokens or opaque_tokens(opaque))


async def _admit(service: Service, tx: Tx, caller: Caller, row: ThreadRow, through: int) -> None:
    """Check that the thread can be compacted up to `through`, and archive it if a folder is set."""
    if not 0 < through <= row.thread.last_position:
        raise invalid(f"a checkpoint must cover stored items: this thread's last is {row.thread.last_position}")
    unfinished = [
        item_row.position for item_row in await tx.items.rows_in_progress(row.key) if item_row.position <= through
    ]
    if unfinished:
        raise invalid(f"item #{unfinished[0]} is still in progress: append its result, or mark it as interrupted")
    if folder := service.settings.summaries.archive_folder:
        await archive(tx, caller, row, folder)


async def _store(
    service: Service, row: ThreadRow, idempotency: IdempotencyRecord, made: R, blocks: list[dict[str, Any]]
) -> R:
    kept = StoredCheckpoint(replace(made.checkpoint, create_time=now()), well_formed(compact_json(blocks)), row.version)
    if not await anyio.to_thread.run_sync(StoringFilter(service).admits, kept):
        raise invalid(
            "the checkpoint holds a secret, which redaction.before_storing keeps out of the database:"
            " make it from a redacted context, or go on without one"
        )
    async with service.store.write() as tx:
        await hold_thread(tx.connection, row.key)
        if first := await idempotency.replay(tx, row.key, type(made)):
            return first
        if await is_overtaken(tx, row, kept):
            raise HandoffError(Reason.CONTINUITY_BREAK, "the thread changed while it was being compacted: retry")
        await tx.records.put(CHECKPOINTS, row.key, kept)
        return await idempotency.keep(tx, row.key, replace(made, checkpoint=kept.checkpoint))
