"""A callback that fits each LiteLLM request, in the SDK or the proxy, to the deployment which is about to get it."""

import threading
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import litellm
from anyio.to_thread import run_sync
from cachetools import LRUCache
from litellm.integrations.custom_logger import CustomLogger

from handoff_service.formats.parsing.values import Record, first, integer, label, mapping, section
from handoff_service.integrations.fitter import ContextWindow, Fitter, FrameworkRequest, Redact, opening_of
from handoff_service.integrations.splice import MessageShape, Outputs, with_output, without_thinking_blocks

__all__ = ["HandoffCallback", "NotRedacted", "callback", "redacting_callback"]

_CALLS_IN_FLIGHT = 16_384
_CONTENT_KEYS = ("messages", "input", "prompt", "contents", "system", "system_instruction", "instructions", "tools")
_SENT_AS_SHOWN = ("openai", "azure", "anthropic", "gemini", "ollama", "ollama_chat")
"""The providers whose body, as a logging hook is shown it, is the very object that is then sent."""


class NotRedacted(BaseException):
    """Stops a synchronous call that could not be redacted. LiteLLM would log an `Exception` and send the request."""


class _Unsendable:
    """Takes the place of messages that could not be redacted. No client can encode it, so the call fails."""


def _chat_outputs(message: Any, outputs: Outputs) -> Any:
    fields = mapping(message)
    output = outputs.get(label(fields.get("tool_call_id")))
    return {**fields, "content": with_output(fields.get("content"), output)} if output else message


def _anthropic_outputs(message: Any, outputs: Outputs) -> Any:
    fields, blocks = mapping(message), []
    for block in fields["content"]:
        call_id = label(section(block).get("tool_use_id"))
        if call_id not in outputs or block["type"] != "tool_result":
            blocks.append(block)
        elif output := outputs[call_id]:
            blocks.append({**block, "content": with_output(block.get("content"), output)})
    return {**fields, "content": blocks}


def _responses_outputs(item: Any, outputs: Outputs) -> Any:
    fields = mapping(item)
    output = outputs.get(label(fields.get("call_id")))
    if not output or not label(fields.get("type")).startswith(("function", "custom_tool")):
        return item
    return {**fields, "output": with_output(fields.get("output"), output, "input_text")}


def _without_thinking(message: Any) -> Any:
    fields = mapping(message)
    content = without_thinking_blocks(fields.get("content"))
    if content is fields.get("content") and not fields.get("thinking_blocks"):
        return message
    beside = {**section(fields.get("provider_specific_fields")), "thinking_blocks": None}
    kept = {**fields, "content": content, "provider_specific_fields": beside}
    return {key: kept[key] for key in fields if key not in ("thinking_blocks", "reasoning_content")}


class _Api(NamedTuple):
    """One of the APIs that LiteLLM takes: the key of a request's messages, and their shape."""

    key: str
    shape: MessageShape[Any]


_CHAT = _Api("messages", MessageShape("openai-chat", list, _chat_outputs, _without_thinking))
_MESSAGES = _Api("messages", MessageShape("anthropic", list, _anthropic_outputs, _without_thinking))
_RESPONSES = _Api("input", MessageShape("openai-responses", list, _responses_outputs, _without_thinking))
_APIS = {
    "completion": _CHAT,
    "acompletion": _CHAT,
    "anthropic_messages": _MESSAGES,
    "responses": _RESPONSES,
    "aresponses": _RESPONSES,
}


class _PendingRequest(NamedTuple):
    """What is kept of a request until its outcome is known.

    `is_async` says which pair of hooks serves it, and `tokens` is its size if it was cut.
    """

    opening: Hashable
    is_async: bool
    tokens: int | None = None


