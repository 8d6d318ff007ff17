"""Answering a model's `thread_read` and `thread_search` with compact text that its window can hold."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import anyio

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.formula import DEFAULT_WINDOW
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.identifiers import check_identifier
from handoff_service.core.read.arguments import Arguments
from handoff_service.core.read.slices import MAX_SLICE, READ_TOOL, SEARCH_TOOL, position_in
from handoff_service.core.request.layout import choose_marker
from handoff_service.core.text import compact_json, one_line, well_formed
from handoff_service.core.thread.items import Kind, ToolCall
from handoff_service.core.thread.projection import LABELS, describe, reference
from handoff_service.formats.wire import tool_result
from handoff_service.usecases.common.service import Caller, Service
from handoff_service.usecases.common.target import Target, resolve_target
from handoff_service.usecases.read.search import Hit, HitSource, ThreadSearch, thread_search
from handoff_service.usecases.read.thread_read import ItemSlice, ThreadRead, View, thread_read

_WINDOW_SHARE = 1 / 8
_MOST_TOKENS = 6_000
_FEWEST_TOKENS = 96
_LISTED_CHARS = 200
_SPAN = re.compile(r"#?([0-9]{1,9}) ?[-–] ?#([0-9]{1,9})")
_ARGUMENTS = ("thread_id", "item_id", "text_offset", "max_chars_per_item", "after_position", "query")
_UNLISTED_ARGUMENTS = ("limit", "view", "from_tail")
_THE_MODELS_FAULT = (Reason.INVALID_ARGUMENT, Reason.ITEM_NOT_FOUND, Reason.LIMIT_EXCEEDED)


@dataclass(frozen=True, slots=True)
class AnswerToolCall:
    thread_id: str
    call: ToolCall
    target: Target = field(default_factory=Target)
    whole_project: bool = False


@dataclass(frozen=True, slots=True)
class ToolAnswer:
    text: str
    is_error: bool = False
    message: str = ""


@dataclass(frozen=True, slots=True)
class _Room:
    counter: TokenCounter
    tokens: int

    def most(self, count: int, write: Callable[[int], str]) -> str:
        """`write(n)` for nearly the largest n up to `count` that fits, and for 1 at least."""
        while (tokens := self.counter.text(text := write(count))) > self.tokens and count > 1:
            count = max(1, min(count - 1, int(count * 0.95 * self.tokens / tokens)))
        return text

    def clipped(self, text: str) -> str:
        return self.most(len(text), lambda n: text[:n])


async def answer_tool_call(service: Service, caller: Caller, request: AnswerToolCall) -> ToolAnswer:
    target = request.target
    sizing = Target(target.model or "unknown", target.format or "text")
    counter = (await anyio.to_thread.run_sync(resolve_target, sizing, service.settings.models)).counter
    window = target.context_window or counter.profile.context_window or DEFAULT_WINDOW
    room = _Room(counter, max(_FEWEST_TOKENS, min(int(window * _WINDOW_SHARE), _MOST_TOKENS)))
    try:
        arguments = Arguments(request.call.arguments)
        warning = _warning(arguments)
        rest = replace(room, tokens=room.tokens - counter.text(warning))
        answer = ToolAnswer(warning + await _run(service, caller, request, arguments, rest))
    except HandoffError as error:
        if error.reason not in _THE_MODELS_FAULT:
            raise
        answer = ToolAnswer(room.clipped(one_line(error.message, 400)), is_error=True)
    if not target.format:
        return answer
    return replace(answer, message=compact_json(tool_result(target.format, request.call, answer.text, answer.is_error)))


def _warning(arguments: Arguments) -> str:
    """A model that is not told of a misnamed offset would read the same slice for ever."""
    unknown = arguments.other_than((*_ARGUMENTS, *_UNLISTED_ARGUMENTS))
    return f"Ignored: {one_line(well_formed(', '.join(unknown)), 30)}. See the tool's arguments.\n" if unknown else ""


async def _run(service: Service, caller: Caller, request: AnswerToolCall, arguments: Arguments, room: _Room) -> str:
    spans_project = request.whole_project and not caller.thread_id
    thread_id = await _thread_named(service, caller, request.thread_id, arguments.name("thread_id"), spans_project)
    if request.call.name.endswith(READ_TOOL):
        # As the holder of a read token, the model is kept from another provider's reasoning.
        return await _read(service, replace(caller, thread_id=thread_id), arguments, room)
    if not request.call.name.endswith(SEARCH_TOOL):
        raise invalid(f"unknown tool {one_line(request.call.name, 60)!r}: call {READ_TOOL} or {SEARCH_TOOL}")
    query = arguments.text("query")
    if not query:
        raise invalid("give query: words, a name, a path or an error message")
    search = ThreadSearch(thread_id, query, limit=arguments.count("limit"), whole_project=spans_project)
    hits = (await thread_search(service, caller, search)).items
    if not hits:
        return "No match. Try fewer or other words."
    heading = f"Quoted from the history, best first. {READ_TOOL} takes an item_id and a text_offset from here."
    lines = [_hit_line(hit, thread_id) for hit in hits]
    return room.clipped(room.most(len(lines), lambda n: "\n".join([heading, *lines[:n]])))


async def _thread_named(service: Service, caller: Caller, granted: str, named: str, spans_project: bool) -> str:
    if named in ("", granted):
        return granted
    check_identifier("thread_id", named)
    if spans_project:
        async with service.store.read() as tx:
            home, other = await tx.threads.get(caller.tenant, granted), await tx.threads.find(caller.tenant, named)
        if other and home.thread.project and other.thread.project == home.thread.project:
            return named
    raise invalid(f'that thread is not open to you: use thread_id "{granted}"')


async def _read(service: Service, caller: Caller, arguments: Arguments, room: _Room) -> str:
    name, asked = arguments.name("item_id"), arguments.count("max_chars_per_item")
    if not name or _SPAN.fullmatch(name):
        return await _list(service, caller, arguments, room)
    check_identifier("item_id", name)
    position = position_in(name)  # a model has only ever seen references, so a bare number is one
    request = ThreadRead(
        caller.thread_id,
        name if position is None else reference(position),
        text_offset=arguments.count("text_offset"),
        max_chars_per_item=asked or MAX_SLICE,
    )
    (item,) = (await thread_read(service, caller, request)).items
    # A summary's position is that of the first item that it covers.
    shown = name if position is None and item.kind is Kind.SUMMARY else reference(item.position)
    return room.most(len(item.text), lambda n: _excerpt(item, shown, item.text[:n]))


async def _list(service: Service, caller: Caller, arguments: Arguments, room: _Room) -> str:
    """A page, or the items of a span such as the "#3-#9" that marks a gap in a handoff."""
    after, limit, last = arguments.count("after_position"), arguments.count("limit"), None
    if span := _SPAN.fullmatch(arguments.name("item_id")):
        first, last = sorted(map(int, span.groups()))
        after = max(after, first - 1)
    request = ThreadRead(
        caller.thread_id,
        max_chars_per_item=min(arguments.count("max_chars_per_item") or _LISTED_CHARS, room.tokens // 8 + 1),
        view=View.MESSAGES if arguments.name("view") == View.MESSAGES else View.ACTIVITY,
        after_position=after,
        from_tail=arguments.flag("from_tail") and not span,
        limit=limit,
    )
    page = await thread_read(service, caller, request)
    items = [item for item in page.items if last is None or item.position <= last]
    if request.from_tail:
        return room.clipped(room.most(len(items), lambda n: _listing(items[-n:], more=False)))
    more = page.next_after_position is not None and (last is None or page.next_after_position < last)
    return room.clipped(room.most(len(items), lambda n: _listing(items[:n], more or n < len(items))))


def _excerpt(item: ItemSlice, name: str, text: str) -> str:
    marker, end = choose_marker([text]), item.text_offset + len(text)
    part = "" if len(text) == item.total_chars else f", characters {item.text_offset}-{end} of {item.total_chars}"
    closing = f"more: text_offset={end}" if end < item.total_chars else "end"
    header = f"{name} {describe(item.kind, item.status)} (quoted history{part})"
    return f"{marker} {header}\n{text}\n{marker} {closing}"


def _listing(items: Sequence[ItemSlice], more: bool) -> str:
    lines = [
        f"{reference(item.position)} {describe(item.kind, item.status)}: {' '.join(item.text.split())}"
        + (f"… ({item.total_chars} characters)" if item.next_text_offset else "")
        for item in items
    ]
    if not lines:
        return "No items there."
    closing = [f"More: after_position={items[-1].position}"] if more else []
    return "\n".join(["Quoted from the history. Give item_id to read one whole.", *lines, *closing])


def _hit_line(hit: Hit, thread_id: str) -> str:
    if hit.kind:
        place = f"{reference(hit.position)} {LABELS[hit.kind]}, text_offset={hit.text_offset}"
    elif hit.source is HitSource.SUMMARY:
        place = f"{hit.item_id} summary from {reference(hit.position)}, text_offset={hit.text_offset}"
    else:
        place = "project note"
    elsewhere = "" if hit.thread_id == thread_id else f' in thread_id "{hit.thread_id}"'
    return f"{place}{elsewhere}: {' '.join(hit.snippet.split())}"
