"""The table of RPCs: each one's use case, and the access that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, get_args, get_type_hints

from handoff_service.usecases.common.service import Scope
from handoff_service.v1 import knowledge_pb2, service_pb2, summaries_pb2


@dataclass(frozen=True)
class Route:
    """What serves one RPC.

    `location` is the use case's `module:function` in this package. It is imported on first use, so that a command loads
    only what it calls.
    `use_case(service, caller, request)` takes and returns dataclasses, or iterators of them for a stream.
    Only a route that is `open_to_tokens` serves a thread's read token, and only for that thread.
    """

    location: str
    scope: Scope
    open_to_tokens: bool = False

    @cached_property
    def use_case(self) -> Callable[..., Any]:
        function: Callable[..., Any] = resolve_name(f"handoff_service.{self.location}")
        return function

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
    "CreateThread": Route("usecases.threads.manage:create_thread", Scope.WRITE),
    "GetThread": Route("usecases.threads.manage:get_thread", Scope.READ),
    "ListThreads": Route("usecases.threads.manage:list_threads", Scope.READ),
    "DeleteThread": Route("usecases.threads.manage:delete_thread", Scope.DELETE),
    "EraseItem": Route("usecases.erase.erase_item:erase_item", Scope.DELETE),
    "Append": Route("usecases.ingest.append:append", Scope.WRITE),
    "AppendStream": Route("rpc.append_stream:append_stream", Scope.WRITE),
    "ListItems": Route("usecases.threads.manage:list_items", Scope.READ),
    "ForkThread": Route("usecases.threads.branches:fork_thread", Scope.WRITE),
    "MergeBack": Route("usecases.threads.branches:merge_back", Scope.WRITE),
    "RollBack": Route("usecases.threads.branches:roll_back", Scope.WRITE),
    "ImportLog": Route("usecases.ingest.import_log:import_log", Scope.WRITE),
    "ExportThread": Route("usecases.threads.export:export_thread", Scope.READ),
    "PrepareHandoff": Route("usecases.handoff.prepare:prepare_handoff", Scope.WRITE),
    "RecordDelivery": Route("usecases.handoff.deliver:record_delivery", Scope.WRITE),
    "GetHandoff": Route("usecases.handoff.lookup:get_handoff", Scope.READ),
    "ListHandoffs": Route("usecases.handoff.lookup:list_handoffs", Scope.READ),
    "ClassifyError": Route("usecases.common.classify:classify", Scope.READ),
    "ThreadRead": Route("usecases.read.thread_read:thread_read", Scope.READ, open_to_tokens=True),
    # Reading back
    "ThreadSearch": Route("usecases.read.search:thread_search", Scope.READ, open_to_tokens=True),
    "AnswerToolCall": Route("usecases.read.model_tools:answer_tool_call", Scope.READ, open_to_tokens=True),
    # Contexts
    "PrepareContext": Route("usecases.context.prepare:prepare_context", Scope.WRITE),
    "ReportUsage": Route("usecases.context.reports:report_usage", Scope.WRITE),
    "ReportOverflow": Route("usecases.context.reports:report_overflow", Scope.WRITE),
    "PlanContinuation": Route("usecases.context.continuation:plan_continuation", Scope.WRITE),
    "SaveCheckpoint": Route("usecases.context.checkpoints:save_checkpoint", Scope.WRITE),
    "CreateCheckpoint": Route("usecases.context.checkpoints:create_checkpoint", Scope.WRITE),
    "ListCheckpoints": Route("usecases.context.checkpoints:list_checkpoints", Scope.READ),
    # Summaries
    "CompactThread": Route("usecases.summaries.compact:compact_thread", Scope.WRITE),
    "CancelCompaction": Route("usecases.summaries.lease:cancel_compaction", Scope.WRITE),
    "ListSummaries": Route("usecases.summaries.stored:list_summaries", Scope.READ),
    "PruneThread": Route("usecases.summaries.retention:prune_thread", Scope.DELETE),
    # Knowledge
    "AddEntry": Route("usecases.knowledge.entries:add_entry", Scope.WRITE),
    "UpdateEntry": Route("usecases.knowledge.entries:update_entry", Scope.WRITE),
    "ListEntries": Route("usecases.knowledge.entries:list_entries", Scope.READ),
    "DeleteEntry": Route("usecases.knowledge.entries:delete_entry", Scope.DELETE),
    "ProposeEntry": Route("usecases.knowledge.entries:propose_entry", Scope.WRITE),
    "ImportEntries": Route("usecases.knowledge.files:import_entries", Scope.WRITE),
    "ExportEntries": Route("usecases.knowledge.files:export_entries", Scope.WRITE),
    "CurateEntries": Route("usecases.knowledge.curator:curate_entries", Scope.WRITE),
}


def load_use_cases() -> None:
    for route in ROUTES.values():
        _ = route.use_case
