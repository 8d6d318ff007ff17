"""A template: a piece of a message with a hole wherever its item holds the same content.

So an item's text, arguments, output, provider state and attachments are stored once, and a change to one of them, such
as a shortened result, shows in the message. A hole is an object with the key `$item`, whose value names the content.
"""

import base64
import json
from collections import deque
from dataclasses import replace
from typing import Any

from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import Limits
from handoff_service.core.text import compact_json, one_line, printable, well_formed
from handoff_service.core.thread.items import Item, ProviderState
from handoff_service.formats.parsing.embedded import NAME_PREFIX, THOUGHT_TAGS
from handoff_service.formats.parsing.transcript import Thought
from handoff_service.formats.parsing.values import Malformed, plain, to_json
from handoff_service.formats.wire.common.turns import Call, Json
from handoff_service.models.media import decoded

HOLE = "$item"

_MAX_DEPTH = 50
_LONGEST_LITERAL = 256 * 1024
_MOST_EXTRAS = 16
_ID_KEYS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"})
_ARGUMENT_KEYS = frozenset({"arguments", "input", "args", "action", "operation", "executableCode", "executable_code"})
_FILE_KEYS = frozenset(
    {"data", "bytes", "file_data", "url", "image_url", "file_url", "uri", "fileUri", "file_uri", "text", "content"}
    | {"result"}  # of an image that a Responses model made
)
_SIGNATURE_KEYS = frozenset({"thoughtSignature", "thought_signature"})
_LABEL_KEYS = frozenset({"type", "role", "status", "name", "id"})
PORTABLE_KEYS = frozenset(
    """role type status content parts text refusal thought tool_calls function custom arguments input args output
    is_error error json response call_id tool_call_id tool_call_ids tool_use_id toolUse toolResult toolUseId index
    functionCall functionResponse function_call function_response extra_content google thought_signature
    thoughtSignature source data bytes format media_type url uri image image_url document file filename file_data
    file_url s3Location inlineData inline_data fileData fileUri file_uri mimeType mime_type
    input_audio""".split()  # noqa: SIM905
)
"""The keys whose values every target is sent in some form. Any other is an extra."""


class Unfit(Exception):
    """A piece of a message cannot be kept as a template, or a template no longer matches its item."""


