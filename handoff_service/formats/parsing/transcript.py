"""Collects a log's events in order, holding each call in its place until its result comes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple
from zlib import crc32

from handoff_service.core.limits import MIB, Limits
from handoff_service.core.text import compact_json, well_formed
from handoff_service.core.thread.items import Attachment, Kind, ProviderState, Status, ToolCall
from handoff_service.core.thread.model import ProviderTurn, Usage
from handoff_service.formats.parsing.classify import Folders, classify
from handoff_service.formats.parsing.draft import Draft, seal
from handoff_service.formats.parsing.embedded import (
    SHORTEST_FILE_CHARS,
    may_open_with_thinking,
    split_thinking,
    without_files,
)
from handoff_service.formats.parsing.log import Event, LogInfo
from handoff_service.formats.parsing.results import complete
from handoff_service.formats.parsing.values import (
    Malformed,
    Record,
    check_depth,
    is_flat_ascii,
    label,
    mapping,
    parse_json,
    section,
    to_json,
)

# How much of a streamed log may pile up behind a call before it is taken as unanswered.
MAX_WAITING_EVENTS = 5_000
MAX_WAITING_CHARS = 64 * MIB
_MAX_NAME_SEARCH = 256
# Looking up a member is slow on Python 3.11.
_TOOL_CALL, _REPLY, _IN_PROGRESS = Kind.TOOL_CALL, Kind.ASSISTANT_MESSAGE, Status.IN_PROGRESS


class Touch(NamedTuple):
    """An item that was added or, with `is_result`, answered."""

    item: Any
    is_result: bool


class Thought(NamedTuple):
    """The `opening` of a reply's text that was reasoning in tags, and its `item`, which is None if they were empty."""

    item: Any
    opening: str

    @property
    def tag(self) -> str:
        return self.opening[: self.opening.index(">") + 1].lstrip()


@dataclass(slots=True)
class Trace:
    """What reading one message did.

    `reads` has each block with the stretch of `touches` that it caused, and `unknown` the kinds that were skipped.
    `thoughts` are only pieces of a text, so they are not among the touches.
    """

    touches: list[Touch] = field(default_factory=list)
    reads: list[tuple[object, int, int]] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    thoughts: list[Thought] = field(default_factory=list)
    is_malformed: bool = False


class _Batch(deque[Any]):
    """Events that refuse the first one past the limit on a batch."""

    limits: Limits

    def append(self, event: Any) -> None:
        self.limits.check("batch_records", len(self) + 1, "the number of records in the batch")
        super().append(event)


