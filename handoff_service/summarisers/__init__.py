"""Calls to a configured model through its provider's SDK, which is imported on first use."""

import importlib
from typing import Protocol, cast

import anyio

from handoff_service.core.endpoint import Endpoint
from handoff_service.core.errors import missing_extra
from handoff_service.core.text import well_formed
from handoff_service.summarisers.calls import Ending, Reply, failure


class _Adapter(Protocol):
    """A module that calls one API."""

    async def reply(self, endpoint: Endpoint, system: str, prompt: str, max_tokens: int) -> Reply: ...


_PROBLEMS = {
    Ending.LENGTH: "stopped at its length limit: raise summaries.summary_tokens, or its thinking_tokens if it reasons",
    Ending.DECLINED: "declined to finish its reply: retry, or choose another model",
    Ending.BROKEN_OFF: "broke off before the end of its reply: check its server, then retry",
}


async def complete(endpoint: Endpoint, system: str, prompt: str, max_tokens: int, retry_tokens: int = 0) -> str:
    """The model's whole reply. One that is late, empty or cut off is a `SUMMARISER_FAILED`.

    A model that reaches the limit with nothing said has spent it on reasoning, and is asked again with `retry_tokens`.
    """
    adapter = await anyio.to_thread.run_sync(_adapter, endpoint.api.value)
    try:
        with anyio.fail_after(endpoint.timeout_seconds):
            reply = await adapter.reply(endpoint, system, prompt, max_tokens)
            if (
                retry_tokens > max_tokens
                and reply.ending is Ending.LENGTH
                and not _without_thinking(reply.text.strip())
            ):
                reply = await adapter.reply(endpoint, system, prompt, retry_tokens)
    except TimeoutError:
        problem = f"did not finish in {endpoint.timeout_seconds:g} s: retry, or raise its timeout_seconds"
        raise failure(endpoint, "timeout", problem) from None
    if reply.ending is not Ending.FINISHED:
        raise failure(endpoint, reply.ending.value, _PROBLEMS[reply.ending])
    if text := well_formed(_without_thinking(reply.text.strip())):
        return text
    raise failure(endpoint, "empty", "returned nothing: retry, or choose another model")


def _adapter(api: str) -> _Adapter:
    try:
        adapter = importlib.import_module(f"{__name__}.{api}_api")
    except ModuleNotFoundError:
        raise missing_extra(api, "the configured summariser") from None
    return cast(_Adapter, adapter)


def _without_thinking(text: str) -> str:
    """Some local servers leave a model's reasoning at the start of its reply."""
    return text.partition("</think>")[2].strip() if text.startswith("<think>") else text
