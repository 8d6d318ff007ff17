"""The picks made so far, and the room that is left."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import accumulate, filterfalse
from typing import NamedTuple

from handoff_service.core.budget.counter import WRAPPER_BYTES, WRAPPER_TOKENS, Cost, TokenCounter
from handoff_service.core.thread.items import Kind, Role, Status, role_of
from handoff_service.core.thread.meta import ItemMeta

# Sizes of the lines in `core.layout`, as (o200k tokens, bytes). They only steer: the finished request is counted.
_HEADER = (5, 24)
_STATUS = (2, 12)
_GAP = (5, 24)
_POINTER = (9, 36)
_NATIVE_PAIR = (45, 260)
_SAMPLE = 1_000
_MOST_MISSES = 50
_MARGIN_SHARE = 0.05

_USERS_SIDE = frozenset(kind for kind in Kind if role_of(kind) is Role.USER)

_MOST_CHARS_PER_TOKEN = 12
"""Text that is denser than this is rare enough to pass over uncounted, which spares tokenising a whole thread."""


class Form(StrEnum):
    WHOLE = "whole"
    PREVIEW = "preview"
    POINTER = "pointer"


class SelectionReason(StrEnum):
    LAST_USER_MESSAGE = "last_user_message"
    LAST_ASSISTANT_MESSAGE = "last_assistant_message"
    FIRST_USER_MESSAGE = "first_user_message"
    OPEN_BATCH = "open_batch"
    RECENT = "recent"
    USER_MESSAGE = "user_message"
    LIVE_PLAN = "live_plan"
    SUMMARY = "summary"
    UNRESOLVED_ERROR = "unresolved_error"
    FILE_TOUCHED = "file_touched"
    MATCHES_REQUEST = "matches_request"
    WORKING_SET = "working_set"


class Pick(NamedTuple):
    """For a preview, `cost` is the room set aside for it."""

    meta: ItemMeta
    form: Form
    why: SelectionReason
    cost: Cost


class SelectionBuilder:
    """Entries are named by their index in `metas`."""

    def __init__(self, metas: Sequence[ItemMeta], room: Cost, counter: TokenCounter, native_tools: bool) -> None:
        self.metas = metas
        self.room = room
        self._estimate = counter.estimate
        self._native_tools = native_tools
        self._reference = (len(str(metas[-1].position)) + 2) // 3 if metas else 1  # Three digits are one token.
        self._gap = counter.estimate(_GAP[0] + 2 * self._reference, _GAP[1])
        self._turn = counter.estimate(2 * WRAPPER_TOKENS, 2 * WRAPPER_BYTES)
        self._per_token = self.share(counter.estimate(_SAMPLE, 0)) / _SAMPLE
        self._per_byte = self.share(counter.estimate(0, _SAMPLE)) / _SAMPLE
        self.left = room.minus(self._gap)
        self._picks: dict[int, Pick] = {}
        self._shown: set[int] = {-1, len(metas)}
        # The picks in thread order and whose side each is on, between the opening note and the closing line.
        self._order = [-1, len(metas)]
        self._users_side = [True, False]

    @property
    def picks(self) -> list[Pick]:
        return list(self._picks.values())

    @property
    def forms(self) -> dict[int, Form]:
        return {index: pick.form for index, pick in self._picks.items()}

    @property
    def most_chars(self) -> int:
        """No longer item can still be taken."""
        return self._most_chars(gaps=-1)

    def shows(self, index: int) -> bool:
        """Whole or as a preview."""
        return index in self._shown

    def share(self, cost: Cost) -> float:
        """How much of the room `cost` is, under the cap that it comes nearer to."""
        return max(cost.tokens / max(self.room.tokens, 1), cost.bytes / max(self.room.bytes, 1))

    @property
    def free(self) -> float:
        return min(self.left.tokens / max(self.room.tokens, 1), self.left.bytes / max(self.room.bytes, 1))

    def price(self, index: int) -> Cost:
        """Of the whole item, with its header."""
        meta = self.metas[index]
        tokens, size = _NATIVE_PAIR if self._native_tools and meta.has_call else _HEADER
        if meta.status is not Status.COMPLETED:
            tokens, size = tokens + _STATUS[0], size + _STATUS[1]
        return self._estimate(meta.size.tokens + tokens + self._reference, meta.size.json_bytes + size)

    def share_alone(self, index: int) -> float:
        """Roughly the share that the item takes, with the gap that it opens when no neighbour is shown."""
        meta = self.metas[index]
        tokens, size = _NATIVE_PAIR if self._native_tools and meta.has_call else _HEADER
        tokens += meta.size.tokens + _GAP[0] + 3 * self._reference
        return max(tokens * self._per_token, (meta.size.json_bytes + size + _GAP[1]) * self._per_byte)

    def pointer_share(self, index: int) -> float:
        """Roughly."""
        features = self.metas[index].features
        tokens = features.subject_tokens + _POINTER[0] + self._reference
        return max(tokens * self._per_token, (len(features.subject) + _POINTER[1]) * self._per_byte)

    def pointer_price(self, index: int) -> Cost:
        features = self.metas[index].features
        tokens = features.subject_tokens + _POINTER[0] + self._reference
        return self._estimate(tokens, len(features.subject.encode()) + _POINTER[1])

    def is_within(self, index: int, share: float) -> bool:
        """Whether the item costs no more than `share` of the room."""
        return self.metas[index].chars <= self.room.bytes * share and self.share(self.price(index)) <= share

    def take(self, index: int, why: SelectionReason) -> bool:
        """Add the whole item if it fits, in place of any pointer or preview. True if it is in the basket."""
        held = self._picks.get(index)
        if held and held.form is Form.WHOLE:
            return True
        if not held and self.metas[index].chars > self._most_chars(self._gaps_opened(index)):
            return False
        return self._add(index, Form.WHOLE, held.why if held else why, self.price(index))

    def take_each(self, indices: Iterable[int], why: SelectionReason, share: float) -> None:
        """Take items in turn, passing over those that would bring what is spent here past `share` of the room."""
        floor, misses = self.free - share, 0
        for index in filterfalse(self.shows, indices):
            misses += not (self.is_within(index, self.free - floor) and self.take(index, why))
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
        self._picks |= picks | {index: picks[index]._replace(why=pick.why) for index, pick in self._picks.items()}
        self.left = left
        return True

    def preview(self, index: int, why: SelectionReason, cost: Cost) -> bool:
        """Set `cost` aside for the head and tail of an item that is too large."""
        return index not in self._picks and self._add(index, Form.PREVIEW, why, cost)

    def widen_previews(self) -> None:
        """Share out among the previews the room that nothing else could use, less a margin for the estimates."""
        previews = [index for index, pick in self._picks.items() if pick.form is Form.PREVIEW]
        spare = self.left.minus(self.room.share(_MARGIN_SHARE))
        for index in previews if min(spare) > 0 else ():
            held = self._picks[index]
            self._add(index, Form.PREVIEW, held.why, held.cost.plus(spare.share(1 / len(previews))))

    def point(self, index: int, why: SelectionReason) -> bool:
        """Add a one-line pointer to the item if it fits."""
        return index not in self._picks and self._add(index, Form.POINTER, why, self.pointer_price(index))

    def _most_chars(self, gaps: int) -> int:
        """While most of the room is free, only the byte cap says."""
        tokens = self.left.tokens - gaps * self._gap.tokens - _HEADER[0]
        size = self.left.bytes - gaps * self._gap.bytes
        return size if 2 * tokens > self.room.tokens else min(size, tokens * _MOST_CHARS_PER_TOKEN)

    def _gaps_opened(self, index: int) -> int:
        """Showing an item splits a gap in two, shortens it, or closes it."""
        return 1 - (index - 1 in self._shown) - (index + 1 in self._shown)

    def _add(self, index: int, form: Form, why: SelectionReason, cost: Cost) -> bool:
        meta, held, shown = self.metas[index], self._picks.get(index), self._shown
        gaps = 0 if form is Form.POINTER or index in shown else self._gaps_opened(index)
        # Between two picks of the other side, it opens a message and they open another after it.
        at, side = bisect_left(self._order, index), form is not Form.POINTER and meta.kind in _USERS_SIDE
        after = at + 1 if held else at
        turns = self._users_side[at - 1] == self._users_side[after] != side and not (
            held and self._users_side[at] == side
        )
        left = self.left.plus(held.cost) if held else self.left
        tokens = left.tokens - cost.tokens - gaps * self._gap.tokens - turns * self._turn.tokens
        size = left.bytes - cost.bytes - gaps * self._gap.bytes - turns * self._turn.bytes
        if tokens < 0 or size < 0:
            return False
        self.left = Cost(tokens, size)
        self._picks[index] = Pick(meta, form, why, cost)
        self._order[at:after], self._users_side[at:after] = [index], [side]
        if form is not Form.POINTER:
            shown.add(index)
        return True