class HandoffCallback(CustomLogger):
    """Cuts a history that is too long for its deployment, after the Router has chosen one.

    `context_window` overrides LiteLLM's model information, and may name a model or a model group. LiteLLM runs no
    tools, so the model is offered none for reading back what was left out. With `redact`, secrets are hidden in every
    request, and one in which they cannot be is not sent.
    """

    def __init__(self, *, context_window: ContextWindow = None, redact: Redact = False) -> None:
        super().__init__()
        self._fitter = Fitter(context_window, redact)
        self._calls: LRUCache[object, _PendingRequest] = LRUCache(_CALLS_IN_FLIGHT)
        self._lock = threading.Lock()

    async def async_pre_call_deployment_hook(self, kwargs: Record, call_type: Any) -> Record | None:
        hidden = await run_sync(self._redacted, kwargs) if self._fitter.redacts else {}
        if hidden.get("messages") and (logged := kwargs.get("litellm_logging_obj")):
            logged.update_messages(hidden["messages"])
        kwargs = {**kwargs, **hidden}
        return await self._fitted(kwargs, call_type) or (kwargs if hidden else None)

    async def _fitted(self, kwargs: Record, call_type: Any) -> Record | None:
        api = _APIS.get(getattr(call_type, "value", ""))
        # A call with `fallbacks` comes here again for each model, and each is to have the whole history to fit.
        if api is None or (kwargs.get("fallbacks") and api is _CHAT):
            return None
        if "model" not in kwargs or not isinstance(kwargs.get(api.key), list):
            return None
        messages = await run_sync(partial(self._fit, api, kwargs, kwargs, is_async=True))
        if messages is None:
            return None
        if api is _CHAT and (logged := kwargs.get("litellm_logging_obj")):
            logged.update_messages(messages)  # a stream that reports no usage is priced from these
        return {**kwargs, api.key: messages}

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, call_type: Any, fallback_depth: int | None = None
    ) -> None:
        """No hook can send a request again, but the Router's next attempt is smaller, and so is the next request."""
        api, request = _APIS.get(getattr(call_type, "value", "")), dict(request_data)
        if api and (call := self._call(request)):
            await run_sync(self._fitter.learn, partial(_describe, api, request, request, call), call.tokens, exception)

    def log_pre_api_call(self, model: str, messages: object, kwargs: Record) -> None:
        """A synchronous call skips the deployment hook, but shows this one the provider's body before it is sent."""
        call, sent = self._call(kwargs), section(kwargs.get("additional_args"))
        if call and call.is_async:
            return
        body, provider = sent.get("complete_input_dict"), kwargs.get("custom_llm_provider")
        is_chat = provider in ("openai", "azure") or "/chat/completions" in str(sent.get("api_base"))
        api = _MESSAGES if provider == "anthropic" else _CHAT if is_chat else None
        is_signed = any("signature=" in str(value).lower() for value in section(sent.get("headers")).values())
        if not isinstance(body, dict) or is_signed or not (is_chat or provider in _SENT_AS_SHOWN):
            self._refuse_secrets(provider, messages, body)
            return
        try:
            body.update(self._redacted(body))
            if api and kwargs.get("call_type") == "completion" and isinstance(body.get(api.key), list):
                body[api.key] = self._fit(api, body, _route(kwargs), is_async=False) or body[api.key]
        except Exception:
            if self._fitter.redacts:
                body.update(dict.fromkeys(body.keys() & _CONTENT_KEYS, _Unsendable()))
            raise

    def _redacted(self, body: Record) -> Record:
        """The parts of a request that hold a secret, with it hidden."""
        content = {key: body[key] for key in _CONTENT_KEYS if key in body}
        return {key: part for key, part in self._fitter.redacted(content).items() if part is not content[key]}

    def _refuse_secrets(self, provider: object, messages: object, body: object) -> None:
        """For a body that it is too late to change."""
        if not self._fitter.redacts:
            return
        try:
            content = [messages, *map(section(body).get, _CONTENT_KEYS), body if isinstance(body, str) else None]
            is_clean = self._fitter.redacted(content) is content
        except Exception as error:
            raise NotRedacted("the request could not be checked for secrets") from error
        if not is_clean:
            raise NotRedacted(f"this call to {provider} holds a secret: make it async, with keyword arguments")

    def log_failure_event(self, kwargs: Record, response_obj: object, start_time: object, end_time: object) -> None:
        call, error = self._call(kwargs), kwargs.get("exception")
        if call and error and not call.is_async:
            body = {**section(kwargs.get("optional_params")), "messages": kwargs.get("messages")}
            self._fitter.learn(partial(_describe, _CHAT, body, _route(kwargs), call), call.tokens, error)

    def _fit(self, api: _Api, body: Record, route: Record, *, is_async: bool) -> list[Any] | None:
        call = _PendingRequest(opening_of(body[api.key]), is_async)
        fitted = self._fitter.fit(partial(_describe, api, body, route, call))
        with self._lock:
            self._calls[route.get("litellm_call_id")] = call._replace(tokens=fitted.tokens) if fitted else call
        return fitted.messages if fitted else None

    def _call(self, route: Record) -> _PendingRequest | None:
        with self._lock:
            return self._calls.get(route.get("litellm_call_id"))


def _route(details: Record) -> Record:
    """LiteLLM's own parameters, from what it gives a logging hook."""
    model = f"{details.get('custom_llm_provider')}/{details.get('model')}"
    return {**section(details.get("litellm_params")), "model": model, "litellm_call_id": details.get("litellm_call_id")}


def _describe(api: _Api, body: Record, route: Record, call: _PendingRequest) -> FrameworkRequest[Any]:
    """`route` holds LiteLLM's own parameters, which say where the request goes."""
    model = label(route["model"])
    group = section(first(route, "litellm_metadata", "metadata")).get("model_group")
    info = section(route.get("model_info"))
    return FrameworkRequest(
        api.shape,
        body[api.key],
        model=model,
        opening=call.opening,
        endpoint=str(first(route, "api_base", "base_url")),
        aliases=[model.partition("/")[2], label(group)],
        window=integer(info.get("max_input_tokens")) or _listed_window(label(info.get("base_model")) or model),
        max_output_tokens=integer(first(body, "max_completion_tokens", "max_tokens", "max_output_tokens")),
        system=first(body, "system", "instructions"),
        tools=first(body, "tools", "functions") or (),
    )


def _listed_window(model: str) -> int | None:
    """From LiteLLM's table itself, since `get_model_info` calls some providers' servers."""
    listings = (section(litellm.model_cost.get(name)) for name in (model, model.partition("/")[2]))
    return next(filter(None, (integer(listing.get("max_input_tokens")) for listing in listings)), None)


callback = HandoffCallback()
"""For a proxy's config file, which names an object and not a class."""

redacting_callback = HandoffCallback(redact=True)
