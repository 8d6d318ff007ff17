"""One response from a provider."""

from dataclasses import replace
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
)
from handoff_service.formats.wire.common.format import Occupancy, Response, WireFormat
from handoff_service.formats.wire.history import message_reader
from handoff_service.formats.wire.table import WIRE_FORMATS

_LENGTH_STOPS = frozenset({"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"})


def read_response(response: object, limits: Limits = DEFAULT_LIMITS) -> Log:
    """The items of a response's first choice, and a provider turn if it reports usage."""
    try:
        body = mapping(response)
        format, reply = _response(body)
    except Malformed:
        raise HandoffError(
            Reason.UNREADABLE_LOG,
            "this is not a whole response of OpenAI chat, OpenAI Responses, Anthropic, Gemini or Bedrock Converse: "
            "give the final response, not a part of its stream",
        ) from None
    info = LogInfo(format.name, model=label(first(body, "model", "modelVersion", "model_version")))
    out = Transcript(info, limits)
    out.limit_to_one_batch()
    messages = message_reader(out, format.name, is_response=True)
    for message in reply.messages:
        out.read(messages.read, message, "message")
    out.say(Kind.ERROR, label(reply.error))
    events = list(out.finish())
    if label(reply.stop).lower() in _LENGTH_STOPS and events:
        events[-1] = _after_length_stop(events[-1], reply, info, limits)

    occupancy = format.read_usage(section(first(body, "usage", "usageMetadata", "usage_metadata")))
    turn_id = label(first(body, "id", "responseId", "response_id"))
    turn_id = turn_id or label(section(body.get("ResponseMetadata")).get("RequestId"))
    turn_id = turn_id or sha256(repr((events, occupancy)).encode()).hexdigest()[:24]
    turns = Transcript(info, limits)
    turns.turn(turn_id, *occupancy, moment(first(body, "created", "created_at", "createTime", "create_time")))
    return Log(info, iter([*events, *turns.finish()]))


def read_usage(counts: Record) -> Occupancy:
    """A usage object in any format. Formats share some keys, so the reader that finds most is the right one."""
    return max(format.read_usage(counts) for format in WIRE_FORMATS.values())


def _response(body: Record) -> tuple[WireFormat, Response]:
    for format in WIRE_FORMATS.values():
        if reply := format.read_response(body):
            return format, reply
    raise Malformed


def _after_length_stop(last: Event, reply: Response, info: LogInfo, limits: Limits) -> Event:
    if isinstance(last, Item) and last.kind is Kind.ASSISTANT_MESSAGE:
        return replace(last, status=Status.INTERRUPTED)
    if not isinstance(last, Item) or last.call is None or last.status is not Status.IN_PROGRESS:
        return last
    if not reply.parses_partial_calls and parse_json(last.call.arguments, limits) is not None:
        return last
    info.warn(f"the call to {last.call.name!r} was cut off mid-JSON by the output limit: raise the limit and retry")
    return replace(last, status=Status.INTERRUPTED)
