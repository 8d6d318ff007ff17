"""A model's call of `thread_read` or `thread_search`: the request that it stands for, and the answer as text."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.formula import DEFAULT_WINDOW
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.identifiers import check_identifier
from handoff_service.core.read.arguments import Arguments
from handoff_service.core.read.pages import ItemSlice, ThreadRead, ThreadText, View
from handoff_service.core.read.ranking import Hit, Hits, HitSource, ThreadSearch
from handoff_service.core.read.slices import MAX_SLICE, READ_TOOL, SEARCH_TOOL, position_in
from handoff_service.core.read.snippets import TOOL_SNIPPET
from handoff_service.core.request.layout import choose_marker
from handoff_service.core.text import one_line, well_formed
from handoff_service.core.thread.items import PRIVATE_KINDS, TOOL_KINDS, Attachment, Kind, Role, ToolCall
from handoff_service.core.thread.projection import LABELS, describe, reference
from handoff_service.core.work.text import RECORD_ID, RECORD_LABEL

_WINDOW_SHARE = 1 / 8
_MOST_TOKENS = 6_000
_FEWEST_TOKENS = 96
_ROOM_FOR_LONG_SNIPPETS = 1_500
_LISTED_CHARS = 200
_SPAN = re.compile(r"#?([0-9]{1,9}) ?[-–] ?#([0-9]{1,9})")
_ARGUMENTS = (
    *("thread_id", "item_id", "text_offset", "max_chars_per_item", "after_position"),
    *("query", "kind", "exact", "newest_first"),
    *("limit", "view", "from_tail", "kinds", "role"),  # These are in no definition, but the RPCs have them.
)
_KINDS = {kind.value: (kind,) for kind in Kind if kind not in PRIVATE_KINDS} | {
    "user": (Kind.USER_MESSAGE,),
    "assistant": (Kind.ASSISTANT_MESSAGE, Kind.PLAN),
    "tool": tuple(sorted(TOOL_KINDS)),
    "all": (),
}
_THE_MODELS_FAULT = (Reason.INVALID_ARGUMENT, Reason.ITEM_NOT_FOUND, Reason.LIMIT_EXCEEDED)


@dataclass(frozen=True, slots=True)
class ToolAnswer:
    """The result of a tool call. `message` is the same as JSON in the target's format, if one was given.

    `attachments` are the images that go with the text, where there is no `message` to hold them.
    """

    text: str
    is_error: bool = False
    message: str = ""
    attachments: tuple[Attachment, ...] = ()


class ReadCall:
    """One call of a read tool. Its answer takes at most an eighth of the model's window.

    Run `request()` against the thread. Pass the result to `answer()`, or a `HandoffError` to `refusal()`.
    """

    def __init__(self, call: ToolCall, counter: TokenCounter, window: int = 0) -> None:
        self._call = call
        self._counter = counter
        self.window = window = window or counter.profile.context_window or DEFAULT_WINDOW
        self._tokens = max(_FEWEST_TOKENS, min(int(window * _WINDOW_SHARE), _MOST_TOKENS))

    @cached_property
    def _arguments(self) -> Arguments:
        return Arguments(self._call.arguments)

    def thread_named(self, default: str) -> str:
        """The id of the thread that the model asks for."""
        named = self._arguments.name("thread_id") or default
        check_identifier("thread_id", named)
        return named

    def request(self, thread_id: str) -> ThreadRead | ThreadSearch:
        if self._call.name.endswith(SEARCH_TOOL):
            return self._search(thread_id)
        if not self._call.name.endswith(READ_TOOL):
            raise invalid(f"unknown tool {one_line(self._call.name, 60)!r}: call {READ_TOOL} or {SEARCH_TOOL}")
        arguments = self._arguments
        name, chars = arguments.name("item_id"), arguments.count("max_chars_per_item")
        if name and not self._span:
            check_identifier("item_id", name)
            position = position_in(name)  # A model has only ever seen references, so a bare number is one.
            name = name if position is None else reference(position)
            return ThreadRead(thread_id, name, arguments.count("text_offset"), chars or MAX_SLICE)
        return ThreadRead(
            thread_id,
            max_chars_per_item=min(chars or _LISTED_CHARS, self._tokens // 8 + 1),
            view=View.MESSAGES if arguments.name("view") == View.MESSAGES else View.ACTIVITY,
            after_position=max(arguments.count("after_position"), self._span[0] - 1 if self._span else 0),
            from_tail=self._from_tail,
            limit=arguments.count("limit"),
        )

    def attachments_at(self, result: ThreadText | Hits) -> int | None:
        """The position of the item whose attachments belong in the answer: they go with the start of a single item."""
        if isinstance(result, Hits) or not self._arguments.name("item_id") or self._span:
            return None
        (item,) = result.items
        return item.position if item.attachments and not item.text_offset else None

    def answer(self, result: ThreadText | Hits, returned: Collection[int] = ()) -> ToolAnswer:
        """`returned` are the indexes of the attachments that will follow the text."""
        if isinstance(result, Hits):
            return ToolAnswer(self._clipped(self._hits(result)))
        name = self._arguments.name("item_id")
        if not name or self._span:
            return ToolAnswer(self._clipped(self._page(result)))
        (item,) = result.items
        return ToolAnswer(self._most(len(item.text), lambda n: _excerpt(item, name, item.text[:n], returned)))

    def refusal(self, error: HandoffError) -> ToolAnswer:
        """An answer that tells the model what to change. An error that is not the model's fault is raised again."""
        if error.reason not in _THE_MODELS_FAULT:
            raise error
        return ToolAnswer(self._clipped(one_line(error.message, 400)), is_error=True)

    @property
    def _span(self) -> list[int]:
        """The ends of an `item_id` such as "#3-#9", which marks a gap in a handoff."""
        span = _SPAN.fullmatch(self._arguments.name("item_id"))
        return sorted(map(int, span.groups())) if span else []

    @property
    def _from_tail(self) -> bool:
        return self._arguments.flag("from_tail") and not self._span

    def _search(self, thread_id: str) -> ThreadSearch:
        arguments = self._arguments
        if not (query := arguments.text("query")):
            raise invalid("give query: words, a name, a path or an error message")
        names = [
            name.replace(" ", "_").replace("-", "_") for name in arguments.names("kind") + arguments.names("kinds")
        ]
        if not _KINDS.keys() >= set(names):
            raise invalid('kind must be "user", "assistant" or "tool", or left out')
        if (role := arguments.name("role").lower()) not in ("", *Role):
            raise invalid('role must be "user" or "assistant", or left out')
        return ThreadSearch(
            thread_id,
            query,
            kinds=tuple(dict.fromkeys(kind for name in names for kind in _KINDS[name])),
            role=Role(role) if role else None,
            limit=arguments.count("limit"),
            exact=arguments.flag("exact"),
            newest_first=arguments.flag("newest_first"),
            distinct=True,
            snippet_chars=0 if self._tokens >= _ROOM_FOR_LONG_SNIPPETS else min(TOOL_SNIPPET, self._tokens * 3 // 4),
        )

    def _hits(self, hits: Hits) -> str:
        if not hits.items:
            advice = "Try without exact" if self._arguments.flag("exact") else "Try fewer or other words"
            return f"{self._warning}No match. {advice}."
        order = "newest" if self._arguments.flag("newest_first") else "best"
        heading = f"Quoted from the history, {order} first. {READ_TOOL} takes an item_id and a text_offset from here."
        lines = [_hit_lines(hit, hits.thread_id) for hit in hits.items]
        return self._most(len(lines), lambda n: "\n".join([heading, *lines[:n]]))

    def _page(self, page: ThreadText) -> str:
        last = self._span[1] if self._span else None
        items = [item for item in page.items if last is None or item.position <= last]
        if self._from_tail:
            return self._most(len(items), lambda n: _listing(items[-n:], more=False))
        more = page.next_after_position is not None and (last is None or page.next_after_position < last)
        return self._most(len(items), lambda n: _listing(items[:n], more or n < len(items)))

    @cached_property
    def _warning(self) -> str:
        """A model that is not told of a misnamed offset would read the same slice for ever."""
        unknown = one_line(well_formed(", ".join(self._arguments.other_than(_ARGUMENTS))), 30)
        return f"Ignored: {unknown}. See the tool's arguments.\n" if unknown else ""

    def _most(self, count: int, write: Callable[[int], str]) -> str:
        """The warning, if any, and `write(n)` for nearly the largest n up to `count` that fits, and for 1 at least."""
        return self._fitted(count, lambda n: self._warning + write(n))

    def _clipped(self, text: str) -> str:
        return self._fitted(len(text), lambda n: text[:n])

    def _fitted(self, count: int, write: Callable[[int], str]) -> str:
        while (tokens := self._counter.text(text := write(count))) > self._tokens and count > 1:
            count = max(1, min(count - 1, int(count * 0.95 * self._tokens / tokens)))
        return text


def closed_thread(granted: str) -> HandoffError:
    return invalid(f'that thread is not open to you: use thread_id "{granted}"')


def _excerpt(item: ItemSlice, name: str, text: str, returned: Collection[int]) -> str:
    marker, end = choose_marker([text, *item.attachments]), item.text_offset + len(text)
    part = "" if len(text) == item.total_chars else f", characters {item.text_offset}-{end} of {item.total_chars}"
    closing = f"more: text_offset={end}" if end < item.total_chars else "end"
    if position_in(name) is not None or item.kind is not Kind.SUMMARY:  # A summary has no position of its own.
        name = reference(item.position)
    title = RECORD_LABEL if name == RECORD_ID else f"{name} {describe(item.kind, item.status)}"
    files = "".join(
        f"{marker} attachment, {'included' if index in returned else 'not included'}: {file}\n"
        for index, file in enumerate(() if item.text_offset else item.attachments)
    )
    return f"{marker} {title} (quoted history{part})\n{text}\n{files}{marker} {closing}"


def _listing(items: Sequence[ItemSlice], more: bool) -> str:
    lines = [
        f"{reference(item.position)} {describe(item.kind, item.status)}: {' '.join(item.text.split())}"
        + (f"… ({item.total_chars} characters)" if item.next_text_offset else "")
        + (f" [attached: {one_line(', '.join(item.attachments), 100)}]" if item.attachments else "")
        for item in items
    ]
    if not lines:
        return "No items there."
    closing = [f"More: after_position={items[-1].position}"] if more else []
    return "\n".join(["Quoted from the history. Give item_id to read one whole.", *lines, *closing])


def _hit_lines(hit: Hit, thread_id: str) -> str:
    """The snippet on one line, so that none of it can pass for another hit, and under it what is known of the match."""
    if hit.kind:
        place = f"{reference(hit.position)} {LABELS[hit.kind]}, text_offset={hit.text_offset}"
    elif hit.source is HitSource.SUMMARY:
        place = f"{hit.item_id} summary from {reference(hit.position)}, text_offset={hit.text_offset}"
    else:
        place = "project note"
    elsewhere = "" if hit.thread_id == thread_id else f' in thread_id "{hit.thread_id}"'
    facts = [f"matched: {one_line(' '.join(hit.matched), 100)}"]
    if (rest := hit.total_chars - hit.text_offset - len(hit.snippet)) > 0:
        facts.append(f"{rest} more characters")
    if hit.similar:
        facts.append(f"near copies: {' '.join(map(reference, hit.similar))}")
    return f"{place}{elsewhere}: {' '.join(hit.snippet.split())}\n  ({'; '.join(facts)})"
