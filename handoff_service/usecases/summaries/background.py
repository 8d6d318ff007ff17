"""Summaries and retention that nobody waits for.

A context starts a summary at three quarters of its trigger, and after a cut. Retention is applied to a thread after
each write, and to every thread each minute.
"""

from functools import partial

from handoff_service.core.summaries.coverage import gaps
from handoff_service.store.tables.pruning import weigh
from handoff_service.store.tables.summaries import Summaries
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.summaries.breaker import is_resting
from handoff_service.usecases.summaries.compaction import Compaction, Reach
from handoff_service.usecases.summaries.model import choose_model, has_summariser
from handoff_service.usecases.summaries.retention import apply_retention


def summarise_if_due(service: Service, caller: Caller, row: ThreadRow, through_position: int | None = None) -> None:
    """Returns at once. It summarises up to `through_position`, or else the older part once there is enough of it."""
    settings = service.settings.summaries
    retain_if_set(service, caller, row)
    if row.thread.worker or not (settings.background and has_summariser(service)):
        return
    # A cut has a job of its own, or the check that follows every append could crowd it out.
    if through_position is None:
        name, reach = "summarise", Reach(settings.keep_recent_tokens, least_tokens=settings.background_tokens)
    else:
        name, reach = "summarise-cut", Reach(0, through_position)
    service.jobs.start(f"{name}:{row.key}", partial(_catch_up, service, caller, row, reach))


def retain_if_set(service: Service, caller: Caller, row: ThreadRow) -> None:
    if service.settings.summaries.retention.enabled:
        service.jobs.start(f"retain:{row.key}", partial(apply_retention, service, caller, row))


async def _catch_up(service: Service, caller: Caller, row: ThreadRow, reach: Reach) -> None:
    """It looks again after each run, since what arrived meanwhile started no job."""
    while await _may_be_due(service, caller, row, reach):
        compaction = Compaction(service, caller, row, choose_model(service), reach)
        if not (await compaction.survey()).stretches:
            return
        await compaction.run(wait=reach.through_position is not None)
        retain_if_set(service, caller, row)


async def _may_be_due(service: Service, caller: Caller, row: ThreadRow, reach: Reach) -> bool:
    """This follows every append, so it reads only the sizes of what is not summarised."""
    async with service.store.read() as tx:
        current = await tx.threads.find(caller.tenant, row.thread.thread_id)
        if current is None or current.key != row.key:
            return False
        last = current.thread.last_position if reach.through_position is None else reach.through_position
        open_gaps = gaps(await Summaries(tx.records, row.key).holding(), last)
        tokens = sum([(await weigh(tx.connection, row.key, *gap)).tokens for gap in open_gaps])
        enough = tokens >= max(reach.least_tokens, 1)
        return enough and not await is_resting(tx, row, service.settings.summaries.breaker)
