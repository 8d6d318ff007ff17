"""Cutting each message that is read into parts, and leaving each with its item as the item's `Original`.

A part is a JSON object. `message` is the template of the message with only that item's blocks, and `as` says where it
goes: nowhere special if absent, else one of the values of `Placement`.
"""

import json
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache

from handoff_service.core.limits import MIB
from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Original
from handoff_service.formats.parsing.log import Event
from handoff_service.formats.parsing.transcript import Thought, Touch, Trace, Transcript
from handoff_service.formats.parsing.values import Malformed, Record, label
from handoff_service.formats.wire.common.turns import Json
from handoff_service.formats.wire.originals.outline import is_general, outline
from handoff_service.formats.wire.originals.template import Cutter, Unfit, thought_state

Spells = Callable[[Record, bool], bool]
"""Whether a message is well formed in one wire format, given whether it came in a body of that format."""

SERVER_TOOLS = "server tools' own blocks"
REASONING_KEYS = ("reasoning", "thinking", "provider_specific")
"""How the fields begin in which gateways put a model's reasoning."""

_BLOCK_ALLOWANCE = 160
"""The characters of a block's template that are taken to be structure, which the portable form is charged for too."""
_MESSAGES = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE, Kind.SYSTEM_MESSAGE)
_NO_ITEM = Item(Kind.USER_MESSAGE)
_MOST_WAITING = 16
_MOST_KNOWN = 256
_usual_pair = lru_cache(maxsize=256)(Original.then)
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


class Placement(StrEnum):
    """Where a part goes, if it does not start a message."""

    JOINED = "joined"  # into the message that an earlier item started
    RESULT = "result"  # after the reply, with the other results by `rank`
    BEFORE = "before"  # a whole message that made no item of its own
    AFTER = "after"  # such a message, when it ends the history
    BODY = "body"  # fields of the request, such as `system`


@dataclass(slots=True)
class _Part:
    """The pieces of one message that belong to one item. `at` are its blocks' indexes in the message."""

    touch: Touch
    cutter: Cutter
    message: Json = field(default_factory=dict)
    at: list[int] = field(default_factory=list)
    hosted: bool = False


def keep(item: Item, original: Original) -> None:
    """Set on an item that is still being read, and so is no one else's yet."""
    if earlier := item.original:
        is_usual = not (earlier.extras or original.extras or earlier.extra_chars or original.extra_chars)
        original = _usual_pair(earlier, original) if is_usual else earlier.then(original)
    object.__setattr__(item, "original", original)


@lru_cache(maxsize=256)
def usual(formats: tuple[str, ...], model: str, message_json: str, rank: int | None = None) -> Original:
    """The original of a message that has nothing but its item's content. With a `rank`, it is a result."""
    placed = {} if rank is None else {"as": Placement.RESULT} | ({"rank": rank} if rank else {})
    return Original(formats, (_encode({"message": json.loads(message_json), **placed}),), model)


