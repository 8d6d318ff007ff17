"""One message of a list, in whichever provider's shape it comes."""

from collections.abc import Iterable
from typing import Any

from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import Kind, Status
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import Malformed, Record, first, label, mapping, section, sequence, text
from handoff_service.formats.wire.reading import response_items
from handoff_service.formats.wire.reading.blocks import Content
from handoff_service.formats.wire.reading.outputs import tool_output

ROLES = {
    "user": Kind.USER_MESSAGE,
    "assistant": Kind.ASSISTANT_MESSAGE,
    "model": Kind.ASSISTANT_MESSAGE,
    "system": Kind.SYSTEM_MESSAGE,
    "developer": Kind.SYSTEM_MESSAGE,
    "tool": Kind.TOOL_CALL,
    "function": Kind.TOOL_CALL,
}
_PLAIN_KEYS = frozenset({"role", "content", "tool_calls"})
_SPEAKERS = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)
_UNREAD_KEYS = ("name", "images")


class Messages:
    """`shapes` collects the wire formats seen. While `keep_data` is set, a user's attachments keep their bytes."""

    def __init__(self, out: Transcript) -> None:
        self.out = out
        self.shapes: set[str] = set()
        self.keep_data = False

    def read_all(self, messages: Iterable[Any]) -> None:
        """The same as `read` on each, but quicker on the three shapes that make up most long chat lists."""
        out, assistant = self.out, Kind.ASSISTANT_MESSAGE
        for message in messages:
            if type(message) is dict:
                role, content, fields = message.get("role"), message.get("content"), len(message)
                if type(content) is str:
                    if role == "tool" and fields == 3 and type(call_id := message.get("tool_call_id")) is str:
                        self.shapes.add("openai-chat")
                        out.result(well_formed(call_id), well_formed(content))
                        out.end_reply()
                        continue
                    if role == "assistant" and fields == 2:
                        out.end_reply()
                        out.reply(assistant, well_formed(content))
                        continue
                elif role == "assistant" and message.keys() <= _PLAIN_KEYS and self._read_lone_call(message, content):
                    continue
            out.read(self.read, message, "message")

    def _read_lone_call(self, message: Record, content: object) -> bool:
        try:
            (call,) = calls = message["tool_calls"]
            function = call["function"]
            name, arguments, call_id = function["name"], function["arguments"], call["id"]
        except (KeyError, TypeError, ValueError):
            return False
        is_usual = content is None and type(calls) is list and "extra_content" not in call
        if not (is_usual and type(name) is type(arguments) is type(call_id) is str and name):
            return False
        self.shapes.add("openai-chat")
        self.out.end_reply()
        self.out.call(well_formed(name), arguments, well_formed(call_id))
        return True

    def read(self, message: Record) -> None:
        role = text(message.get("role"))
        kind = ROLES.get(role)
        if len(message) > 2 and kind in _SPEAKERS:
            for key in filter(message.get, _UNREAD_KEYS):
                self.out.info.skip(f"a message's {key}")
        if "parts" in message and (kind or not role):
            self._gemini(kind, message["parts"])
        elif kind is Kind.ASSISTANT_MESSAGE:
            self._assistant(message)
        elif kind is Kind.TOOL_CALL:
            self._tool(message)
        elif kind is not None:
            if "content" not in message:
                raise Malformed
            self.out.end_reply()
            self.content(kind, message["content"])
        elif role:
            self.out.info.skip(f"role {role}")
        else:
            item_type = text(message.get("type"))
            if response_items.is_response_item(item_type):
                self.shapes.add(response_items.FORMAT)
            response_items.read_item(self.out, item_type, message)

    def content(self, kind: Kind, content: object) -> None:
        if type(content) is not str:
            if isinstance(content, list) and content and "type" not in section(content[0]):
                self.shapes.add("bedrock")
            Content(self.out, kind, self.shapes, self.keep_data and kind is Kind.USER_MESSAGE).read(content)
        elif kind is Kind.ASSISTANT_MESSAGE:
            self.out.reply(kind, text(content))
        else:
            self.out.say(kind, text(content))

    def _gemini(self, kind: Kind | None, parts: object) -> None:
        """Gemini's SDK stores a streamed reply as several contents, so one from the model continues the last."""
        self.shapes.add("gemini")
        if kind is Kind.ASSISTANT_MESSAGE:
            Content(self.out, kind, self.shapes).read(parts, fragments=True)
        else:
            self.out.end_reply()
            said = Kind.SYSTEM_MESSAGE if kind is Kind.SYSTEM_MESSAGE else Kind.USER_MESSAGE
            Content(self.out, said, self.shapes, self.keep_data).read(parts)

    def _assistant(self, message: Record) -> None:
        out = self.out
        is_plain = message.keys() <= _PLAIN_KEYS
        if is_plain or message.get("type") != "message":  # a Responses message is one item of its reply
            out.end_reply()
        if not is_plain:
            out.read(self._reasoning, message, "reasoning")
        if (content := message.get("content")) is not None:
            self.content(Kind.ASSISTANT_MESSAGE, content)
        if calls := message.get("tool_calls"):
            for call in sequence(calls):
                out.read(self._call, call, "tool call")
        if not is_plain:
            spoken = section(message.get("audio")).get("transcript")
            out.reply(Kind.ASSISTANT_MESSAGE, text(message.get("refusal") or spoken))
            if message.get("function_call"):
                self._call({"function": message["function_call"]})

    def _reasoning(self, message: Record) -> None:
        """The fields in which gateways and compatible servers carry reasoning on a chat message."""
        out = self.out
        blocks, items = sequence(message.get("thinking_blocks")), sequence(message.get("reasoning_items"))
        Content(out, Kind.ASSISTANT_MESSAGE, set()).read(blocks)
        for item in items:
            response_items.read_item(out, "reasoning", mapping(item))
        key = "reasoning_content" if message.get("reasoning_content") else "reasoning"
        if not blocks and not items and (readable := label(message.get(key))):
            out.reply(Kind.REASONING, readable, out.state("openai-chat", {key: readable}))

    def _call(self, call: Record) -> None:
        self.shapes.add("openai-chat")
        function = mapping(call.get("function") or call.get("custom"))
        state = None
        if "extra_content" in call:
            signature = section(section(call["extra_content"]).get("google")).get("thought_signature")
            state = self.out.state("gemini", {"thoughtSignature": signature}) if signature else None
        self.out.call(text(function.get("name")), first(function, "arguments", "input"), text(call.get("id")), state)

    def _tool(self, message: Record) -> None:
        out = self.out
        self.shapes.add("openai-chat")
        output, files = tool_output(message.get("content"), out.limits)
        name = label(first(message, "name", "tool_name"))
        status = Status.FAILED if message.get("is_error") or message.get("status") == "error" else Status.COMPLETED
        for call_id in sequence(message.get("tool_call_ids")) or (message.get("tool_call_id"),):
            out.result(text(call_id), output, status, name=name, attachments=files)
        out.end_reply()
