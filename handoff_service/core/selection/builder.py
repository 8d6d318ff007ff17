"""The bookkeeping that every policy shares: what is chosen so far, what things cost, and the room that is left."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, filterfalse
from operator import attrgetter

from handoff_service.core.budget.counter import WRAPPER_BYTES, WRAPPER_TOKENS, Cost, TokenCounter
from handoff_service.core.selection.picks import Form, Pick, Selection, SelectionReason
from handoff_service.core.thread.items import Kind, Role, Status, role_of
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.work.record import WorkRecord

# Sizes of the lines in `request.layout`, as (o200k tokens, bytes). They only steer: the finished request is counted.
_HEADER = (5, 24)
_STATUS = (2, 12)
_GAP = (5, 24)
_PART_LABEL = (4, 20)
_NATIVE_PAIR = (45, 260)
_MESSAGE_BYTES = 36
_SAMPLE = 1_000
_MOST_MISSES = 50
_MARGIN_SHARE = 0.05
_BYTES_PER_TOKEN = 3.5

_USERS_SIDE = frozenset(kind for kind in Kind if role_of(kind) is Role.USER)

_MOST_CHARS_PER_TOKEN = 12
"""Text that is denser than this is rare enough to pass over uncounted, which spares tokenising a whole thread."""


class SelectionBuilder:
    """The items selected so far and the room that is left. Methods take an index into `metas`.

    A share is a fraction of the whole room, under whichever of its two caps is nearer.
    """

    def __init__(
        self, metas: Sequence[ItemMeta], room: Cost, counter: TokenCounter, native_tools: bool, joins_gaps: bool
    ) -> None:
        self.metas = metas
        self.room = room
        self.estimate = counter.estimate
        self._native_tools = native_tools
        self._joins_gaps = joins_gaps
        self._reference = (len(str(metas[-1].position)) + 2) // 3 if metas else 1  # Three digits are one token.
        self._gap = counter.estimate(_GAP[0] + 2 * self._reference, _GAP[1])
        self._turn = counter.estimate(2 * WRAPPER_TOKENS, 2 * (_MESSAGE_BYTES if joins_gaps else WRAPPER_BYTES))
        self._per_token = self.share(counter.estimate(_SAMPLE, 0)) / _SAMPLE
        self._per_byte = self.share(counter.estimate(0, _SAMPLE)) / _SAMPLE
        self.left = room.minus(self._gap)
        self.picks: dict[int, Pick] = {}
        self.summarised: set[int] = set()
        """The items that a summary in the same request covers."""
        self._record, self._record_cost = WorkRecord(), Cost(0, 0)
        self._contents: set[int] = set()
        self._turns_with_gaps: set[int] = set()
        # The picks in thread order and whose side each is on, between the opening note and the closing line.
        self._order = [-1, len(metas)]
        self._users_side = [True, False]

    def selection(self) -> Selection:
        return Selection(list(self.picks.values()), self._record, self._joins_gaps)

    @cached_property
    def kinds(self) -> list[Kind]:
        return list(map(attrgetter("kind"), self.metas))

    @cached_property
    def asked(self) -> list[int]:
        """The user's messages, oldest first."""
        user = Kind.USER_MESSAGE
        return [index for index, kind in enumerate(self.kinds) if kind is user]

    @property
    def most_chars(self) -> int:
        """No longer item can still be taken."""
        return self._most_chars(gaps=-1)

    @property
    def free(self) -> float:
        """The share that is left."""
        return min(self.left.tokens / max(self.room.tokens, 1), self.left.bytes / max(self.room.bytes, 1))

    def shows(self, index: int) -> bool:
        """Whether the item is chosen in any form."""
        return index in self.picks

    def has_whole(self, index: int) -> bool:
        return index in self.picks and self.picks[index].form is Form.WHOLE

    def repeats(self, index: int) -> bool:
        """Whether an item with the same long text is already sent whole."""
        return self.metas[index].features.content in self._contents and not self.has_whole(index)

    def mark_summarised(self, first: int, last: int) -> None:
        """Note that a summary of these positions is sent."""
        key = attrgetter("position")
        self.summarised.update(range(bisect_left(self.metas, first, key=key), bisect_right(self.metas, last, key=key)))

    def share(self, cost: Cost) -> float:
        return max(cost.tokens / max(self.room.tokens, 1), cost.bytes / max(self.room.bytes, 1))

    def price(self, index: int) -> Cost:
        """The cost of the whole item, with its header."""
        meta = self.metas[index]
        tokens, size = _NATIVE_PAIR if self._native_tools and meta.has_call else _HEADER
        if meta.status is not Status.COMPLETED:
            tokens, size = tokens + _STATUS[0], size + _STATUS[1]
        return self.estimate(meta.size.tokens + tokens + self._reference, meta.size.json_bytes + size)

    def rough_share(self, index: int) -> float:
        """About the share that the whole item takes. It is quicker than `price`."""
        meta = self.metas[index]
        tokens, size = _NATIVE_PAIR if self._native_tools and meta.has_call else _HEADER
        own = meta.size
        return max((own.tokens + tokens + self._reference) * self._per_token, (own.json_bytes + size) * self._per_byte)

    def share_of_tokens(self, tokens: float) -> float:
        """About the share that ordinary text of this many o200k tokens takes."""
        return tokens * max(self._per_token, _BYTES_PER_TOKEN * self._per_byte)

    def is_within(self, index: int, share: float) -> bool:
        """Whether the whole item costs no more than `share`."""
        return self.metas[index].chars <= self.room.bytes * share and self.rough_share(index) <= share

    def take(self, index: int, why: SelectionReason) -> bool:
        """Add the whole item if it fits, in place of any shorter form. True if it is now sent whole."""
        held, meta = self.picks.get(index), self.metas[index]
        if held and held.form is Form.WHOLE:
            return True
        if not held and meta.chars > self._most_chars(self._gaps_opened(index)[0]):
            return False
        if not self._add(index, Pick(meta, Form.WHOLE, held.why if held else why, self.price(index))):
            return False
        if self._joins_gaps and meta.features.content:
            self._contents.add(meta.features.content)
        return True

    def take_each(self, indices: Iterable[int], why: SelectionReason, share: float) -> None:
        """Take items in turn, passing over repeats and those that would bring what is spent here past `share`."""
        floor, misses = self.free - share, 0
        for index in filterfalse(self.has_whole, indices):
            misses += not (
                self.is_within(index, self.free - floor) and not self.repeats(index) and self.take(index, why)
            )
            if misses == _MOST_MISSES:
                return

    def take_all(self, why: SelectionReason) -> bool:
        """Take every item, newest first, if they all fit."""
        metas, left = self.metas, self.room
        if any(total > left.bytes for total in accumulate(meta.chars for meta in metas)):
            return False
        picks = {}
        users_side = False
        for index in reversed(range(len(metas))):
            picks[index] = Pick(metas[index], Form.WHOLE, why, self.price(index))
            left = left.minus(picks[index].cost)
            if users_side and metas[index].kind not in _USERS_SIDE:
                left = left.minus(self._turn)
            users_side = metas[index].kind in _USERS_SIDE
            if min(left) < 0:
                return False
        self.picks |= picks | {index: picks[index]._replace(why=pick.why) for index, pick in self.picks.items()}
        self.left = left
        return True

    def take_opening(self, index: int, why: SelectionReason, head: int, tail: int = 0, options: str = "") -> bool:
        """Show about `head` tokens of the item's start and `tail` of its end, unless as much is shown already."""
        meta, held = self.metas[index], self.picks.get(index)
        if held and held.form is not Form.OPENING:
            return True
        chars = meta.chars / max(meta.size.tokens, 1)
        head, tail = max(int(head * chars), held.head if held else 0), max(int(tail * chars), held.tail if held else 0)
        part = (head + tail) / max(meta.chars, 1)
        cost = self._part_price(part * meta.size.tokens, part * meta.size.json_bytes)
        return self._add(
            index, Pick(meta, Form.OPENING, why, cost, head, tail, options or (held.options if held else ""))
        )

    def take_answer(self, index: int, why: SelectionReason) -> bool:
        """Show the user's words in a tool call: the whole call, if that costs little more."""
        meta = self.metas[index]
        size = meta.features.answer_bytes
        if meta.size.text_bytes <= 2 * size and self.take(index, why):
            return True
        return self.shows(index) or self._add(
            index, Pick(meta, Form.ANSWER, why, self._part_price(size / _BYTES_PER_TOKEN, size))
        )

    def preview(self, index: int, why: SelectionReason, cost: Cost) -> bool:
        """Set `cost` aside for the head and tail of an item that is too large."""
        return not self.shows(index) and self._add(index, Pick(self.metas[index], Form.PREVIEW, why, cost))

    def widen_previews(self) -> None:
        """Share out among the previews the room that nothing else could use, less a margin for the estimates."""
        previews = {index: pick for index, pick in self.picks.items() if pick.form is Form.PREVIEW}
        spare = self.left.minus(self.room.share(_MARGIN_SHARE))
        for index, held in previews.items() if min(spare) > 0 else ():
            self._add(index, held._replace(cost=held.cost.plus(spare.share(1 / len(previews)))))

    @property
    def record_share(self) -> float:
        return self.share(self._record_cost)

    def take_record(self, record: WorkRecord, cost: Cost) -> bool:
        """Send `record`, in place of any that was taken before, if it fits."""
        left = self.left.plus(self._record_cost).minus(cost)
        if min(left) < 0:
            return False
        self._record, self._record_cost, self.left = record, cost, left
        return True

    def _part_price(self, tokens: float, size: float) -> Cost:
        frame_tokens, frame_bytes = _HEADER[0] + _PART_LABEL[0] + self._reference, _HEADER[1] + _PART_LABEL[1]
        return self.estimate(int(tokens) + frame_tokens, int(size) + frame_bytes)

    def _most_chars(self, gaps: int) -> int:
        """While most of the room is free, only the byte cap says."""
        tokens = self.left.tokens - gaps * self._gap.tokens - _HEADER[0]
        size = self.left.bytes - gaps * self._gap.bytes
        return size if 2 * tokens > self.room.tokens else min(size, tokens * _MOST_CHARS_PER_TOKEN)

    def _gaps_opened(self, index: int) -> tuple[int, int | None]:
        """How many more gap lines there are once the item is shown, and the turn that gets its joined line by that."""
        at = bisect_left(self._order, index)
        before, after = self._order[at - 1], self._order[at]
        if not self._joins_gaps:
            return (before + 1 < index) + (index + 1 < after) - 1, None
        asked = self.asked
        first, last = bisect_right(asked, before), bisect_left(asked, after)
        own, following = bisect_left(asked, index, first, last), bisect_right(asked, index, first, last)
        # A gap that holds a user's message has a line of its own. The others share one in each turn.
        lines = (first < own) + (following < last) - (first < last)
        turn = own if first == own and before + 1 < index else following if following == last else None
        return (lines, None) if turn is None or turn in self._turns_with_gaps else (lines + 1, turn)

    def _add(self, index: int, pick: Pick) -> bool:
        held = self.picks.get(index)
        left = (self.left.plus(held.cost) if held else self.left).minus(pick.cost)
        if not held:
            gaps, turn = self._gaps_opened(index)
            at, side = bisect_left(self._order, index), pick.meta.kind in _USERS_SIDE
            # Between two picks of the other side, it opens a message and they open another after it.
            turns = self._users_side[at - 1] == self._users_side[at] != side
            left = Cost(
                left.tokens - gaps * self._gap.tokens - turns * self._turn.tokens,
                left.bytes - gaps * self._gap.bytes - turns * self._turn.bytes,
            )
        if min(left) < 0:
            return False
        self.left, self.picks[index] = left, pick
        if not held:
            self._order.insert(at, index)
            self._users_side.insert(at, side)
            if turn is not None:
                self._turns_with_gaps.add(turn)
        return True
