"""Routes for knowledge."""

from handoff_service.rpc.route import Route
from handoff_service.usecases.common.service import Scope
from handoff_service.usecases.knowledge import entries
from handoff_service.usecases.knowledge.curator import curate_entries
from handoff_service.usecases.knowledge.files import export_entries, import_entries
from handoff_service.v1 import knowledge_pb2

SERVICES = (knowledge_pb2.DESCRIPTOR.services_by_name["KnowledgeService"],)
ROUTES = {
    "AddEntry": Route(entries.add_entry, Scope.WRITE),
    "UpdateEntry": Route(entries.update_entry, Scope.WRITE),
    "ListEntries": Route(entries.list_entries, Scope.READ),
    "DeleteEntry": Route(entries.delete_entry, Scope.DELETE),
    "ProposeEntry": Route(entries.propose_entry, Scope.WRITE),
    "ImportEntries": Route(import_entries, Scope.WRITE),
    "ExportEntries": Route(export_entries, Scope.WRITE),
    "CurateEntries": Route(curate_entries, Scope.WRITE),
}