class Transcript:
    """The items and usage that a reader has found so far. Strings must be well formed, as `values.text` makes them."""

    def __init__(self, info: LogInfo, limits: Limits) -> None:
        self.info = info
        self.limits = limits
        self.chars = 0
        self.trace: Trace | None = None
        self.latest: Any = None  # the item last added or answered
        self._events: deque[Any] = deque()  # an open call is a Draft
        self._open: dict[str, deque[Any]] = {}
        self._batch: deque[Any] = deque()  # the calls that nothing has come after
        self._folders = Folders(info)
        self._reply_id = ""
        self._replies = 0
        self._blocker: tuple[object, int] = (None, 0)
        self._surely_small = limits.item_bytes // 4

    def limit_to_one_batch(self) -> None:
        """Stop at the first event that one append could not take, so that the rest is never read."""
        self._events = events = _Batch(self._events)
        events.limits = self.limits

    def start_reply(self, reply_id: str) -> None:
        """Begin or resume the reply that the log calls `reply_id`. Without one, an id is made at its first item."""
        if reply_id != self._reply_id:
            self._reply_id = reply_id
            self._batch.clear()

    def end_reply(self) -> None:
        self._reply_id = ""

    def say(self, kind: Kind, text: str, attachments: tuple[Attachment, ...] = ()) -> None:
        """Add what is no part of a model's reply: a prompt, a summary, an error or an interruption."""
        if text or attachments:
            self._reply_id = ""
            if kind is not Kind.SYSTEM_MESSAGE:
                self._batch.clear()
            self._measure(text, "", attachments)
            self._add(seal(Draft(kind, text, attachments=attachments)))

    def reply(
        self, kind: Kind, text: str, state: ProviderState | None = None, attachments: tuple[Attachment, ...] = ()
    ) -> None:
        """Add a model's text, reasoning or opaque state."""
        if kind is _REPLY and may_open_with_thinking(text):
            text = self._after_thought(text)
        if text or state or attachments:
            self._measure(text, state.data_json if state else "", attachments)
            draft = Draft(kind, text)
            draft.state, draft.attachments = state, attachments
            draft.reply_id = self._reply_id or self._new_reply(text)
            self._add(seal(draft))

    def call(self, name: str, arguments: object, call_id: str, state: ProviderState | None = None) -> None:
        """Open a call. `arguments` is JSON text, free-form text or a value."""
        if not name:
            raise Malformed
        if isinstance(arguments, str):
            source = well_formed(arguments)
            arguments = parse_json(source, self.limits)
            if arguments is None:
                arguments = source
            elif not is_flat_ascii(arguments):
                check_depth(arguments, self.limits)
                source = _without_lone_surrogates(source, arguments)
        else:
            source = to_json({} if arguments is None else arguments, self.limits)
        self._measure(source)
        draft = Draft(_TOOL_CALL, "", _IN_PROGRESS, ToolCall(name, source, call_id))
        draft.state = state
        draft.reply_id = self._reply_id or self._new_reply(call_id or name + source[:64])
        classify(draft, name, arguments, self._folders)
        self._hold(draft, call_id)

    def user_command(self, command: str, key: str) -> None:
        """Open a shell command that the person typed, to be answered under `key`."""
        self.start_reply("")
        self._batch.clear()
        self._measure(command)
        self._hold(Draft(Kind.COMMAND, status=Status.IN_PROGRESS, command=command), key)

    def notice(self, name: str, output: str) -> None:
        """Add what a task, a hook or another agent told the model in the user's role, as a call's output."""
        self.end_reply()
        self.call(name, "{}", "")
        self.result("", output, name=name)
        self.end_reply()

    def result(
        self,
        call_id: str,
        output: str,
        status: Status = Status.COMPLETED,
        *,
        name: str = "",
        exit_code: int | None = None,
        attachments: tuple[Attachment, ...] = (),
    ) -> None:
        """Answer the open call with this id or, where one side has no id, the first one with this name."""
        self._measure(output, "", attachments)
        if len(output) >= SHORTEST_FILE_CHARS:
            output, embedded = without_files(output)
            attachments += embedded
        draft = self._take(call_id) or self._take_by_name(call_id, name)
        if draft is None:
            call = ToolCall(name, "", call_id)
            draft = Draft(Kind.TOOL_CALL, "", status, call, output, exit_code=exit_code, attachments=attachments)
            self._events.append(seal(draft))
        else:
            complete(draft, output, status, exit_code, attachments)
        self.latest = draft
        if self.trace:
            self.trace.touches.append(Touch(draft, True))

    def skip(self, what: str) -> None:
        """Count a block or record of a kind that is not understood."""
        self.info.skip(what)
        if self.trace:
            self.trace.unknown.append(what)

    @property
    def has_open_calls(self) -> bool:
        return Draft in map(type, self._events)

    def is_open(self, call_id: str) -> bool:
        return call_id in self._open

    def state(self, wire_format: str, block: object) -> ProviderState:
        return ProviderState(wire_format, to_json(block, self.limits), self.info.model)

    def turn(self, turn_id: str, input_tokens: int, used: int, time: datetime | None, window: int = 0) -> None:
        """Add the usage of the reply just read. A reply that never reached a model has none."""
        if used:
            usage, model = Usage(used, window or None), self.info.model
            turn = ProviderTurn(turn_id, model=model, usage=usage, input_tokens=input_tokens, report_time=time)
            self._events.append(turn)

    def read(self, reader: Callable[[Record], None], value: object, what: str) -> None:
        """Give one record or block to `reader`, and count it if its shape is wrong."""
        trace = self.trace
        start = len(trace.touches) if trace else 0
        try:
            reader(mapping(value))
        except Malformed:
            self.info.skip(f"malformed {label(section(value).get('type')) or what}")
            if trace:
                trace.is_malformed = True
        if trace:
            trace.reads.append((value, start, len(trace.touches)))

    def stream(self, reader: Callable[[Record], None], records: Iterable[object]) -> Iterator[Event]:
        """Read `records`, yielding each event as soon as nothing before it is open. `finish` gives the rest."""
        events = self._events
        for record in records:
            self.read(reader, record, "record")
            while events and (type(events[0]) is not Draft or self._give_up(events[0])):
                yield events.popleft()

    def finish(self) -> deque[Event]:
        """The remaining events. An unanswered call is still in progress only if the log ends with its batch."""
        running = set(map(id, self._batch))
        for draft in [event for event in self._events if type(event) is Draft]:
            draft.status = Status.IN_PROGRESS if id(draft) in running else Status.INTERRUPTED
            seal(draft)
        return self._events

    def _after_thought(self, text: str) -> str:
        """Add the reasoning that opens a reply's text, and return the rest."""
        thought, rest = split_thinking(text)
        self.reply(Kind.REASONING, thought)
        if self.trace and rest != text:
            item = self.trace.touches.pop().item if thought else None
            self.trace.thoughts.append(Thought(item, text.removesuffix(rest)))
        return rest

    def _new_reply(self, seed: str) -> str:
        """The count keeps ids apart within one input, and the checksum between inputs that are recorded in turn."""
        self._replies += 1
        self._batch.clear()
        self._reply_id = f"r{self._replies}-{crc32(seed[:128].encode())}"
        return self._reply_id

    def _measure(self, text: str, more: str = "", attachments: tuple[Attachment, ...] = ()) -> None:
        files = sum(len(it.data) for it in attachments) if attachments else 0
        chars = len(text) + len(more) + files
        self.chars += chars
        if chars > self._surely_small:
            self.limits.check("item_bytes", len(text.encode()) + len(more.encode()) + files, "an item's size in bytes")

    def _add(self, item: Any) -> None:
        self._events.append(item)
        self.latest = item
        if self.trace:
            self.trace.touches.append(Touch(item, False))

    def _hold(self, draft: Any, key: str) -> None:
        self._add(draft)
        self._batch.append(draft)
        if key:
            same_id = self._open.get(key)
            if same_id and draft.reply_id and same_id[0].reply_id == draft.reply_id:
                same_id.append(draft)
            else:  # ids are reused, and a result belongs to the latest reply that used its id
                self._open[key] = deque((draft,))

    def _take(self, key: str) -> Any:
        same_id = self._open.pop(key, None)
        while same_id:
            draft = same_id.popleft()
            if type(draft) is Draft:
                if same_id:
                    self._open[key] = same_id
                return draft
        return None

    def _take_by_name(self, call_id: str, name: str) -> Any:
        batch = self._batch
        while batch and type(batch[0]) is not Draft:
            batch.popleft()
        for draft in islice(batch, _MAX_NAME_SEARCH):
            call = draft.call
            if type(draft) is Draft and call and not (call_id and call.call_id) and name in ("", call.name):
                return draft
        return None

    def _give_up(self, draft: Any) -> bool:
        """Close the call at the head of the queue if too much is waiting behind it."""
        if self._blocker[0] is not draft:
            self._blocker = (draft, self.chars)
        if len(self._events) <= MAX_WAITING_EVENTS and self.chars - self._blocker[1] <= MAX_WAITING_CHARS:
            return False
        if draft.call and (same_id := self._open.get(draft.call.call_id)) and same_id[-1] is draft:
            del self._open[draft.call.call_id]
        draft.status = Status.INTERRUPTED
        seal(draft)
        return True


def _without_lone_surrogates(source: str, value: object) -> str:
    """Half a character can hide in JSON text as an escape, and come out when a renderer parses it."""
    if "\\ud" not in source and "\\uD" not in source:
        return source
    unescaped = compact_json(value)
    repaired = well_formed(unescaped)
    return source if repaired == unescaped else repaired
