"""Which attachments a handoff sends: the new turn's, those of the request being worked on, and then others by worth.

One of the request's that would leave under 1,024 tokens for the rest is only named. Text gives up no room to the others
under the `recent` policy or worst-case accounting.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from handoff_service.core.budget.counter import Cost
from handoff_service.core.budget.formula import MIN_TOKEN_CAP, Budget
from handoff_service.core.budget.media_limits import MediaLoad
from handoff_service.core.handoff.plan import AttachmentPlan, HandoffInput, Slot
from handoff_service.core.request.attachments import Refusal, named_only, refusal
from handoff_service.core.request.note import CARRY_ON
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import Form, Pick, Selection, SelectionReason
from handoff_service.core.text import json_bytes
from handoff_service.core.thread.items import Attachment, Kind
from handoff_service.core.thread.meta import ItemMeta

_EARLIER_SHARE = 1 / 3
"""Of the room for history: how much text may give way to earlier attachments."""

_NEWEST_SHARE = 0.6
"""The same for the newest alone, which so fits the default cap even at the flat price."""

_REQUEST_SHARE = 1 / 4
_MOST_REQUEST_MESSAGES = 3
_FRAME = (50, 250)
"""The tokens and bytes of the lines and blocks around one attachment or message."""


class AttachmentPicker:
    """Picks one handoff's attachments. Making it settles the `budget`, and `select` then shares out the room in that.

    Those of the new turn and of the current request are charged to the window, so no token cap can keep them out.
    """

    def __init__(self, inputs: HandoffInput) -> None:
        self._inputs, self._media, current = inputs, inputs.target.media, inputs.current
        self.budget: Budget = inputs.budget_with(())
        self._limits = self._media.beside(self.budget.byte_cap + json_bytes(current.user_text + current.system))
        self._load = MediaLoad()
        self._refused: list[tuple[Attachment, Refusal]] = []
        self._request: list[Slot] = []
        self._earlier: list[Slot] = []

        turn = [(it, not it.has_content or self._admits(it)) for it in reversed(current.attachments)][::-1]
        self._turn = tuple(it if sent else named_only(it) for it, sent in turn)
        self._charged = tuple(it for it, sent in turn if sent or inputs.counter.worst_case)
        charged = list(self._charged)
        self.budget = inputs.budget_with(charged) if charged else self.budget
        least = min(self.budget.tokens, MIN_TOKEN_CAP)
        self._asked = dict(self._sendable(islice(_current_request(inputs), _MOST_REQUEST_MESSAGES)))
        for slot, it in self._asked.items():
            budget = inputs.budget_with([*charged, it])
            if budget.tokens < least:
                self._refused.append((it, Refusal.NO_ROOM))
            elif self._admits(it):
                self.budget = budget
                self._request.append(slot)
                charged.append(it)

    @property
    def plan(self) -> AttachmentPlan:
        return AttachmentPlan(self._turn, self._charged, self._request, self._earlier, self._refused)

    def select(self, room: Cost, select_items: Callable[[Cost], Selection]) -> Selection:
        """The items for `room`. Where they would fill it, they are selected again for what attachments leave."""
        inputs, selection = self._inputs, self._with_request(select_items(room), room)
        # The `recent` policy and worst-case accounting have fixed rules for the text that they send.
        taken = Cost(0, 0) if inputs.policy is Policy.RECENT or inputs.counter.worst_case else room
        left = _left_by(selection, room)
        most, first = (Cost(*map(max, left, taken.share(share))) for share in (_EARLIER_SHARE, _NEWEST_SHARE))
        spent, self._earlier, refused = self._by_worth(selection, most, first)
        if self._earlier and not spent.within(left):
            selection = self._with_request(select_items(room.minus(spent)), room)
            most = Cost(*map(max, _left_by(selection, room), spent))
            _, self._earlier, refused = self._by_worth(selection, most, most)
        self._refused += refused
        return selection

    def _by_worth(
        self, selection: Selection, room: Cost, first: Cost
    ) -> tuple[Cost, list[Slot], list[tuple[Attachment, Refusal]]]:
        """The cost of the earlier attachments that fit, those, and the ones that only a limit keeps out.

        They share `room`, but the best of them may have `first`.
        """
        counter, load, spent = self._inputs.counter, self._load, Cost(0, 0)
        taken: list[Slot] = []
        refused: list[tuple[Attachment, Refusal]] = []
        others = (pair for pair in self._sendable(_ranked(selection.picks)) if pair[0] not in self._asked)
        for rank, (slot, it) in enumerate(others):
            cost = spent.plus(Cost(counter.attachments([it]), 0)).plus(counter.estimate(*_FRAME))
            if not cost.within(room if rank else first):
                continue
            if why := refusal(it, self._limits, load):
                refused.append((it, why))
            else:
                load, spent = load.plus(self._limits.load(it)), cost
                taken.append(slot)
        return spent, taken, refused

    def _admits(self, attachment: Attachment) -> bool:
        if not self._media.reads(attachment):
            return False
        if why := refusal(attachment, self._limits, self._load):
            self._refused.append((attachment, why))
        else:
            self._load = self._load.plus(self._limits.load(attachment))
        return why is None

    def _sendable(self, metas: Iterable[ItemMeta]) -> Iterator[tuple[Slot, Attachment]]:
        """Each item's last attachment comes first, as its newest."""
        for meta in metas if self._media.replay else ():
            for index, it in reversed(list(enumerate(meta.attachments))):
                if it.has_content and self._media.reads(it):
                    yield Slot(meta.position, index), it

    def _with_request(self, selection: Selection, room: Cost) -> Selection:
        """`selection`, and before it any message that it lacks whose attachments must go."""
        missing = {slot.position for slot in self._request} - {pick.meta.position for pick in selection.picks}
        added, most = [], room.share(_REQUEST_SHARE)
        for meta in (meta for meta in self._inputs.metas if meta.position in missing) if missing else ():
            cost = self._inputs.counter.estimate(meta.size.tokens + _FRAME[0], meta.size.json_bytes + _FRAME[1])
            form, cost = (Form.WHOLE, cost) if cost.within(most) else (Form.PREVIEW, most)
            added.append(Pick(meta, form, SelectionReason.USER_MESSAGE, cost))
        return replace(selection, picks=[*added, *selection.picks]) if added else selection


