"""Chosen items as conversation steps: headers, gaps, and the labelled parts of items that are not sent whole.

Every line of ours starts with a marker that occurs in none of the texts around it, so no text can pass for one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.request.attachments import set_apart
from handoff_service.core.request.conversation import Message, Step, ToolUse, ToolUses
from handoff_service.core.request.excerpts import ELISION, excerpts_of
from handoff_service.core.selection.picks import Form, Pick, Selection
from handoff_service.core.thread.items import Item, Kind, Role, Status, role_of
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.thread.projection import (
    attachment_name,
    describe,
    reference,
    shown_text,
    span,
    with_attachments,
    without_echo,
)
from handoff_service.core.work.facts import answer_text

MARKERS = "§¶†‡"
END_OF_HISTORY = "end of history"
PREVIEW = "preview only"
PART_LABELS = {Form.PREVIEW: PREVIEW, Form.OPENING: "opening only", Form.ANSWER: "excerpt"}
_WITH_END = "opening and end only"
_WITH_OPTIONS = "parts only"
_NO_RESULT = "[interrupted: this call has no result]"
_PREVIEW_FRAME = Cost(40, 140)
_FINEST_CUT = 16


@dataclass(frozen=True, slots=True)
class ExtraBlock:
    """Text that is no item: project notes, or a summary or record of positions `first` to `last`.

    A summary is `pruned` if retention removed items that it covers.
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


def tool_use_of(item: Item) -> ToolUse:
    """An item that has a call as a native pair. A call that was never answered is closed as interrupted."""
    assert item.call is not None
    unanswered = item.status in (Status.IN_PROGRESS, Status.INTERRUPTED)
    named, sent = set_apart(item)
    result = with_attachments(item.output or (_NO_RESULT if unanswered else ""), named)
    return ToolUse(
        item.call,
        result,
        is_error=item.status is not Status.COMPLETED,
        attachments=sent,
        namespace=item.original.namespace if item.original else "",
    )


def _text_of(item: Item) -> str:
    """Messages of the user's may be joined, with all their attachments first. So each names those that are its own."""
    named, sent = set_apart(item)
    if not sent or role_of(item.kind) is not Role.USER:
        return shown_text(named)
    lines = (f"[attachment: {attachment_name(it)}]" for it in sent if not it.is_text)
    return "\n".join(filter(None, [shown_text(named), *lines]))