class Cutter:
    """Makes templates of the pieces of one message that belong to `item`, which must be given in their order.

    `extras` collects the names of the fields that only the template holds, and `holes` the kinds of hole made.
    `escapes` counts the characters that an output gains by being quoted as JSON. A `thought` opens one of the
    message's texts.
    """

    def __init__(self, item: Item, limits: Limits, drop_nulls: bool, thought: Thought | None = None) -> None:
        self.extras: dict[str, None] = {}
        self.holes: list[str] = []
        self.escapes = 0
        self._item, self._limits, self.drop_nulls = item, limits, drop_nulls
        self._field = "output" if item.call else "text"
        self._whole: str = getattr(item, self._field)
        self._at = 0
        self._thought = thought
        self._files = deque(n for n, it in enumerate(item.attachments) if it.has_content)

    @property
    def has_all_files(self) -> bool:
        return not self._files

    def piece(self, value: object, key: str = "") -> Any:
        """The template of a block, of a whole message, or of the message's field `key`."""
        try:
            state = self._item.state
            if state and not (key or self._item.call) and to_json(value, self._limits) == state.data_json:
                return self._hole("state")
            return self._entry(key, value, 0, True) if key else self._cut(value, "", 0, True)
        except (Malformed, HandoffError) as error:
            raise Unfit from error

    def note(self, extra: str) -> None:
        if len(self.extras) < _MOST_EXTRAS:
            self.extras[printable(one_line(well_formed(extra), 60))] = None

    def _entry(self, key: str, value: object, depth: int, naming: bool) -> Any:
        is_portable = key in PORTABLE_KEYS or (key == "name" and depth > 1)
        cut = self._cut(value, key, depth, naming and is_portable)
        if naming and not is_portable and cut and not (type(cut) is dict and HOLE in cut):
            self.note(key)
        return cut

    def _cut(self, value: Any, key: str, depth: int, naming: bool) -> Any:
        kind = type(value)
        if kind is str:
            return self._string(value if value.isascii() else well_formed(value), key) if value else value
        if kind is not dict and kind is not list:
            if value is None or kind in (bool, int, float):
                return value
            simple = plain(value, self._limits)
            if isinstance(simple, int | float):
                return simple
            return self._cut(str(simple) if isinstance(simple, str) else simple, key, depth, naming)
        if self._item.call and (hole := self._json(value, key, depth)):
            return hole
        if depth > _MAX_DEPTH or (kind is dict and HOLE in value):
            raise Unfit
        if kind is list:
            return [self._cut(child, "", depth + 1, naming) for child in value]
        return {
            str(name): self._entry(str(name), child, depth + 1, naming)
            for name, child in value.items()
            if child is not None or not self.drop_nulls or name == "content"
        }

    def _string(self, value: str, key: str) -> Any:
        call, state = self._item.call, self._item.state
        if call:
            if key in _ID_KEYS and value == call.call_id:
                return self._hole("id")
            if key == "name" and value == call.name:
                return self._hole("name")
            if key in _ARGUMENT_KEYS and value == call.arguments:
                return self._hole("arguments" if key == "arguments" else "free_text")
        if key in _LABEL_KEYS:
            return value
        if state and key in _SIGNATURE_KEYS and f'"thoughtSignature":"{value}"' in state.data_json:
            return self._hole("signature")
        if self._thought and value.startswith(self._thought.opening):
            return self._after_thought(self._thought, value, key)
        hole = self._slice(value) or self.wrapped(value)
        hole = hole or (self._file(value) if self._files and key in _FILE_KEYS else None)
        if not hole and len(value) > _LONGEST_LITERAL:
            raise Unfit
        return hole or value

    def _after_thought(self, thought: Thought, value: str, key: str) -> Json:
        """The reasoning is the state of the item before. Empty tags have no item, so the template keeps them."""
        self._thought, rest = None, value.removeprefix(thought.opening)
        hole = self._hole("thought") | {"rest": rest and self._string(rest, key)}
        if thought.item:
            return hole
        self.note(thought.tag)
        return hole | {"opening": thought.opening}

    def _json(self, value: Json | list[Any], key: str, depth: int) -> Json | None:
        """A hole for a call's arguments, or for a value that its output holds as JSON."""
        assert self._item.call
        if key in _ARGUMENT_KEYS and type(value) is dict and to_json(value, self._limits) == self._item.call.arguments:
            return self._hole("input")
        if depth > 5 or not (depth or key) or not self._whole[self._at : self._at + 2].lstrip().startswith(("{", "[")):
            return None
        hole = self._slice(to_json(value, self._limits)) if key in ("json", "response") or not self._files else None
        if hole:
            self.holes[-1] = "json"
        return hole and hole | {"json": True}

    def _slice(self, value: str) -> Json | None:
        """Texts were joined in order with at most a blank line between, so the next one starts at once."""
        whole = self._whole
        if value == whole:
            self._at = len(whole)
            return self._hole(self._field)
        for separator in ("", "\n", "\n\n"):
            start = self._at + len(separator)
            if whole.startswith(separator, self._at) and whole.startswith(value, start):
                self._at = start + len(value)
                self.holes.append("slice")
                return {HOLE: self._field, "slice": [start, self._at, len(whole)]}
        return None

    def wrapped(self, value: str) -> Json | None:
        """Codex quotes some outputs in a JSON object, from which the item's was taken."""
        if not (self._item.call and value.startswith('{"output":')):
            return None
        start = value.find('"', len('{"output":'))
        for is_ascii in (False, True):
            if value.startswith(quoted := json.dumps(self._whole, ensure_ascii=is_ascii), start):
                self.escapes += len(quoted) - len(self._whole)
                around = [value[:start], value[start + len(quoted) :]]
                return self._hole("wrapped") | {"around": around, "ascii": is_ascii, "length": len(self._whole)}
        return None

    def _file(self, value: str) -> Json | None:
        file = self._item.attachments[self._files[0]]
        if file.name.startswith(NAME_PREFIX):  # put back as text, it would cost far more than it is counted at
            return None
        data = file.data
        prefix = value[: value.find(",", 0, 200) + 1] if value.startswith("data:") else ""
        if value == file.url:
            spelling: Json = {"link": True}
        elif len(value) <= len(data) and value.encode() == data:
            spelling = {"text": True}
        elif (start := decoded(value[: len(prefix) + 64])) and data.startswith(start) and len(value) > len(data):
            spelling = {"prefix": prefix.removesuffix(",").removesuffix(";base64") + ";base64,"} if prefix else {}
            if value.find("-", len(prefix)) >= 0 or value.find("_", len(prefix)) >= 0:
                spelling["url_safe"] = True
        else:
            return None
        return self._hole("file") | {"number": self._files.popleft()} | spelling

    def _hole(self, name: str) -> Json:
        self.holes.append(name)
        return {HOLE: name}


