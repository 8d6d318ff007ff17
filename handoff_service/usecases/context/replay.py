"""Finding the checkpoint that a target may be given, and what goes with it.

A request holds the fresh system prompt, the checkpoint and its deferred tools, a note on reading back if the target has
the read tools, and then the later items, which are cut as any others. The deferred tools that were active come back in
an `additional_tools` item right after an OpenAI checkpoint, and among the request's `tools` for Anthropic. A changed
catalog of them gives a warning.
"""

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.context.checkpoint import APIS, CheckpointReplay, Identity, catalog_hash, continuity_break
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import compact_json
from handoff_service.core.thread.items import ProviderState
from handoff_service.formats.importers import read_tools
from handoff_service.formats.wire import render_tools
from handoff_service.store import Tx
from handoff_service.store.record_types import CHECKPOINTS, StoredCheckpoint
from handoff_service.store.tables.pruning import changed_since
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.target import parse_json
from handoff_service.usecases.context.messages import PrepareContext


def identity_of(request: PrepareContext) -> Identity:
    return Identity(request.provider, request.target.format, request.target.model, request.base_url).normal()


def deferred_tools(text: str) -> tuple[ToolDefinition, ...]:
    return read_tools(parse_json(text, "deferred_tools_json")) if text else ()


async def find_replay(tx: Tx, row: ThreadRow, request: PrepareContext, profile: ModelProfile) -> CheckpointReplay:
    """Empty where no checkpoint has this target's identity."""
    format = request.target.format
    kept = await tx.records.get(CHECKPOINTS, row.key, identity_of(request).key) if format in APIS else None
    if kept is None:
        return CheckpointReplay()
    checkpoint = kept.checkpoint
    if await is_overtaken(tx, row, kept):
        raise continuity_break(checkpoint.checkpoint_id, "items that it covers were rolled back or have changed")
    catalog = {tool.name: tool for tool in deferred_tools(request.deferred_tools_json)}
    if missing := [name for name in checkpoint.active_tools if name not in catalog]:
        raise continuity_break(checkpoint.checkpoint_id, f"deferred_tools_json lacks its active tool {missing[0]!r}")

    active = tuple(catalog[name] for name in checkpoint.active_tools)
    inline = active if format == "openai-responses" else ()
    steps = [ProviderState(format, kept.output_json)]
    if inline:
        loaded = {"type": "additional_tools", "role": "developer", "tools": render_tools(format, profile, inline)}
        steps.append(ProviderState(format, compact_json(loaded)))
    changed = active and catalog_hash(catalog.values()) != checkpoint.catalog_hash
    return CheckpointReplay(
        checkpoint_id=checkpoint.checkpoint_id,
        through=checkpoint.through_position,
        tokens=checkpoint.tokens,
        steps=tuple(steps),
        inline_tools=inline,
        listed_tools=() if inline else active,
        warnings=("the deferred tools changed after the checkpoint: sending the new definitions",) if changed else (),
    )


async def is_overtaken(tx: Tx, row: ThreadRow, kept: StoredCheckpoint) -> bool:
    """Pruning an item does not change what was said, so it leaves a checkpoint sound."""
    changed = await changed_since(tx.connection, row.key, kept.version, kept.checkpoint.through_position)
    return any(
        item_row.undone or item_row.erased or not item_row.pruned
        for item_row in await tx.items.rows_at(row.key, changed)
    )
