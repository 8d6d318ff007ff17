"""One reply from the first target that can give it: context, overflow, switch, usage and record in one call."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from handoff_client._contexts import Context, ContextOptions, prepare_context, report_overflow, report_usage
from handoff_client._handoffs import classify_error
from handoff_client._providers import to_json
from handoff_client._status import invalid
from handoff_client._threads import append
from handoff_client._wire import Wire, build
from handoff_client.errors import HandoffError, InvalidRequestError, StateError
from handoff_client.v1.handoff_pb2 import Target
from handoff_client.v1.model_pb2 import ITEM_KIND_ASSISTANT_MESSAGE, ITEM_KIND_USER_MESSAGE, Item
from handoff_client.v1.threads_pb2 import AppendRequest

Send = Callable[[Target, dict[str, Any]], object]

_DOES_NOT_FIT = ("CONTEXT_TOO_LARGE", "OVERFLOW_REPEATED")


class Skipped(NamedTuple):
    """A target that was passed over, its error, and the wait that its provider stated, if any."""

    target: Target
    error: Exception
    retry_after_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Completion:
    """What `complete` returns: what `send` returned, for which target and context, and the targets tried before."""

    response: Any
    target: Target
    context: Context
    skipped: tuple[Skipped, ...]


async def complete(
    wire: Wire, thread_id: str, targets: Iterable[Target], send: Send, **options: Unpack[ContextOptions]
) -> Completion:
    """Get the thread's next reply from the first of `targets` that gives one, and store it.

    `send(target, payload)` calls the provider, and returns its SDK's final response or the reply's text. After an
    overflow or a 413 it is called again with less. A target that is unavailable or too small gives way to the next. Any
    other error is raised at once, as is the last target's. `user_text` is stored with the reply, and not without one.
    """
    targets = list(targets) if isinstance(targets, Iterable) else []
    if not (targets and all(isinstance(target, Target) for target in targets) and callable(send)):
        raise invalid("give a list of one or more Targets, and a function send(target, payload)")
    if "attachments" in options:
        options["attachments"] = list(options["attachments"])
    skipped: list[Skipped] = []
    for target in targets:
        outcome = await _ask(wire, thread_id, target, send, options)
        if isinstance(outcome, Skipped):
            skipped.append(outcome)
            continue
        context, response = outcome
        try:
            await _store(wire, context, response)
        except HandoffError as error:
            error.response = response
            raise
        return Completion(response, target, context, tuple(skipped))
    *earlier, last = skipped
    for one in earlier:
        last.error.add_note(f"Before that, {one.target.model} failed with {one.error!r:.300}")
    raise last.error


async def _ask(
    wire: Wire, thread_id: str, target: Target, send: Send, options: ContextOptions
) -> tuple[Context, object] | Skipped:
    """The context that the target took and its response, or why to go on to the next."""
    failure: Exception | None = None
    try:
        context: Context | None = await prepare_context(wire, thread_id, target, **options)
        while context:  # The server refuses to cut twice for one request.
            response, failure = await _sent(wire, send, target, context)
            if failure is None:
                return context, response
            verdict = await classify_error(wire, failure)
            if verdict.switch:
                stated = verdict.HasField("retry_after_seconds")
                return Skipped(target, failure, verdict.retry_after_seconds if stated else None)
            context = await report_overflow(wire, context, failure)
    except StateError as error:
        if error.reason not in _DOES_NOT_FIT:
            raise
        return Skipped(target, failure or error)
    assert failure is not None
    raise failure


async def _sent(wire: Wire, send: Send, target: Target, context: Context) -> tuple[object, Exception | None]:
    """What `send` returned, or what it raised."""
    try:
        response = send(target, context.payload)
        if isinstance(response, Awaitable) and wire.transport.can_await:
            response = await response
    except Exception as error:
        return None, error
    if isinstance(response, Awaitable):
        if inspect.iscoroutine(response):
            response.close()
        raise invalid("send is asynchronous: use AsyncClient")
    return response, None


async def _store(wire: Wire, context: Context, response: object) -> None:
    if response is None:
        raise invalid("send returned nothing: return the provider's response")
    asked = context.request
    request = AppendRequest(thread_id=asked.thread_id)
    if asked.user_text or asked.attachments:
        request.items.add(kind=ITEM_KIND_USER_MESSAGE, text=asked.user_text, attachments=asked.attachments)
    if isinstance(response, str):
        request.items.append(build(Item, kind=ITEM_KIND_ASSISTANT_MESSAGE, text=response))
    else:
        request.response_json = to_json(response)
    await append(wire, request)
    try:
        await report_usage(wire, context, None if isinstance(response, str) else response)
    except InvalidRequestError:  # It has no usable count, and the success still counts.
        await report_usage(wire, context)