class Layout:
    """Writes selected items as a conversation's steps, with their headers and the lines that mark gaps.

    `others` are the remaining texts that the request will hold, none of which may contain the marker.
    """

    def __init__(
        self,
        items: Mapping[int, Item],
        others: Iterable[str],
        counter: TokenCounter,
        native_tools: bool,
        marker: str = "",
    ) -> None:
        self._items = items
        self._texts = {position: _text_of(item) for position, item in items.items()}
        self._counter = counter
        self._native_tools = native_tools
        calls = (item.call.arguments for item in items.values() if item.call and native_tools)
        others = chain(others, (it.plain_text for item in items.values() for it in item.attachments))
        self.marker = choose_marker(
            chain(self._texts.values(), calls, map(answer_text, items.values()), others), marker
        )

    def line(self, words: str) -> str:
        return f"{self.marker} {words}"

    def block(self, block: ExtraBlock) -> Message:
        """Notes come with the user's side; a summary repeats tool output, so it does not."""
        return Message(Role.ASSISTANT if block.last else Role.USER, f"{self.line(block.label)}\n{block.text}")

    def steps(self, metas: Sequence[ItemMeta], selection: Selection, record: ExtraBlock | None = None) -> list[Step]:
        """`metas` in order: the picked ones shown, and the others named by the lines of their gaps.

        The `record` of the work comes at the end, but before the assistant's last step, which the next turn follows on.
        """
        steps: list[Step] = []
        reply_id = ""
        for part in _in_order(metas, selection):
            if isinstance(part, _Gap):
                steps.append(self._gap(part, steps))
                continue
            meta = part.meta
            if part.form is not Form.WHOLE:
                steps.append(self._part(part))
            elif self._native_tools and meta.has_call:
                item = self._items[meta.position]
                uses: tuple[ToolUse, ...] = (tool_use_of(replace(item, output=without_echo(item))),)
                if reply_id and reply_id == meta.reply_id and isinstance(last := steps[-1], ToolUses):
                    uses = last.uses + uses
                    steps.pop()
                steps.append(ToolUses(uses))
            else:
                steps.append(self._message(meta, f"{self._header(meta)}\n{self._texts[meta.position]}"))
            reply_id = meta.reply_id
        if record:
            last = steps[-1]
            steps.insert(
                len(steps) - (not isinstance(last, Message) or last.role is Role.ASSISTANT), self.block(record)
            )
        return steps

    def quoted(self, selection: Selection) -> Iterator[tuple[str, int]]:
        """The texts that `steps` will hold just as they were measured, in order, each with its o200k tokens."""
        whole = (pick.meta for pick in selection.picks if pick.form is Form.WHOLE)
        for meta in sorted(whole, key=lambda meta: meta.position):
            text = self._texts[meta.position]
            if len(text) == meta.chars and not (meta.attachments or (self._native_tools and meta.has_call)):
                yield text, meta.size.tokens

    def _message(self, meta: ItemMeta, text: str) -> Message:
        return Message(role_of(meta.kind), text, set_apart(self._items[meta.position])[1])

    def _header(self, meta: ItemMeta) -> str:
        return self.line(f"{reference(meta.position)} {describe(meta.kind, meta.status)}")

    def _part(self, pick: Pick) -> Message:
        text, label = self._texts[pick.meta.position], PART_LABELS[pick.form]
        if pick.form is Form.ANSWER:
            body = answer_text(self._items[pick.meta.position])
        elif pick.form is Form.PREVIEW:
            frame = self._counter.estimate(*_PREVIEW_FRAME)
            head, tail = head_and_tail(text, pick.cost.minus(frame), self._counter)
            cut = self.line(f"{len(text) - len(head) - len(tail):,} characters left out here")
            body = f"{head}\n{cut}\n{tail}"
        else:
            parts = excerpts_of(text, pick.head, pick.tail, pick.options)
            body = f"\n{ELISION}\n".join(parts)
            if pick.tail:
                label = _WITH_END if len(parts) <= 2 else _WITH_OPTIONS
        return self._message(pick.meta, f"{self._header(pick.meta)} ({label})\n{body}")

    def _gap(self, gap: "_Gap", before: Sequence[Step]) -> Message:
        previous = before[-1] if before else None
        covered = span(gap.first, gap.last)
        line = self.line(f"omitted {gap.count} of {covered}, rest below" if gap.joined else f"omitted {covered}")
        return Message(previous.role if isinstance(previous, Message) else Role.ASSISTANT, line)


@dataclass(slots=True)
class _Gap:
    """`count` omitted items from `first` to `last`. If `joined`, the other items in that range are shown after it."""

    first: int
    last: int
    count: int
    joined: bool = False


def _in_order(metas: Sequence[ItemMeta], selection: Selection) -> list[Pick | _Gap]:
    """The picks and the gaps between them. One that holds a user's message, or ends the history, is never joined."""
    picks = {pick.meta.position: pick for pick in selection.picks}
    shown = [(index, picks[meta.position]) for index, meta in enumerate(metas) if meta.position in picks]
    parts: list[Pick | _Gap] = []
    start, in_turn, user = 0, None, Kind.USER_MESSAGE
    for index, pick in [*shown, (len(metas), None)]:
        if start < index:
            gap = _Gap(metas[start].position, metas[index - 1].position, index - start)
            if not (pick and selection.joins_gaps) or any(metas[at].kind is user for at in range(start, index)):
                parts.append(gap)
                in_turn = None
            elif in_turn:
                in_turn.last, in_turn.count, in_turn.joined = gap.last, in_turn.count + gap.count, True
            else:
                parts.append(in_turn := gap)
        if pick:
            parts.append(pick)
            in_turn = None if pick.meta.kind is user else in_turn
        start = index + 1
    return parts
