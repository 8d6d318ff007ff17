"""What a handoff is planned from, and what the plan says."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.formula import Budget, Caps, FixedParts, NativeSize
from handoff_service.core.knowledge.block import ProjectNotes
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.request.note import Coverage
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import Selection
from handoff_service.core.thread.items import Item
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


@dataclass(frozen=True, slots=True)
class HandoffPlan:
    """The budget, and the selection and extra blocks that fill it, the blocks most important first.

    `notes` is the block of project notes, if that is among the `blocks`.
    """

    budget: Budget
    selection: Selection
    blocks: Sequence[ExtraBlock] = ()
    notes: ExtraBlock | None = None

    @property
    def positions(self) -> list[int]:
        """The items whose text the renderer needs."""
        return self.selection.positions
