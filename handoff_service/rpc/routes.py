"""The table of RPCs: each one's use case, and the access that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_type_hints

from handoff_service.rpc.append_stream import append_stream
from handoff_service.usecases.common.classify import classify
from handoff_service.usecases.common.service import Scope
from handoff_service.usecases.context import checkpoints
from handoff_service.usecases.context.continuation import plan_continuation
from handoff_service.usecases.context.prepare import prepare_context
from handoff_service.usecases.context.reports import report_overflow, report_usage
from handoff_service.usecases.erase.erase_item import erase_item
from handoff_service.usecases.handoff.deliver import record_delivery
from handoff_service.usecases.handoff.lookup import get_handoff, list_handoffs
from handoff_service.usecases.handoff.prepare import prepare_handoff
from handoff_service.usecases.ingest.append import append
from handoff_service.usecases.ingest.import_log import import_log
from handoff_service.usecases.knowledge import entries
from handoff_service.usecases.knowledge.curator import curate_entries
from handoff_service.usecases.knowledge.files import export_entries, import_entries
from handoff_service.usecases.read.model_tools import answer_tool_call
from handoff_service.usecases.read.search import thread_search
from handoff_service.usecases.read.thread_read import thread_read
from handoff_service.usecases.summaries.compact import compact_thread
from handoff_service.usecases.summaries.lease import cancel_compaction
from handoff_service.usecases.summaries.retention import prune_thread
from handoff_service.usecases.summaries.stored import list_summaries
from handoff_service.usecases.threads import branches, manage
from handoff_service.usecases.threads.export import export_thread
from handoff_service.v1 import knowledge_pb2, service_pb2, summaries_pb2


@dataclass(frozen=True)
class Route:
    """What serves one RPC.

    `use_case(service, caller, request)` takes and returns dataclasses, or iterators of them for a stream.
    Only a route that is `open_to_tokens` serves a thread's read token, and only for that thread.
    """

    use_case: Callable[..., Any]
    scope: Scope
    open_to_tokens: bool = False

    @cached_property
    def request_type(self) -> Any:
        hint = [hint for name, hint in get_type_hints(self.use_case).items() if name != "return"][-1]
        return get_args(hint)[0] if get_args(hint) else hint


SERVICES = (
    service_pb2.DESCRIPTOR.services_by_name["HandoffService"],
    summaries_pb2.DESCRIPTOR.services_by_name["SummaryService"],
    knowledge_pb2.DESCRIPTOR.services_by_name["KnowledgeService"],
)
ROUTES = {
    # Threads and handoffs
    "CreateThread": Route(manage.create_thread, Scope.WRITE),
    "GetThread": Route(manage.get_thread, Scope.READ),
    "ListThreads": Route(manage.list_threads, Scope.READ),
    "DeleteThread": Route(manage.delete_thread, Scope.DELETE),
    "EraseItem": Route(erase_item, Scope.DELETE),
    "Append": Route(append, Scope.WRITE),
    "AppendStream": Route(append_stream, Scope.WRITE),
    "ListItems": Route(manage.list_items, Scope.READ),
    "ForkThread": Route(branches.fork_thread, Scope.WRITE),
    "MergeBack": Route(branches.merge_back, Scope.WRITE),
    "RollBack": Route(branches.roll_back, Scope.WRITE),
    "ImportLog": Route(import_log, Scope.WRITE),
    "ExportThread": Route(export_thread, Scope.READ),
    "PrepareHandoff": Route(prepare_handoff, Scope.WRITE),
    "RecordDelivery": Route(record_delivery, Scope.WRITE),
    "GetHandoff": Route(get_handoff, Scope.READ),
    "ListHandoffs": Route(list_handoffs, Scope.READ),
    "ClassifyError": Route(classify, Scope.READ),
    "ThreadRead": Route(thread_read, Scope.READ, open_to_tokens=True),
    # Reading back
    "ThreadSearch": Route(thread_search, Scope.READ, open_to_tokens=True),
    "AnswerToolCall": Route(answer_tool_call, Scope.READ, open_to_tokens=True),
    # Contexts
    "PrepareContext": Route(prepare_context, Scope.WRITE),
    "ReportUsage": Route(report_usage, Scope.WRITE),
    "ReportOverflow": Route(report_overflow, Scope.WRITE),
    "PlanContinuation": Route(plan_continuation, Scope.WRITE),
    "SaveCheckpoint": Route(checkpoints.save_checkpoint, Scope.WRITE),
    "CreateCheckpoint": Route(checkpoints.create_checkpoint, Scope.WRITE),
    "ListCheckpoints": Route(checkpoints.list_checkpoints, Scope.READ),
    # Summaries
    "CompactThread": Route(compact_thread, Scope.WRITE),
    "CancelCompaction": Route(cancel_compaction, Scope.WRITE),
    "ListSummaries": Route(list_summaries, Scope.READ),
    "PruneThread": Route(prune_thread, Scope.DELETE),
    # Knowledge
    "AddEntry": Route(entries.add_entry, Scope.WRITE),
    "UpdateEntry": Route(entries.update_entry, Scope.WRITE),
    "ListEntries": Route(entries.list_entries, Scope.READ),
    "DeleteEntry": Route(entries.delete_entry, Scope.DELETE),
    "ProposeEntry": Route(entries.propose_entry, Scope.WRITE),
    "ImportEntries": Route(import_entries, Scope.WRITE),
    "ExportEntries": Route(export_entries, Scope.WRITE),
    "CurateEntries": Route(curate_entries, Scope.WRITE),
}