def _current_request(inputs: HandoffInput) -> Iterator[ItemMeta]:
    """Newest first, the user's messages in the history that belong to the request being worked on.

    A message that comes before the last one was answered, such as "go on" after a rate limit, continues that request.
    """
    precedes_message = inputs.has_new_turn and inputs.current.user_text != CARRY_ON
    for meta in reversed(inputs.metas):
        if meta.kind is Kind.ASSISTANT_MESSAGE and precedes_message:
            return
        if meta.kind is Kind.USER_MESSAGE:
            yield meta
        if meta.kind is not Kind.SYSTEM_MESSAGE:
            precedes_message = meta.kind is Kind.USER_MESSAGE


def _ranked(picks: Sequence[Pick]) -> Iterable[ItemMeta]:
    """The items sent whole that have attachments: the newest, then the user's, then the rest, each newest first."""
    metas = [pick.meta for pick in picks if pick.form is Form.WHOLE and pick.meta.attachments]
    metas.sort(key=lambda meta: -meta.position)
    return [*metas[:1], *sorted(metas[1:], key=lambda meta: meta.kind is not Kind.USER_MESSAGE)]


def _left_by(selection: Selection, room: Cost) -> Cost:
    """A selection has a record of the work only where the items did not fit, so none is left then."""
    for pick in selection.picks:
        room = room.minus(pick.cost)
    return Cost(0, 0) if selection.record.lines else room
