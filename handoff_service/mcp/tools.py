"""The tools, on the SDK's low-level server, which leaves it to the service to judge their arguments."""

import json
from base64 import b64encode
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.types import (
    CallToolRequestParams,
    CallToolResult,
    ImageContent,
    ListToolsResult,
    PaginatedRequestParams,
    TextContent,
    Tool,
    ToolAnnotations,
)

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.read.arguments import Arguments
from handoff_service.core.read.tools import PROPOSE_TOOL, READ_TOOLS
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import one_line, well_formed
from handoff_service.rpc.backend import Backend
from handoff_service.v1.handoff_pb2 import Target
from handoff_service.v1.knowledge_pb2 import ProposeEntryRequest
from handoff_service.v1.model_pb2 import ToolCall
from handoff_service.v1.read_pb2 import AnswerToolCallRequest, AnswerToolCallResponse

_LONGEST_ERROR = 400


@dataclass(frozen=True, slots=True)
class Offer:
    """What an MCP server lets the model do.

    Without `thread_id`, a call or its token names the thread. `target` sizes the results.
    """

    target: Target
    thread_id: str = ""
    whole_project: bool = False
    proposals: bool = False


def build_server(backend: Backend, offer: Offer) -> Server[Any]:
    tools = [_listed(definition, read_only=True) for definition in READ_TOOLS]
    if offer.proposals:
        tools.append(_listed(PROPOSE_TOOL, read_only=False))
    names = [tool.name for tool in tools]

    async def list_tools(context: ServerRequestContext[Any], params: PaginatedRequestParams | None) -> ListToolsResult:
        return ListToolsResult(tools=tools)

    async def call_tool(context: ServerRequestContext[Any], params: CallToolRequestParams) -> CallToolResult:
        secret = None if context.request is None else context.request.state.secret
        try:
            if params.name not in names:
                raise invalid(f"unknown tool: call one of {', '.join(names)}")
            call = ToolCall(name=params.name, arguments=json.dumps(params.arguments or {}))
            answer = await _answer(backend, offer, call, secret)
        except HandoffError as error:
            answer = AnswerToolCallResponse(text=well_formed(one_line(error.message, _LONGEST_ERROR)), is_error=True)
        images = (ImageContent(data=b64encode(it.data).decode(), mime_type=it.media_type) for it in answer.attachments)
        return CallToolResult(content=[TextContent(text=answer.text), *images], is_error=answer.is_error)

    return Server("handoff", version=version("handoff-service"), on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _listed(definition: ToolDefinition, *, read_only: bool) -> Tool:
    return Tool(
        name=definition.name,
        description=definition.description,
        input_schema=json.loads(definition.parameters_json),
        annotations=ToolAnnotations(read_only_hint=read_only, destructive_hint=False, open_world_hint=False),
    )


async def _answer(backend: Backend, offer: Offer, call: ToolCall, secret: str | None) -> AnswerToolCallResponse:
    arguments = Arguments(call.arguments)
    thread_id = offer.thread_id or arguments.name("thread_id")
    request = AnswerToolCallRequest(
        thread_id=thread_id, call=call, target=offer.target, whole_project=offer.whole_project
    )
    try:
        if call.name == PROPOSE_TOOL.name:
            return AnswerToolCallResponse(text=await _propose(backend, thread_id, arguments, secret))
        answer: AnswerToolCallResponse = await backend.call("AnswerToolCall", request, secret)
    except HandoffError as error:
        unnamed = not thread_id and error.reason is Reason.INVALID_ARGUMENT
        if unnamed or (error.reason is Reason.THREAD_NOT_FOUND and not offer.thread_id):
            raise invalid(f"no thread {thread_id!r}: give thread_id as the handoff note names it") from None
        raise
    return answer


async def _propose(backend: Backend, thread_id: str, arguments: Arguments, secret: str | None) -> str:
    if arguments.name("thread_id") not in ("", thread_id):
        raise invalid(f'a note belongs to this conversation: use thread_id "{thread_id}"')
    request = ProposeEntryRequest(
        thread_id=thread_id,
        category=arguments.name("category"),
        title=arguments.text("title"),
        text=arguments.text("text"),
        item_id=arguments.name("item_id"),
    )
    stored = await backend.call("ProposeEntry", request, secret)
    return f"Noted for the project: {stored.entry.title}"