class Recorder:
    """Watches messages being read into `out`, and gives their items originals.

    `own` is the format of the body or response that holds them, if that is known. A response has nulls that a request
    would not, so `drop_nulls` leaves those out. Without `templates`, an original only names its extras.
    """

    def __init__(
        self, out: Transcript, spells: Mapping[str, Spells], own: str, drop_nulls: bool, templates: bool
    ) -> None:
        self.results = 0  # read since the last message of another kind
        self.waiting: list[Original] = []  # of messages that made no item
        self._out, self._spells, self._own, self._drop_nulls = out, spells, own, drop_nulls
        self.templates = templates
        self._known: dict[Hashable, list[Original]] = {}  # by outline
        self.plain_formats = self.formats_of({"role": "user", "content": "text"})

    def formats_of(self, message: Record) -> tuple[str, ...]:
        return tuple(name for name, spells in self._spells.items() if spells(message, name == self._own))

    def record(self, message: Record, trace: Trace) -> None:
        """Call after reading `message`. If it cannot be kept, its items are sent in portable form."""
        if trace.is_malformed:
            return
        try:
            if trace.touches:
                self._record(message, trace)
            elif any(thought.item for thought in trace.thoughts):
                return  # reasoning with no reply is never sent
            elif len(self.waiting) < _MOST_WAITING and (formats := self.formats_of(message)):
                self._wait(message, formats, Placement.BEFORE, trace)
        except (Unfit, Malformed, ValueError):
            self.waiting.clear()

    def record_prompt(self, item: Item, key: str, prompt: object, formats: tuple[str, ...]) -> None:
        """Call after reading the system prompt of a request body as `item`. It is replayed under `key`."""
        part = self._part(Touch(item, False))
        with suppress(Unfit, ValueError):
            part.message = {key: part.cutter.piece(prompt)}
            keep(item, self._original(part, formats, {"as": Placement.BODY}))

    def record_fields(self, fields: Record, formats: tuple[str, ...]) -> None:
        """Keep fields of the request body with the next item."""
        try:
            self._wait(fields, formats, Placement.BODY, Trace())
        except (Unfit, ValueError):
            self._out.info.skip(f"malformed {next(iter(fields))}")

    def with_waiting(self, events: Iterable[Event]) -> list[Event]:
        """The events of a whole history, whose last item gains the messages after it that were not understood."""
        events = list(events)
        unknown = [it for it in self.waiting if it.extras and it.parts and _placement(it) == Placement.BEFORE]
        last = next((n for n in reversed(range(len(events))) if isinstance(events[n], Item)), -1) if unknown else -1
        if last >= 0 and isinstance(item := events[last], Item) and (original := item.original):
            for it in unknown:
                part = _encode(json.loads(it.parts[0]) | {"as": Placement.AFTER})
                original = original.then(replace(it, parts=(part,)))
            events[last] = replace(item, original=original)
        return events

    def _record(self, message: Record, trace: Trace) -> None:
        touches, shape = trace.touches, None if trace.thoughts else outline(message)
        key = (shape, self.results, len(touches))
        if originals := shape and self._known.get(key):
            items = [touch.item for touch in touches]
        else:
            parts = self._parts(message, trace)
            items, originals = [it.touch.item for it in parts], self._originals(parts, self.formats_of(message))
            if shape and len(parts) == len(touches) and len(self._known) < _MOST_KNOWN:
                holes = [hole for part in parts for hole in part.cutter.holes]
                if not self.templates or (is_general(shape, holes) and all(it.formats for it in originals)):
                    self._known[key] = originals
        if self.waiting:
            for earlier in () if touches[0].is_result else self.waiting:
                keep(items[0], earlier)
            self.waiting = []
        for item, original in zip(items, originals, strict=True):
            keep(item, original)
        if trace.thoughts and trace.thoughts[0].item and originals[0].formats:
            _keep_thought(trace.thoughts[0], originals[0])
        self.results = self.results + len(touches) if touches[-1].is_result else 0

    def _wait(self, message: Record, formats: tuple[str, ...], place: Placement, trace: Trace) -> None:
        part = self._part(Touch(_NO_ITEM, False))
        part.message = part.cutter.piece(message)
        for name in trace.unknown:
            part.cutter.note(name)
        self.waiting.append(self._original(part, formats, {"as": place}))

    def _part(self, touch: Touch, thought: Thought | None = None) -> _Part:
        return _Part(touch, Cutter(touch.item, self._out.limits, self._drop_nulls, thought))

    def _parts(self, message: Record, trace: Trace) -> list[_Part]:
        by_item: dict[int, _Part] = {}
        for touch in trace.touches:
            if id(touch.item) in by_item:  # a call and its result in one message: the provider ran it
                by_item[id(touch.item)].hosted = True
            else:
                by_item[id(touch.item)] = self._part(touch, trace.thoughts[0] if trace.thoughts else None)
        parts = list(by_item.values())
        if len(parts) == 1:
            parts[0].message = parts[0].cutter.piece(message)
        else:
            _share_out(message, trace, [by_item[id(touch.item)] for touch in trace.touches])
        if trace.thoughts and not len(trace.thoughts) == sum("thought" in it.cutter.holes for it in parts) == 1:
            raise Unfit  # a template would hold the reasoning itself
        for name in trace.unknown:
            parts[0].cutter.note(name)
        return parts

    def _originals(self, parts: list[_Part], formats: tuple[str, ...]) -> list[Original]:
        is_reply = any(not it.touch.is_result and it.touch.item.kind is not Kind.USER_MESSAGE for it in parts)
        if any(it.touch.is_result and (is_reply or not _is_paired(it)) for it in parts):
            formats = ()
        has_hosted = any(it.hosted for it in parts)
        originals = []
        for number, part in enumerate(parts):
            if part.touch.is_result:
                rank = self.results + number
                placed: Json = {"as": Placement.RESULT} | ({"rank": rank} if rank else {})
            else:
                placed = ({"as": Placement.JOINED} if number else {}) | ({"at": part.at} if has_hosted else {})
            originals.append(self._original(part, formats, placed))
        return originals

    def _original(self, part: _Part, formats: tuple[str, ...], placed: Json) -> Original:
        if part.hosted:
            part.cutter.extras = {SERVER_TOOLS: None}
        written = well_formed(_encode({"message": part.message, **placed}))
        is_whole = self.templates and formats and part.cutter.has_all_files and len(written) <= MIB
        original = Original(
            formats=formats if is_whole else (),
            parts=(written,) if is_whole else (),
            model=self._out.info.model,
            extras=tuple(part.cutter.extras),
            extra_chars=max(0, len(written) - _BLOCK_ALLOWANCE * max(1, len(part.cutter.holes))) if is_whole else 0,
            hosted=part.hosted,
            escapes=part.cutter.escapes if is_whole else 0,
        )
        if "phase" in original.extras or "namespace" in original.extras:
            fields = {key: label(part.message.get(key)) for key in ("phase", "namespace")}
            return replace(original, phase=fields["phase"], namespace=fields["namespace"])
        return original


