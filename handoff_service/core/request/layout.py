"""Chosen items as conversation steps: headers, gaps, pointers and previews.

Every line of ours starts with a marker that occurs in none of the texts around it, so no text can pass for one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.request.conversation import Message, Step, ToolUse, ToolUses
from handoff_service.core.selection.builder import Form, Pick
from handoff_service.core.thread.items import Item, Role, Status, role_of
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.thread.projection import describe, reference, shown_text, span, with_attachments

MARKERS = "§¶†‡"
END_OF_HISTORY = "end of history"
PREVIEW = "preview only"
_NO_RESULT = "[interrupted: this call has no result]"
_PREVIEW_FRAME = Cost(40, 140)
_FINEST_CUT = 16


@dataclass(frozen=True, slots=True)
class ExtraBlock:
    """Text that is no item: project notes, or a summary of positions `first` to `last`.

    A summary is `pruned` if retention removed items that it retells.
    """

    label: str
    text: str
    first: int = 0
    last: int = 0
    pruned: bool = False


def choose_marker(texts: Iterable[str], preferred: str = "") -> str:
    """A marker that occurs in none of `texts`: the `preferred` one if possible, and else the first."""
    joined = "\n".join(texts)
    if unused := [mark for mark in (preferred, *MARKERS) if mark not in joined]:
        return unused[0]
    mark = MARKERS[0]
    taken = set(joined.split(mark)[1:-1])
    return next(f"{mark}{n}{mark}" for n in count(1) if str(n) not in taken)


def head_and_tail(text: str, room: Cost, counter: TokenCounter) -> tuple[str, str]:
    """The longest start and end of `text`, two to one and never the whole, that fit in `room` together."""
    keep = min(len(text) * 3 // 4, max(room.tokens, 0) * 5)
    while keep >= _FINEST_CUT:
        head, tail = text[: keep * 2 // 3], text[len(text) - keep // 3 :]
        cost = counter.cost(head + tail)
        if cost.within(room):
            return head, tail
        keep = int(keep * 0.95 * min(room.tokens / max(cost.tokens, 1), room.bytes / cost.bytes))
    return "", ""


def pointer(meta: ItemMeta) -> str:
    """One line that says what an omitted item is."""
    label = describe(meta.kind, meta.status)
    return f"{reference(meta.position)} {label}: {meta.features.subject} ({meta.size.tokens} tokens)"


def tool_use_of(item: Item) -> ToolUse:
    """An item that has a call as a native pair. A call that was never answered is closed as interrupted."""
    assert item.call is not None
    unanswered = item.status in (Status.IN_PROGRESS, Status.INTERRUPTED)
    result = with_attachments(item.output or (_NO_RESULT if unanswered else ""), item)
    return ToolUse(
        item.call,
        result,
        is_error=item.status is not Status.COMPLETED,
        namespace=item.original.namespace if item.original else "",
    )


class Layout:
    """Lays out picks from one set of loaded items. `others` are the remaining texts that the request will hold."""

    def __init__(
        self,
        items: Mapping[int, Item],
        others: Iterable[str],
        counter: TokenCounter,
        native_tools: bool,
        marker: str = "",
    ) -> None:
        self._items = items
        self._texts = {position: shown_text(item) for position, item in items.items()}
        self._counter = counter
        self._native_tools = native_tools
        calls = (item.call.arguments for item in items.values() if item.call and native_tools)
        self.marker = choose_marker(chain(self._texts.values(), calls, others), marker)

    def line(self, words: str) -> str:
        return f"{self.marker} {words}"

    def block(self, block: ExtraBlock) -> Message:
        """Notes come with the user's side; a summary retells tool output, so it does not."""
        return Message(Role.ASSISTANT if block.last else Role.USER, f"{self.line(block.label)}\n{block.text}")

    def steps(self, metas: Sequence[ItemMeta], picks: Iterable[Pick]) -> list[Step]:
        """`metas` in order: the picked ones shown, and each stretch of the others marked as a gap."""
        steps: list[Step] = []
        reply_id = ""
        for gap, pick in _stretches(metas, picks):
            if gap:
                steps.append(self._gap(gap, steps))
            if pick is None:
                continue
            meta = pick.meta
            if pick.form is Form.PREVIEW:
                steps.append(self._preview(pick))
            elif self._native_tools and meta.has_call:
                uses: tuple[ToolUse, ...] = (tool_use_of(self._items[meta.position]),)
                if reply_id and reply_id == meta.reply_id and isinstance(last := steps[-1], ToolUses):
                    uses = last.uses + uses
                    steps.pop()
                steps.append(ToolUses(uses))
            else:
                steps.append(Message(role_of(meta.kind), f"{self._header(meta)}\n{self._texts[meta.position]}"))
            reply_id = meta.reply_id
        return steps

    def _header(self, meta: ItemMeta) -> str:
        return self.line(f"{reference(meta.position)} {describe(meta.kind, meta.status)}")

    def _preview(self, pick: Pick) -> Message:
        text = self._texts[pick.meta.position]
        frame = self._counter.estimate(*_PREVIEW_FRAME)
        head, tail = head_and_tail(text, pick.cost.minus(frame), self._counter)
        cut = self.line(f"{len(text) - len(head) - len(tail):,} characters left out here")
        return Message(role_of(pick.meta.kind), f"{self._header(pick.meta)} ({PREVIEW})\n{head}\n{cut}\n{tail}")

    def _gap(self, gap: "_Gap", before: Sequence[Step]) -> Message:
        line = self.line(f"omitted {span(gap.first, gap.last)}")
        if gap.pointers:
            line += ":" if len(gap.pointers) > gap.last - gap.first else ", such as:"
            return Message(Role.ASSISTANT, "\n".join([line, *map(pointer, gap.pointers)]))
        previous = before[-1] if before else None
        return Message(previous.role if isinstance(previous, Message) else Role.ASSISTANT, line)


@dataclass(slots=True)
class _Gap:
    first: int
    last: int
    pointers: list[ItemMeta]


def _stretches(metas: Sequence[ItemMeta], picks: Iterable[Pick]) -> Iterator[tuple[_Gap | None, Pick | None]]:
    """Each shown pick with the gap before it, and last the gap after them all."""
    by_position = {pick.meta.position: pick for pick in picks}
    gap = None
    for meta in metas:
        pick = by_position.get(meta.position)
        if pick and pick.form is not Form.POINTER:
            yield gap, pick
            gap = None
            continue
        gap = gap or _Gap(meta.position, 0, [])
        gap.last = meta.position
        if pick:
            gap.pointers.append(meta)
    yield gap, None
