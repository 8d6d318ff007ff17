"""The background work that new items may make due."""

from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.knowledge.curator import curate_if_due
from handoff_service.usecases.summaries.background import summarise_if_due


def after_new_items(service: Service, caller: Caller, row: ThreadRow) -> None:
    """Call this once the write has committed. It returns at once."""
    if not row.thread.worker:
        summarise_if_due(service, caller, row)
        curate_if_due(service, caller, row)