def rewrapped(item: Item, sent_output: str) -> Item:
    """`item`, whose result came later as `sent_output`, with any JSON around that output put into its template."""
    cutter = Cutter(item, Limits(), drop_nulls=False)
    if not (item.original and item.original.parts and (hole := cutter.wrapped(sent_output))):
        return item
    *earlier, last = item.original.parts
    parts = (*earlier, last.replace(compact_json({HOLE: "output"}), compact_json(hole)))
    return replace(item, original=replace(item.original, parts=parts, escapes=cutter.escapes))


def thought_state(thought: Thought, model: str) -> ProviderState:
    """Reasoning in tags as provider state, so that it is sent, counted and dropped as any other reasoning is."""
    return ProviderState(thought.tag, compact_json({"opening": thought.opening}), model)


def fill(template: Any, item: Item, call: Call | None, before: ProviderState | None) -> Any:
    """A new value with the holes filled.

    `call` is the item's call as the target takes it, unless a provider ran it. `before` is the previous item's state.
    """
    if type(template) is dict:
        if HOLE in template:
            return _content(template, item, call, before)
        return {
            key: child if type(child) is str else fill(child, item, call, before) for key, child in template.items()
        }
    return [fill(child, item, call, before) for child in template] if type(template) is list else template


def _content(hole: Json, item: Item, call: Call | None, before: ProviderState | None) -> Any:
    match hole[HOLE]:
        case "text" | "output" as name:
            value: str = getattr(item, name)
            start, end, length = hole.get("slice") or (0, None, len(value))
            if length != len(value):
                raise Unfit
            value = well_formed(value[start:end])
            return json.loads(value) if "json" in hole else value
        case "thought":
            source = json.loads(before.data_json) if before and before.format in THOUGHT_TAGS else hole
            if said := source.get("opening", "") + fill(hole["rest"], item, call, None):
                return said
        case "wrapped" if hole["length"] == len(item.output):
            return json.dumps(well_formed(item.output), ensure_ascii=hole["ascii"]).join(hole["around"])
        case "id" if item.call:
            return call.id if call else item.call.call_id
        case "name" if item.call:
            return (call or item.call).name
        case "arguments" if item.call:
            return call.arguments_json if call else item.call.arguments
        case "input" if item.call:
            return call.arguments if call else json.loads(item.call.arguments)
        case "free_text" if item.call:
            return item.call.arguments
        case "state" if item.state:
            return json.loads(item.state.data_json)
        case "signature" if item.state:
            return json.loads(item.state.data_json)["thoughtSignature"]
        case "file" if (file := item.attachments[hole["number"]]).has_content:
            data = file.data
            if "link" in hole:
                return file.url
            if "text" in hole:
                return data.decode()
            return hole.get("prefix", "") + base64.b64encode(data, b"-_" if "url_safe" in hole else None).decode()
    raise Unfit
