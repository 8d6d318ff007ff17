"""Middleware that fits each request of a LangChain agent to the model which is about to get it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from anyio.to_thread import run_sync
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage, convert_to_messages
from langchain_core.utils.function_calling import convert_to_openai_tool

from handoff_service.integrations.fitter import (
    READ_TOOL_SCHEMAS,
    ContextWindow,
    Fitted,
    Fitter,
    FrameworkRequest,
    Redact,
    opening_of,
)
from handoff_service.integrations.splice import MessageShape, Outputs, with_output, without_thinking_blocks

__all__ = ["HandoffMiddleware"]

_READ_TOOLS = [{"type": "function", "function": schema} for schema in READ_TOOL_SCHEMAS.values()]


class HandoffMiddleware(AgentMiddleware):
    """Cuts a history that is too long for its model, and lets the model read back what was left out.

    List it after any middleware that changes the model, such as `ModelFallbackMiddleware`. `context_window` overrides
    the model's profile. With `read_tools=False` the model is not given `thread_read` and `thread_search`.
    With `redact`, secrets are hidden in every request, and a failure is raised.
    """

    def __init__(
        self, *, context_window: ContextWindow = None, read_tools: bool = True, redact: Redact = False
    ) -> None:
        super().__init__()
        self._fitter = Fitter(context_window, redact)
        self._read_tools = read_tools

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        request = self._redacted(request)
        describe = partial(self._describe, request)
        fitted = self._fitter.fit(describe)
        try:
            response = handler(_as_sent(request, fitted))
        except Exception as error:
            if not (fitted := self._fitter.refit(describe, fitted, error)):
                raise
            response = handler(_as_sent(request, fitted))
        return _with_answers(response, fitted) if fitted else response

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        request = await run_sync(self._redacted, request)
        describe = partial(self._describe, request)
        fitted = await run_sync(self._fitter.fit, describe)
        try:
            response = await handler(_as_sent(request, fitted))
        except Exception as error:
            if not (fitted := await run_sync(self._fitter.refit, describe, fitted, error)):
                raise
            response = await handler(_as_sent(request, fitted))
        return await run_sync(_with_answers, response, fitted) if fitted else response

    # An agent with no tools of its own goes back to its model after a call only if some middleware has these hooks.

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(request)

    def _redacted(self, request: ModelRequest) -> ModelRequest:
        """Of a tool that is an object, only the description is sent as text. The rest may hold its own credentials."""
        if not self._fitter.redacts:
            return request
        given = [it if isinstance(it, dict) else it.description for it in request.tools]
        messages, system, shown = self._fitter.redacted((request.messages, request.system_message, given))
        tools = [
            tool if new is old else new if isinstance(tool, dict) else tool.model_copy(update={"description": new})
            for tool, old, new in zip(request.tools, given, shown, strict=True)
        ]
        return request.override(messages=messages, system_message=system, tools=tools)

    def _describe(self, request: ModelRequest) -> FrameworkRequest[AnyMessage]:
        model = request.model

        def setting(*names: str) -> Any:
            return next(
                filter(None, (request.model_settings.get(it) or getattr(model, it, None) for it in names)), None
            )

        tools = [it if isinstance(it, dict) else convert_to_openai_tool(it) for it in request.tools]
        return FrameworkRequest(
            _SHAPE,
            request.messages,
            model=str(setting("model_name", "model", "model_id") or type(model).__name__),
            opening=opening_of([message.content for message in request.messages[:2]]),
            endpoint=str(setting("openai_api_base", "anthropic_api_url", "base_url", "api_base")),
            window=setting("num_ctx") or (setting("profile") or {}).get("max_input_tokens"),
            max_output_tokens=setting("max_tokens", "max_completion_tokens", "max_output_tokens"),
            system=request.system_message and request.system_message.content,
            tools=[*tools, *_output_schemas(request.response_format)],
            read_tools=self._read_tools,
        )


def _output_schemas(response_format: object) -> list[Mapping[str, object]]:
    """The schemas of structured output, which take room as tools do."""
    if isinstance(response_format, AutoStrategy):
        response_format = ToolStrategy(response_format.schema)
    specs = [response_format.schema_spec] if isinstance(response_format, ProviderStrategy) else []
    specs = response_format.schema_specs if isinstance(response_format, ToolStrategy) else specs
    return [{"name": spec.name, "parameters": spec.json_schema} for spec in specs]


def _as_sent(request: ModelRequest, fitted: Fitted[AnyMessage] | None) -> ModelRequest:
    if fitted is None:
        return request
    tools = [*request.tools, *_READ_TOOLS] if fitted.has_read_tools else request.tools
    return request.override(messages=fitted.messages, tools=tools)


def _with_answers(response: ModelResponse, fitted: Fitted[AnyMessage]) -> ModelResponse:
    """Answers the read tools from the request that offered them. The agent runs only calls that have no answer yet."""
    answers = [
        ToolMessage(fitted.context.answer(call["name"], call["args"]), tool_call_id=call["id"], name=call["name"])
        for message in response.result
        if fitted.has_read_tools and isinstance(message, AIMessage)
        for call in message.tool_calls
        if call["name"] in READ_TOOL_SCHEMAS
    ]
    return replace(response, result=[*response.result, *answers]) if answers else response


def _with_outputs(message: AnyMessage, outputs: Outputs) -> AnyMessage:
    if isinstance(message, ToolMessage) and (output := outputs.get(message.tool_call_id)):
        return message.model_copy(update={"content": with_output(message.content, output)})
    return message


def _without_thinking(message: AnyMessage) -> AnyMessage:
    content = without_thinking_blocks(message.content)
    is_geminis = str(message.response_metadata.get("model_provider")).startswith("google")  # it has the same blocks
    return message if content is message.content or is_geminis else message.model_copy(update={"content": content})


_SHAPE: MessageShape[Any] = MessageShape("openai-chat", convert_to_messages, _with_outputs, _without_thinking)
