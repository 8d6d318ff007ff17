"""Routes for contexts and checkpoints."""

from handoff_service.rpc.route import Route
from handoff_service.usecases.common.service import Scope
from handoff_service.usecases.context import checkpoints
from handoff_service.usecases.context.continuation import plan_continuation
from handoff_service.usecases.context.prepare import prepare_context
from handoff_service.usecases.context.reports import report_overflow, report_usage

ROUTES = {
    "PrepareContext": Route(prepare_context, Scope.WRITE),
    "ReportUsage": Route(report_usage, Scope.WRITE),
    "ReportOverflow": Route(report_overflow, Scope.WRITE),
    "PlanContinuation": Route(plan_continuation, Scope.WRITE),
    "SaveCheckpoint": Route(checkpoints.save_checkpoint, Scope.WRITE),
    "CreateCheckpoint": Route(checkpoints.create_checkpoint, Scope.WRITE),
    "ListCheckpoints": Route(checkpoints.list_checkpoints, Scope.READ),
}
