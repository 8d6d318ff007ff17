"""Reads Gemini's contents, parts, responses and usage, with the keys of its REST API or of its SDK."""

from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import (
    Record,
    first,
    label,
    mapping,
    section,
    sequence,
    text,
    to_json,
    total,
)
from handoff_service.formats.wire.common.attachments import attachment
from handoff_service.formats.wire.common.content import Content
from handoff_service.formats.wire.common.format import Occupancy, Response, occupancy
from handoff_service.formats.wire.common.messages import ROLES, Messages
from handoff_service.formats.wire.common.outputs import tool_output
from handoff_service.formats.wire.common.shapes import all_blocks

FORMAT = "gemini"


def recognises(record: Record) -> bool:
    return isinstance(record.get("parts"), list)


def message(messages: Messages, message: Record) -> bool:
    """Gemini's SDK stores a streamed reply as several contents, so one from the model continues the last."""
    if "parts" not in message:
        return False
    role = text(message.get("role"))
    kind = ROLES.get(role)
    if role and not kind:
        return False
    messages.shapes.add(FORMAT)
    if kind is Kind.ASSISTANT_MESSAGE:
        messages.blocks(kind).read(message["parts"], fragments=True)
    else:
        messages.out.end_reply()
        messages.blocks(kind if kind is Kind.SYSTEM_MESSAGE else Kind.USER_MESSAGE).read(message["parts"])
    return True


def block(content: Content, part: Record) -> bool:
    if part.get("type"):
        return False
    out = content.out
    signed = first(part, "thoughtSignature", "thought_signature")
    signature = out.state(FORMAT, {"thoughtSignature": signed}) if signed else None
    if part.get("thought"):
        content.before_action()
        thought = {"text": text(part.get("text")), "thought": True} | ({"thoughtSignature": signed} if signed else {})
        out.reply(Kind.REASONING, text(part.get("text")), out.state(FORMAT, thought))
    elif (value := first(part, "functionCall", "function_call")) is not None:
        content.before_action()
        call = mapping(value)
        out.call(text(call.get("name")), call.get("args"), text(call.get("id")), signature)
    elif (value := first(part, "functionResponse", "function_response")) is not None:
        _result(out, mapping(value))
    elif (value := first(part, "executableCode", "executable_code")) is not None:
        content.before_action()
        out.call("code_execution", mapping(value), "", signature)
    elif (value := first(part, "codeExecutionResult", "code_execution_result")) is not None:
        result = mapping(value)
        status = Status.COMPLETED if label(result.get("outcome")) in ("", "OUTCOME_OK") else Status.FAILED
        out.result("", text(result.get("output")), status, name="code_execution")
    elif signed:
        content.add_text(text(part.get("text")), signature=signature)
    else:
        return False
    return True


def _result(out: Transcript, result: Record) -> None:
    response = result.get("response")
    if isinstance(response, dict):
        output, status = function_response(response, out.limits)
    else:
        output, status = tool_output(response, out.limits)[0], Status.COMPLETED
    files = tuple(filter(None, (attachment(mapping(part)) for part in sequence(result.get("parts")))))
    out.result(text(result.get("id")), output, status, name=text(result.get("name")), attachments=files)


def function_response(response: Record, limits: Limits) -> tuple[str, Status]:
    """Gemini's results are objects, by convention with a single key, `output` or `error`."""
    status = Status.FAILED if response.get("error") else Status.COMPLETED
    if response.keys() in ({"output"}, {"error"}):
        (value,) = response.values()
        if isinstance(value, str):
            return text(value), status
    return to_json(response, limits), status


def spells(message: Record, in_own_body: bool) -> bool:
    return message.get("role") in ("user", "model", None) and all_blocks(message.get("parts"), lambda kind, _: not kind)


def owns_tool(entry: Record) -> bool:
    """An entry's key says what it holds, such as `functionDeclarations` or `googleSearch`."""
    return entry.keys().isdisjoint(("type", "name", "function", "toolSpec", "systemTool", "cachePoint"))


def response(body: Record) -> Response | None:
    if first(body, "candidates", "promptFeedback", "prompt_feedback") is None:
        return None
    candidate = mapping(next(iter(sequence(body.get("candidates"))), {}))
    message = {"role": "model", "parts": section(candidate.get("content")).get("parts")}
    blocked = label(first(section(first(body, "promptFeedback", "prompt_feedback")), "blockReason", "block_reason"))
    stop = first(candidate, "finishReason", "finish_reason")
    return Response([message], stop, blocked and f"The prompt was blocked: {blocked}")


def usage(counts: Record) -> Occupancy:
    counts = {str(key).replace("_", "").lower(): count for key, count in counts.items()}
    outputs = ("candidatestokencount", "thoughtstokencount", "tooluseprompttokencount")
    request, used = occupancy(counts, ("prompttokencount",), outputs)
    return request, total(counts, "totaltokencount") or used