def _keep_thought(thought: Thought, of_reply: Original) -> None:
    """It has no part of its own: its reply's has a hole for it."""
    object.__setattr__(thought.item, "state", thought_state(thought, of_reply.model))
    keep(thought.item, Original(of_reply.formats, model=of_reply.model))


def _placement(original: Original) -> object:
    return json.loads(original.parts[0]).get("as")


def _is_paired(part: _Part) -> bool:
    """Whether a result names its call by the call's id, where that has one."""
    call = part.touch.item.call
    return bool(call) and ("id" in part.cutter.holes or not (call and call.call_id))


def _share_out(message: Record, trace: Trace, touched: list[_Part]) -> None:
    """Give each field and block of a message to the part of one of its items. `touched` has one for each touch."""
    spans: dict[int, deque[tuple[int, int]]] = {}
    for block, start, end in trace.reads:
        spans.setdefault(id(block), deque()).append((start, end))
    spoken = next((it for it in touched if it.touch.item.kind in _MESSAGES), None)
    private = [it for it in touched if it.touch.item.kind in PRIVATE_KINDS]
    shown = next((it for it in touched if it.touch.item.kind not in PRIVATE_KINDS), touched[0])
    for key, value in message.items():
        if key == "role":
            for part in touched:
                part.message[key] = label(value)
        elif value and isinstance(value, list | tuple) and id(value[0]) in spans:
            for index, block in enumerate(value):
                if not spans.get(id(block)):
                    raise Unfit
                part = _owner(*spans[id(block)].popleft(), touched, spoken)
                part.message.setdefault(key, []).append(part.cutter.piece(block))
                part.at.append(index)
        else:
            is_private = private and value and str(key).startswith(REASONING_KEYS)
            part = private[0] if is_private else spoken or shown
            if key == "function_call" and value:  # which is read last
                part = touched[-1]
            if value is not None or key == "content" or not part.cutter.drop_nulls:
                part.message[str(key)] = part.cutter.piece(value, str(key))


def _owner(start: int, end: int, touched: list[_Part], spoken: _Part | None) -> _Part:
    """The part of a block during whose reading the touches from `start` to `end` were made.

    Text is gathered, and becomes an item only later: a model's before its next action, a person's at the end.
    """
    if end > start:
        return touched[end - 1]
    if start < len(touched) and touched[start].touch.item.kind in _MESSAGES:
        return touched[start]
    if spoken and spoken.touch.item.kind is not Kind.ASSISTANT_MESSAGE:
        return spoken
    return touched[max(start - 1, 0)]
