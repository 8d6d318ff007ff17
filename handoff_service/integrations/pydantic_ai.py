"""A capability that fits each request of a pydantic-ai agent to the model which is about to get it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from anyio.to_thread import run_sync
from pydantic_ai import FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    BinaryContent,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from handoff_service.formats.parsing.values import Record
from handoff_service.integrations.fitter import (
    READ_TOOL_SCHEMAS,
    ContextWindow,
    Fitted,
    Fitter,
    FrameworkRequest,
    Redact,
    opening_of,
)
from handoff_service.integrations.splice import MessageShape, Outputs

__all__ = ["HandoffCapability"]

T = TypeVar("T")

_NOTHING_LEFT_OUT = "Nothing was left out: the whole conversation is in your context."


class HandoffCapability(AbstractCapability[Any]):
    """Cuts a history that is too long for its model, and lets the model read back what was left out.

    Each model of a `FallbackModel` or a `ModelFallback` gets its own fit. `context_window` overrides the model's
    profile. With `read_tools=False` the model is not given `thread_read` and `thread_search`. With `redact`,
    secrets are hidden in every request, and a failure is raised.
    """

    def __init__(
        self, *, context_window: ContextWindow = None, read_tools: bool = True, redact: Redact = False
    ) -> None:
        super().__init__()
        self._fitter = Fitter(context_window, redact)
        self._read_tools = read_tools
        self._sent: Fitted[ModelMessage] | None = None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """Each run has a copy, whose tools read that run's last request."""
        return copy(self)

    def get_toolset(self) -> FunctionToolset[Any] | None:
        return FunctionToolset(list(map(self._tool, READ_TOOL_SCHEMAS.values()))) if self._read_tools else None

    def get_wrapper_model(self, model: Model) -> Model:
        if not isinstance(model, FallbackModel):
            return _FittedModel(model, self)
        chain = copy(model)
        chain.models = list(map(self.get_wrapper_model, model.models))
        return chain

    def _tool(self, schema: Record) -> Tool[Any]:
        def answer(**arguments: object) -> str:
            return self._sent.context.answer(schema["name"], arguments) if self._sent else _NOTHING_LEFT_OUT

        return Tool.from_schema(answer, schema["name"], schema["description"], schema["parameters"])

    async def _send(
        self,
        send: Callable[[list[ModelMessage], ModelSettings | None, ModelRequestParameters], Awaitable[T]],
        model: Model,
        history: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> T:
        """The agent always has the read tools, and the model is shown them only beside a history that was cut."""
        if self._fitter.redacts:
            history, parameters = await run_sync(self._fitter.redacted, (history, parameters))
        own = [it for it in parameters.function_tools if not (self._read_tools and it.name in READ_TOOL_SCHEMAS)]
        plain = replace(parameters, function_tools=own)
        offered = len(own) < len(parameters.function_tools)
        describe = partial(_describe, model, history, settings, plain, offered)

        def attempt(fitted: Fitted[ModelMessage] | None) -> Awaitable[T]:
            self._sent = fitted
            if fitted is None:
                return send(history, settings, plain)
            return send(_with_instructions(fitted.messages, _instructions(history)), settings, parameters)

        fitted = await run_sync(self._fitter.fit, describe)
        try:
            return await attempt(fitted)
        except Exception as error:
            if not (fitted := await run_sync(self._fitter.refit, describe, fitted, error)):
                raise
            return await attempt(fitted)


class _FittedModel(WrapperModel):
    """A model whose requests go through a `HandoffCapability`."""

    def __init__(self, wrapped: Model, capability: HandoffCapability) -> None:
        super().__init__(wrapped)
        self._capability = capability

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        model = self.wrapped
        return await self._capability._send(model.request, model, messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        async with AsyncExitStack() as stack:

            def begin(*request: Any) -> Awaitable[StreamedResponse]:
                return stack.enter_async_context(self.wrapped.request_stream(*request, run_context))

            yield await self._capability._send(begin, self.wrapped, messages, model_settings, model_request_parameters)


def _describe(
    model: Model,
    history: list[ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
    read_tools: bool,
) -> FrameworkRequest[ModelMessage]:
    tools = [*parameters.function_tools, *parameters.output_tools]
    schemas = [
        {"name": it.name, "description": it.description, "parameters": it.parameters_json_schema} for it in tools
    ]
    if output := parameters.output_object:
        schemas.append({"name": "output", "parameters": output.json_schema})
    return FrameworkRequest(
        _SHAPE,
        list(_as_said(history)),
        model=model.model_name,
        opening=opening_of(history[0].parts),
        endpoint=str(model.base_url),
        aliases=[model.model_id],
        window=model.context_window,
        max_output_tokens=(settings or {}).get("max_tokens") or (model.settings or {}).get("max_tokens"),
        system=[part.content for part in parameters.instruction_parts or ()] or _instructions(history),
        tools=schemas,
        read_tools=read_tools,
    )


def _instructions(history: list[ModelMessage]) -> str | None:
    return next((it.instructions for it in reversed(history) if isinstance(it, ModelRequest)), None)


def _with_instructions(history: list[ModelMessage], instructions: str | None) -> list[ModelMessage]:
    *earlier, last = history
    return [*earlier, replace(last, instructions=instructions) if isinstance(last, ModelRequest) else last]


def _as_said(history: list[ModelMessage]) -> Iterator[ModelMessage]:
    """The history without past instructions, which are never sent, and with its system prompt as a message apart."""
    for index, message in enumerate(history):
        if isinstance(message, ModelRequest) and message.instructions:
            message = replace(message, instructions=None)
        if index == 0 and isinstance(message, ModelRequest):
            system = [part for part in message.parts if part.part_kind == "system-prompt"]
            if 0 < len(system) < len(message.parts):
                yield ModelRequest(system)
                message = replace(message, parts=[part for part in message.parts if part.part_kind != "system-prompt"])
        yield message


def _from_chat(chat: list[Record]) -> Iterator[ModelMessage]:
    for message in chat:
        content = message["content"]
        if message["role"] == "assistant":
            yield ModelResponse([TextPart(content)])
        else:
            yield ModelRequest(
                [UserPromptPart(content if isinstance(content, str) else [*map(_user_content, content)])]
            )


def _user_content(block: Record) -> UserContent:
    if block["type"] == "text":
        return str(block["text"])
    link = block["file"]["file_data"] if block["type"] == "file" else block["image_url"]["url"]
    return BinaryContent.from_data_uri(link) if link.startswith("data:") else ImageUrl(link)


def _with_outputs(message: ModelMessage, outputs: Outputs) -> ModelMessage:
    parts: list[Any] = []
    for part in message.parts:
        if part.part_kind not in ("tool-return", "retry-prompt") or part.tool_call_id not in outputs:
            parts.append(part)
        elif output := outputs[part.tool_call_id]:
            files = part.files if output.keeps_files and isinstance(part, ToolReturnPart) else []
            parts.append(replace(part, content=[output.text, *files] if files else output.text))
    return replace(message, parts=parts)


def _without_thinking(message: ModelMessage) -> ModelMessage:
    is_claudes = isinstance(message, ModelResponse) and "claude" in (message.model_name or "").lower()
    parts = [part for part in message.parts if not (is_claudes and part.part_kind == "thinking")]
    return replace(message, parts=parts) if 0 < len(parts) < len(message.parts) else message


_SHAPE = MessageShape("openai-chat", _from_chat, _with_outputs, _without_thinking)
