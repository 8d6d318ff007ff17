"""Finding an item's copies. A fork copies its parent's items, and a merge-back copies the fork's own."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from handoff_service.store import Tx
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.threads.branches import identity_of, is_merged_id, merged_id


@dataclass
class Family:
    """The threads that descend by forks from one thread, newest first.

    `parents` gives each fork's parent, by `identity_of` both. `thread_ids` also names the parents that were deleted.
    """

    members: list[ThreadRow]
    parents: dict[str, str] = field(default_factory=dict)
    thread_ids: set[str] = field(default_factory=set)


async def family_of(tx: Tx, tenant: str, row: ThreadRow) -> Family:
    """Newest first is the order in which a merge-back locks threads, too."""
    forks = {identity_of(fork.thread): (fork, origin) for fork, origin in await tx.threads.forks(tenant)}
    parents = {name: origin.parent(fork.thread) for name, (fork, origin) in forks.items()}
    related = defaultdict(set)
    for name, (_, origin) in forks.items():
        for ancestor in filter(None, (parents[name], origin.root)):
            related[name].add(ancestor)
            related[ancestor].add(name)
    names, unseen = set[str](), {identity_of(row.thread)}
    while unseen:
        names |= unseen
        unseen = set().union(*(related[name] for name in unseen)) - names
    thread_ids = {name.partition("/")[2] for name in names}
    found = [await tx.threads.find(tenant, thread_id) for thread_id in thread_ids]
    members = [member for member in found if member and identity_of(member.thread) in names]
    return Family(sorted(members, key=lambda member: -member.key), parents, thread_ids)


async def copies_of(tx: Tx, family: Family, row: ThreadRow, item: ItemRow) -> dict[int, list[ItemRow]]:
    """By thread key, the item and its copies. An item that only shares its id, as two branches' may, is no copy."""
    found: dict[tuple[int, int], ItemRow] = {(row.key, item.position): item}
    forks = [member for member in family.members if member.thread.fork_position is not None]
    count = 0
    while count < len(found):
        count = len(found)
        ids = {copy.item_id for copy in found.values()}
        merged = {merged_id(fork.thread, it.item_id) for fork in forks for it in _held_by(fork, found)}
        if any(map(is_merged_id, ids)):
            for fork in forks:
                async for rows in tx.items.all_rows(fork.key):
                    found |= {(fork.key, it.position): it for it in rows if merged_id(fork.thread, it.item_id) in ids}
        contents = {copy.fingerprint for copy in found.values() if not copy.erased}
        inherited = _inherited(family, found)
        for member in family.members:
            for other in (await tx.items.rows_by_id(member.key, sorted(ids | merged))).values():
                place = (identity_of(member.thread), other.position)
                if is_merged_id(other.item_id) or other.fingerprint in contents or place in inherited:
                    found[member.key, other.position] = other
    return {member.key: copies for member in family.members if (copies := list(_held_by(member, found)))}


def _held_by(member: ThreadRow, found: dict[tuple[int, int], ItemRow]) -> Iterable[ItemRow]:
    return (copy for (key, _), copy in found.items() if key == member.key)


def _inherited(family: Family, found: dict[tuple[int, int], ItemRow]) -> set[tuple[str, int]]:
    """The places that forks share with those found. Their content may differ, if the item was open at the fork."""
    places = {(identity_of(member.thread), it.position) for member in family.members for it in _held_by(member, found)}
    positions = {position for _, position in places}
    for member in [*family.members, *reversed(family.members)]:  # up to the oldest ancestor, then down again
        name = identity_of(member.thread)
        for position in positions if name in family.parents else ():
            pair = {(name, position), (family.parents[name], position)}
            if position <= (member.thread.fork_position or 0) and pair & places:
                places |= pair
    return places
