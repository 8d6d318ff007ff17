"""The next request of a conversation that outgrows its window, and what the caller reports about it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

from handoff_client._failures import described
from handoff_client._providers import to_json
from handoff_client._wire import Wire, build
from handoff_client.v1 import context_pb2 as pb
from handoff_client.v1.handoff_pb2 import Target
from handoff_client.v1.model_pb2 import Attachment


class ContextOptions(TypedDict, total=False):
    """The optional fields of `PrepareContextRequest`."""

    user_text: str
    attachments: Iterable[Attachment]
    system: str
    trigger_share: float
    reserve: int
    max_result_tokens: int
    max_reply_tokens: int
    provider: str
    base_url: str
    allow_continuity_break: bool
    deferred_tools_json: str


@dataclass(frozen=True, slots=True)
class Context:
    """A conversation's next request."""

    payload: dict[str, Any]
    """The part of the target's request body that carries the conversation."""
    details: pb.PrepareContextResponse
    """The server's response: the layer, the budget, what was omitted, and warnings."""
    request: pb.PrepareContextRequest = field(repr=False)
    """What was asked, which `plan_continuation` and `create_checkpoint` take as their `request`."""


async def prepare_context(wire: Wire, thread_id: str, target: Target, **options: Unpack[ContextOptions]) -> Context:
    """The next request, at the lowest layer that fits."""
    request = build(pb.PrepareContextRequest, thread_id=thread_id, target=target, **options)
    return _decoded(request, await wire.call(request, pb.PrepareContextResponse))


async def report_usage(
    wire: Wire, context: Context, usage: object = None, *, input_tokens: int = 0
) -> pb.ReportUsageResponse:
    """Say that the provider took `context`. `usage` is the SDK's usage object, or its whole response."""
    request = pb.ReportUsageRequest(
        thread_id=context.details.thread_id,
        context_id=context.details.context_id,
        usage_json="" if usage is None else to_json(usage),
        input_tokens=input_tokens,
    )
    return await wire.call(request, pb.ReportUsageResponse)


async def report_overflow(
    wire: Wire, context: Context, error: BaseException | str, status: int | None = None, *, request_id: str = ""
) -> Context | None:
    """A smaller request to send in place of `context`, or None if the provider's `error` is not about its size."""
    request = build(
        pb.ReportOverflowRequest,
        request=context.request,
        context_id=context.details.context_id,
        request_id=request_id,
        **described(error, status),
    )
    response = await wire.call(request, pb.ReportOverflowResponse)
    return _decoded(context.request, response.context) if response.HasField("context") else None


def _decoded(request: pb.PrepareContextRequest, response: pb.PrepareContextResponse) -> Context:
    return Context(json.loads(response.payload), response, request)
