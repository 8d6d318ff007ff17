"""Routes for searching, and for the model's tools."""

from handoff_service.rpc.route import Route
from handoff_service.usecases.common.service import Scope
from handoff_service.usecases.read.model_tools import answer_tool_call
from handoff_service.usecases.read.search import thread_search

ROUTES = {
    "ThreadSearch": Route(thread_search, Scope.READ, open_to_tokens=True),
    "AnswerToolCall": Route(answer_tool_call, Scope.READ, open_to_tokens=True),
}
