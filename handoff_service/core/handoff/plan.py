"""What a handoff is planned from, and what the plan says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.formula import Budget, Caps, FixedParts, NativeSize, compute_budget
from handoff_service.core.knowledge.block import ProjectNotes
from handoff_service.core.request.attachments import Refusal, keeping
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.request.note import Coverage
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import Selection
from handoff_service.core.thread.items import Attachment, Item
from handoff_service.core.thread.meta import ItemMeta


@dataclass(frozen=True, slots=True)
class HandoffInput:
    """Everything that decides a handoff, loaded from a store or from a caller's list.

    `metas` describe the items that the target has not seen, in order, without the `system` prompt and the new `turn`.
    `private_items` counts the reasoning that stays behind. The last three fields are about a target that keeps a native
    thread: its size, a hash of the notes that it holds, and the marker that it was last told about.
    """

    target: ResolvedTarget
    metas: Sequence[ItemMeta]
    system: str
    turn: Item | None
    caps: Caps
    coverage: Coverage
    policy: Policy = Policy.RELEVANT
    notes: ProjectNotes | None = None
    summaries: Sequence[ExtraBlock] = ()
    private_items: int = 0
    native: NativeSize = field(default_factory=NativeSize)
    held_notes: str = ""
    told_marker: str = ""

    @property
    def counter(self) -> TokenCounter:
        return self.target.counter

    @property
    def current(self) -> FixedParts:
        text, attachments = (self.turn.text, self.turn.attachments) if self.turn else ("", ())
        return FixedParts(text if text.strip() else "", attachments, self.system, self.target.tools)

    @property
    def has_new_turn(self) -> bool:
        return bool(self.turn and (self.turn.text.strip() or self.turn.attachments))

    def budget_with(self, attachments: Sequence[Attachment]) -> Budget:
        """The budget if these are the attachments that are charged to the window."""
        current = replace(self.current, attachments=tuple(attachments))
        return compute_budget(self.counter, self.caps, self.native, current)


class Slot(NamedTuple):
    """An attachment's place: its item's position, and its number among that item's, from 0."""

    position: int
    number: int


@dataclass(frozen=True, slots=True)
class AttachmentPlan:
    """The attachments that a handoff sends, and those that a limit keeps out.

    `turn` are the new turn's, with content only where they are sent. The `charged` ones among them and those of the
    `request` being worked on count against the window, and the `earlier` ones against the budget for history.
    """

    turn: tuple[Attachment, ...]
    charged: tuple[Attachment, ...]
    request: Sequence[Slot]
    earlier: Sequence[Slot]
    refused: Sequence[tuple[Attachment, Refusal]]

    def applied(self, items: Mapping[int, Item]) -> dict[int, Item]:
        """The items with content only in the attachments that are sent."""
        sent: dict[int, list[int]] = {}
        for position, number in (*self.request, *self.earlier):
            sent.setdefault(position, []).append(number)
        return {at: keeping(item, sent.get(at, ())) if item.attachments else item for at, item in items.items()}


@dataclass(frozen=True, slots=True)
class HandoffPlan:
    """The budget, and the selection and extra blocks that fill it, the blocks most important first.

    `notes` is the block of project notes, if that is among the `blocks`.
    """

    budget: Budget
    selection: Selection
    attachments: AttachmentPlan
    blocks: Sequence[ExtraBlock] = ()
    notes: ExtraBlock | None = None

    @property
    def positions(self) -> list[int]:
        """The items whose text the renderer needs."""
        return self.selection.positions
