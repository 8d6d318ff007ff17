"""A quick way through the four shapes that make up most long message lists. Their originals are made only once."""

from collections.abc import Iterable
from typing import Any

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Kind
from handoff_service.formats.parsing.embedded import may_open_with_thinking
from handoff_service.formats.parsing.transcript import Touch, Trace, Transcript
from handoff_service.formats.parsing.values import Record
from handoff_service.formats.wire.common.messages import Messages
from handoff_service.formats.wire.openai_chat.read import FORMAT
from handoff_service.formats.wire.originals.record import keep, usual

_USER, _ASSISTANT = Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE  # looking up a member is slow on Python 3.11
_SAID = '{"role":"%s","content":{"$item":"text"}}'
_RESULT = '{"role":"tool","tool_call_id":{"$item":"id"},"content":{"$item":"output"}}'
_CALL = (
    '{"role":"assistant","content":null,"tool_calls":[{"id":{"$item":"id"},"type":"function",'
    '"function":{"name":{"$item":"name"},"arguments":{"$item":"arguments"}}}]}'
)
_set = object.__setattr__


def read_all(messages: Messages, records: Iterable[Any]) -> None:
    """The same as `messages.read` on each."""
    out, recorder, model = messages.out, messages.recorder, messages.out.info.model
    said = {role: usual(recorder.plain_formats, model, _SAID % role) for role in ("user", "assistant")}
    called = usual((FORMAT,), model, _CALL)
    answered = called.then(usual((FORMAT,), model, _RESULT, 0))
    for message in records:
        if type(message) is dict and not recorder.waiting:
            role, content, fields = message.get("role"), message.get("content"), len(message)
            if type(content) is not str:
                if (
                    role == "assistant"
                    and fields == 3
                    and message.get("content", 0) is None
                    and _lone_call(out, message)
                ):
                    messages.shapes.add(FORMAT)
                    out.latest.original, recorder.results = called, 0
                    continue
            elif role == "tool" and fields == 3 and type(call_id := message.get("tool_call_id")) is str:
                messages.shapes.add(FORMAT)
                out.result(well_formed(call_id), content := well_formed(content))
                out.end_reply()
                if recorder.templates and out.latest.output is not content:  # it was unwrapped, or held a file
                    recorder.record(message, Trace([Touch(out.latest, True)]))
                    continue
                if out.latest.original is called and not recorder.results:
                    _set(out.latest, "original", answered)
                elif out.latest.call.call_id == call_id:
                    keep(out.latest, usual((FORMAT,), model, _RESULT, recorder.results))
                recorder.results += 1
                continue
            elif fields == 2 and role in ("user", "assistant") and _is_plain(content):
                out.end_reply()
                if role == "user":
                    out.say(_USER, well_formed(content))
                else:
                    out.reply(_ASSISTANT, well_formed(content))
                _set(out.latest, "original", said[role])
                recorder.results = 0
                continue
        out.read(messages.read, message, "message")


def _is_plain(said: str) -> bool:
    """Whether the text becomes one item, whole."""
    return bool(said) and not said.isspace() and not may_open_with_thinking(said)


def _lone_call(out: Transcript, message: Record) -> bool:
    try:
        (call,) = calls = message["tool_calls"]
        function = call["function"]
        name, arguments, call_id, kind = function["name"], function["arguments"], call["id"], call["type"]
    except (KeyError, TypeError, ValueError):
        return False
    is_usual = type(calls) is list and kind == "function" and len(call) == 3 and len(function) == 2
    if not (is_usual and type(name) is type(arguments) is type(call_id) is str and name and call_id):
        return False
    out.end_reply()
    out.call(well_formed(name), arguments, well_formed(call_id))
    return True
