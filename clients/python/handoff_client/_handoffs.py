"""Preparing and delivering a handoff, and answering the model that received it."""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from handoff_client._failures import described, is_refusal
from handoff_client._providers import tool_call
from handoff_client._status import invalid
from handoff_client._wire import Wire, build
from handoff_client.errors import HandoffError
from handoff_client.v1 import handoff_pb2 as pb
from handoff_client.v1.model_pb2 import Attachment
from handoff_client.v1.read_pb2 import AnswerToolCallRequest, AnswerToolCallResponse

_CURED_BY_A_FRESH_THREAD = ("NATIVE_THREAD_FULL", "DELIVERY_UNCERTAIN")


class HandoffOptions(TypedDict, total=False):
    """The optional fields of `PrepareHandoffRequest`."""

    user_text: str
    attachments: Iterable[Attachment]
    system: str
    run_id: str
    policy: "pb.Policy.ValueType"
    accounting: "pb.Accounting.ValueType"
    token_cap: int
    lift_token_cap: bool
    reserve: int
    native_estimate: int
    reuse_telemetry: bool
    replace_native_thread: bool
    include_text: bool
    include_history: bool
    read_token_seconds: int


@dataclass(slots=True)
class Handoff:
    """A prepared handoff. Inside `hand_off`, set the last three fields to say what became of it."""

    payload: dict[str, Any]
    """The part of the target's request body that carries the conversation."""
    history: dict[str, Any] | None
    """The history alone, with `include_history`."""
    fresh: bool
    """It is for a new native thread: drop the old one before sending."""
    details: pb.PrepareHandoffResponse
    """The server's response: the id, the budget, what was selected and omitted, and warnings."""
    native_id: str = ""
    """The native thread's own id. Reported usage counts only for a native thread that has one."""
    injected: bool = False
    """`history` was put into the native thread, in place of sending `payload`."""
    refused: bool = False
    """The target surely did not take it, although no exception with an HTTP status says so."""


async def prepare_handoff(
    wire: Wire, thread_id: str, target: pb.Target, *, request_id: str = "", **options: Unpack[HandoffOptions]
) -> Handoff:
    """Prepare only. Follow it with `record_delivery`, or use `hand_off` for both."""
    request = build(pb.PrepareHandoffRequest, thread_id=thread_id, target=target, request_id=request_id, **options)
    return await _prepare(wire, request)


@asynccontextmanager
async def hand_off(
    wire: Wire, thread_id: str, target: pb.Target, *, allow_fresh: bool = False, **options: Unpack[HandoffOptions]
) -> AsyncIterator[Handoff]:
    """Prepare a handoff for the block to send, and record what became of it.

    It is delivered if the block ends well, and failed if the provider refused it. After any other exception it stays
    pending, because the target may have it. With `allow_fresh`, a native thread that is full or in doubt is replaced.
    """
    request = build(pb.PrepareHandoffRequest, thread_id=thread_id, target=target, **options)
    try:
        handoff = await _prepare(wire, request)
    except HandoffError as error:
        if not (allow_fresh and target.provider_thread_id and error.reason in _CURED_BY_A_FRESH_THREAD):
            raise
        request.request_id, request.replace_native_thread = "", True
        request.ClearField("native_estimate")  # it was the old thread's size
        handoff = await _prepare(wire, request)
    await _move(wire, handoff, pb.DELIVERY_STATE_PENDING)
    try:
        yield handoff
    except Exception as error:
        if handoff.refused or is_refusal(error):
            try:
                await _move(wire, handoff, pb.DELIVERY_STATE_FAILED)
            except HandoffError as unrecorded:
                error.add_note(f"Handoff {handoff.details.handoff_id} could not be marked as failed: {unrecorded}")
        raise
    await _move(wire, handoff, pb.DELIVERY_STATE_FAILED if handoff.refused else pb.DELIVERY_STATE_DELIVERED)


async def answer_tool_call(
    wire: Wire, thread_id: str, target: pb.Target, call: object, *, whole_project: bool = False
) -> dict[str, Any]:
    """Run a model's `thread_read` or `thread_search`, given the SDK's call object. Returns the message to send back."""
    if not target.format:
        raise invalid("give target.format, which shapes the answer")
    request = AnswerToolCallRequest(
        thread_id=thread_id, target=target, call=tool_call(call), whole_project=whole_project
    )
    message: dict[str, Any] = json.loads((await wire.call(request, AnswerToolCallResponse)).message)
    return message


async def classify_error(wire: Wire, error: BaseException | str, status: int | None = None) -> pb.ClassifyErrorResponse:
    """Whether an SDK's exception, or its text, calls for a smaller request (`overflow`) or a `switch`."""
    request = build(pb.ClassifyErrorRequest, **described(error, status))
    return await wire.call(request, pb.ClassifyErrorResponse)


async def _prepare(wire: Wire, request: pb.PrepareHandoffRequest) -> Handoff:
    response = await wire.call(request, pb.PrepareHandoffResponse)
    history = json.loads(response.history) if response.history else None
    return Handoff(json.loads(response.payload), history, request.replace_native_thread, response)


async def _move(wire: Wire, handoff: Handoff, state: "pb.DeliveryState.ValueType") -> None:
    request = pb.RecordDeliveryRequest(
        thread_id=handoff.details.thread_id,
        handoff_id=handoff.details.handoff_id,
        state=state,
        mode=pb.DELIVERY_MODE_INJECTED if handoff.injected else pb.DELIVERY_MODE_INLINE,
        native_id=handoff.native_id,
    )
    await wire.call(request, pb.RecordDeliveryResponse)
