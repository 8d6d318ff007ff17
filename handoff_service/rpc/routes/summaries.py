"""Routes for summaries and retention."""

from handoff_service.rpc.route import Route
from handoff_service.usecases.common.service import Scope
from handoff_service.usecases.summaries.compact import compact_thread
from handoff_service.usecases.summaries.lease import cancel_compaction
from handoff_service.usecases.summaries.retention import prune_thread
from handoff_service.usecases.summaries.stored import list_summaries
from handoff_service.v1 import summaries_pb2

ROUTES = {
    "CompactThread": Route(compact_thread, Scope.WRITE),
    "CancelCompaction": Route(cancel_compaction, Scope.WRITE),
    "ListSummaries": Route(list_summaries, Scope.READ),
    "PruneThread": Route(prune_thread, Scope.DELETE),
}
SERVICES = (summaries_pb2.DESCRIPTOR.services_by_name["SummaryService"],)
