"""Naming what else holds an erased item's secrets. These are no copies of it, so only a person can say if they go."""

from collections.abc import Sequence
from dataclasses import dataclass

from handoff_service.core.limits import MIB
from handoff_service.core.text import compact_json
from handoff_service.core.thread.erasure import Traces
from handoff_service.core.thread.items import Kind
from handoff_service.core.thread.terms import query_hashes
from handoff_service.store import Tx, bulk
from handoff_service.store.database import Project
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow

MOST_NAMED = 200
_LOADED_BYTES = 64 * MIB


@dataclass(frozen=True, slots=True)
class ItemPlace:
    """An item, or a summary, of a thread."""

    thread_id: str
    item_id: str
    position: int


async def other_holders(
    tx: Tx, tenant: str, row: ThreadRow, family: Sequence[ThreadRow], traces: Traces
) -> list[ItemPlace]:
    """The family is read whole, reasoning and rolled-back items too. The rest of the project is searched by index."""
    found: list[ItemPlace] = []
    if needles := [compact_json(text)[1:-1].encode() for text in (*traces.secrets, *traces.attachments)]:
        for member in sorted(family, key=lambda member: member.key != row.key):
            if len(found) <= MOST_NAMED:
                found += await _in_thread(tx, member, needles, traces)
    project = Project(tenant, row.thread.project, but=row.key)
    for secret in traces.secrets:
        if len(found) > MOST_NAMED:
            break
        places = await tx.connection.text_index.match_project(
            project, query_hashes(secret), require_all=True, kinds=list(map(str, Kind)), limit=MOST_NAMED
        )
        for place, item in await tx.items.load_across(places, _LOADED_BYTES) if places else ():
            if secret in await bulk.run(Traces.text_of, item):
                found.append(ItemPlace(place.thread_id, item.item_id, place.position))
        found = list(dict.fromkeys(found))
    return found


async def _in_thread(tx: Tx, row: ThreadRow, needles: Sequence[bytes], traces: Traces) -> list[ItemPlace]:
    def holding(rows: Sequence[ItemRow], bodies: Sequence[bytes]) -> list[ItemPlace]:
        pairs = bulk.paced(zip(rows, bodies, strict=True))
        held = (it for it, body in pairs if any(needle in body for needle in needles))
        return [ItemPlace(thread_id, it.item_id, it.position) for it in held]

    thread_id, found = row.thread.thread_id, []
    async for rows in tx.items.all_rows(row.key):
        found += await bulk.run(holding, rows, await tx.items.bodies(row.key, rows[0].position, rows[-1].position))
    summaries = [it for it in await Summaries(tx.records, row.key).all() if traces.has_secret(it.text)]
    return found + [ItemPlace(thread_id, it.summary_id, it.first_position) for it in summaries]
