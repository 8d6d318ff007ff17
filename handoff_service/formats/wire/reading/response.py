"""One response from a provider."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Item, Kind, Status
from handoff_service.formats.parsing.log import Event, Log, LogInfo
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    DEFAULT_LIMITS,
    Malformed,
    Record,
    first,
    label,
    mapping,
    moment,
    parse_json,
    section,
    sequence,
)
from handoff_service.formats.wire.reading import usage
from handoff_service.formats.wire.reading.messages import Messages

_LENGTH_STOPS = frozenset({"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"})
_PARSE_PARTIAL_ARGUMENTS = frozenset({"anthropic", "bedrock"})  # so a cut-off call still looks like whole JSON


@dataclass(frozen=True, slots=True)
class _Reply:
    format: str
    messages: Sequence[object]
    occupancy: usage.Occupancy
    stop: object
    error: object = None


def read_response(response: object, limits: Limits = DEFAULT_LIMITS) -> Log:
    """The items of a response's first choice, and a provider turn if it reports usage."""
    try:
        body = mapping(response)
        reply = _reply(body)
    except Malformed:
        raise HandoffError(
            Reason.UNREADABLE_LOG,
            "this is not a whole response of OpenAI chat, OpenAI Responses, Anthropic, Gemini or Bedrock Converse: "
            "give the final response, not a part of its stream",
        ) from None
    info = LogInfo(reply.format, model=label(first(body, "model", "modelVersion", "model_version")))
    out = Transcript(info, limits)
    messages = Messages(out)
    for message in reply.messages:
        out.read(messages.read, message, "message")
    out.say(Kind.ERROR, label(reply.error))
    events = list(out.finish())
    if label(reply.stop).lower() in _LENGTH_STOPS and events:
        events[-1] = _after_length_stop(events[-1], info, limits)

    turn_id = label(first(body, "id", "responseId", "response_id"))
    turn_id = turn_id or label(section(body.get("ResponseMetadata")).get("RequestId"))
    turn_id = turn_id or sha256(repr((events, reply.occupancy)).encode()).hexdigest()[:24]
    turns = Transcript(info, limits)
    turns.turn(turn_id, *reply.occupancy, moment(first(body, "created", "created_at", "createTime", "create_time")))
    return Log(info, iter([*events, *turns.finish()]))


def _reply(body: Record) -> _Reply:
    counts = section(first(body, "usage", "usageMetadata", "usage_metadata"))
    if "choices" in body:
        choice = mapping(next(iter(sequence(body["choices"])), None))
        message = {**mapping(choice.get("message")), "role": "assistant"}
        return _Reply("openai-chat", [message], usage.openai_chat(counts), choice.get("finish_reason"))
    if isinstance(body.get("output"), list):
        stop, error = section(body.get("incomplete_details")).get("reason"), section(body.get("error")).get("message")
        return _Reply("openai-responses", body["output"], usage.openai_responses(counts), stop, error)
    if "output" in body:
        message = mapping(mapping(body["output"]).get("message"))
        return _Reply("bedrock", [message], usage.bedrock(counts), body.get("stopReason"))
    if body.get("role") == "assistant" and isinstance(body.get("content"), list):
        message = {"role": "assistant", "content": body["content"]}
        return _Reply("anthropic", [message], usage.anthropic(counts), body.get("stop_reason"))
    if first(body, "candidates", "promptFeedback", "prompt_feedback") is None:
        raise Malformed
    candidate = mapping(next(iter(sequence(body.get("candidates"))), {}))
    message = {"role": "model", "parts": section(candidate.get("content")).get("parts")}
    blocked = label(first(section(first(body, "promptFeedback", "prompt_feedback")), "blockReason", "block_reason"))
    stop = first(candidate, "finishReason", "finish_reason")
    return _Reply("gemini", [message], usage.gemini(counts), stop, blocked and f"The prompt was blocked: {blocked}")


def _after_length_stop(last: Event, info: LogInfo, limits: Limits) -> Event:
    if isinstance(last, Item) and last.kind is Kind.ASSISTANT_MESSAGE:
        return replace(last, status=Status.INTERRUPTED)
    if not isinstance(last, Item) or last.call is None or last.status is not Status.IN_PROGRESS:
        return last
    if info.format not in _PARSE_PARTIAL_ARGUMENTS and parse_json(last.call.arguments, limits) is not None:
        return last
    info.warn(f"the call to {last.call.name!r} was cut off mid-JSON by the output limit: raise the limit and retry")
    return replace(last, status=Status.INTERRUPTED)
