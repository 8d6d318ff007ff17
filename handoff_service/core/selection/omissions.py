"""Why items were left out. It is worked out afterwards, for reports, so that selection does not pay for it."""

from collections.abc import Sequence
from enum import StrEnum

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.selection.picks import Selection
from handoff_service.core.selection.redundancy import echoes, superseded
from handoff_service.core.thread.items import Kind
from handoff_service.core.thread.meta import ItemMeta


class OmissionReason(StrEnum):
    """Why an item was not sent whole."""

    DUPLICATE = "duplicate"
    """An item that was sent says the same."""
    SUPERSEDED = "superseded"
    """Later work replaced it."""
    TOO_LARGE = "too_large"
    """It would not fit in the room even alone."""
    SUMMARISED = "summarised"
    """A summary that was sent covers it."""
    NO_ROOM = "no_room"
    CHANGED = "changed"
    """It has been finished, erased, pruned or rolled back since, so the reason cannot be told."""
    HELD = "held"
    """The target's native thread has it. This and the reasons below keep an item from selection altogether."""
    NEVER_GIVEN = "never_given"
    """An earlier handoff to that native thread omitted it."""
    PRIVATE = "private"
    """Reasoning and provider state go to no model but their own."""
    PRUNED = "pruned"


def omission_reasons(
    metas: Sequence[ItemMeta],
    selection: Selection,
    room: Cost,
    counter: TokenCounter,
    summarised: Sequence[tuple[int, int]] = (),
    *,
    by_content: bool = True,
) -> dict[int, OmissionReason]:
    """The first reason that holds for each item that is not sent whole, by position. The arguments are `select`'s.

    `by_content` is false for a policy that pays no heed to whether an item is repeated or replaced.
    """
    whole = selection.whole
    sent = [index for index, meta in enumerate(metas) if meta.position in whole]
    contents = {metas[index].features.content for index in sent} - {0}
    everything = range(len(metas))
    echoed = {echo for index in sent if metas[index].kind is Kind.PLAN for echo in echoes(metas, index, everything)}
    stale = superseded(metas, reversed(everything))
    ranges = [*summarised, *((0, metas[index].position) for index in sent if metas[index].kind is Kind.SUMMARY)]

    def reason(index: int, meta: ItemMeta) -> OmissionReason:
        if by_content and (index in echoed or meta.features.content in contents):
            return OmissionReason.DUPLICATE
        if by_content and index in stale:
            return OmissionReason.SUPERSEDED
        if meta.chars > room.bytes or not counter.estimate(meta.size.tokens, meta.size.json_bytes).within(room):
            return OmissionReason.TOO_LARGE
        is_covered = any(first <= meta.position <= last for first, last in ranges)
        return OmissionReason.SUMMARISED if is_covered else OmissionReason.NO_ROOM

    return {meta.position: reason(index, meta) for index, meta in enumerate(metas) if meta.position not in whole}
