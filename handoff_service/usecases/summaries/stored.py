"""Stored summaries, as views, branches and callers see them."""

from dataclasses import dataclass

from handoff_service.core.errors import invalid
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.summaries.coverage import Summary
from handoff_service.core.thread.items import Item, Kind
from handoff_service.store import Tx
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.paging import cursor_in, page_size, page_token
from handoff_service.usecases.common.service import Caller, Service


@dataclass(frozen=True, slots=True)
class ListSummaries:
    """The request of `ListSummaries`."""

    thread_id: str
    page_size: int = 0
    page_token: str = ""


@dataclass(frozen=True, slots=True)
class SummaryPage:
    """The response of `ListSummaries`."""

    summaries: tuple[Summary, ...]
    next_page_token: str


async def summary_blocks(tx: Tx, row: ThreadRow) -> dict[str, ExtraBlock]:
    """By id and oldest first, the summaries that hold now. They do not overlap, and their labels start "summary".

    One that is `pruned` stands for items that have no metadata, so even a view that omits nothing needs it.
    """
    return {summary.summary_id: summary.block for summary in await Summaries(tx.records, row.key).holding()}


async def list_summaries(service: Service, caller: Caller, request: ListSummaries) -> SummaryPage:
    size, query = page_size(request.page_size, 20, 100), ("summaries", request.thread_id)
    after = cursor_in(request.page_token, *query)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        rest = [it for it in await Summaries(tx.records, row.key).holding() if it.last_position > after]
    return SummaryPage(tuple(rest[:size]), page_token(rest[size - 1].last_position, *query) if len(rest) > size else "")


async def check_cut(tx: Tx, row: ThreadRow, position: int) -> None:
    """Refuse a fork or rollback inside a pruned range: its summary would go, and with it the part before the cut."""
    for summary in await Summaries(tx.records, row.key).all():
        if summary.is_sole_record and summary.first_position <= position < summary.last_position:
            raise invalid(
                f"items {summary.span} were pruned, and their summary cannot be divided: cut at position"
                f" {summary.first_position - 1} or {summary.last_position}, or import the thread's archive",
                position=position,
            )


async def in_place_of_pruned(tx: Tx, fork: ThreadRow) -> list[Item]:
    """What a merge-back can bring of the fork's own items that retention has removed."""
    return [
        Item(Kind.SUMMARY, summary.text, item_id=summary.summary_id)
        for summary in await Summaries(tx.records, fork.key).all()
        if summary.is_sole_record and summary.last_position > (fork.thread.fork_position or 0)
    ]
