"""What a handoff did with each group of items, in words for a person."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from handoff_service.cli.output import words
from handoff_service.v1.handoff_pb2 import HandoffRecord, ItemGroup

TREATMENTS = {"whole": "Sent", "previewed": "Previewed", "pointed": "Pointed to", "left-out": "Left out"}
APART = "apart"
"""Stands for a treatment where the items were not up for selection."""

_WHYS = {
    "last user message": "The user's latest request always goes first.",
    "last assistant message": "The latest reply always goes.",
    "first user message": "The opening request always goes.",
    "open batch": "The target has yet to act on these tool results.",
    "recent": "There was room, and newer items are preferred.",
    "user message": "What the user said is preferred to what was done about it.",
    "live plan": "It is the plan in force.",
    "summary": "It retells earlier work.",
    "unresolved error": "It failed, and was not tried again.",
    "file touched": "It is about a file that is being worked on.",
    "matches request": "It shares rare words with the new message.",
    "working set": "The next step is likely to need it.",
    "closing reply": "It is how a turn ended.",
    "finding": "It tells what the work found out.",
    "instructions": "It holds instructions that still apply.",
}
_REASONS = {
    "duplicate": "An item that was sent says the same.",
    "superseded": "Later work replaced it: the call was made again, the file was rewritten, or the change failed.",
    "too large": "It would not fit in the budget even alone.",
    "summarised": "A summary that was sent retells it.",
    "no room": "The budget went to items that ranked higher.",
    "changed": "It has been finished, erased, pruned or rolled back since, so the reason cannot be told.",
    "held": "The target's native thread had it already.",
    "never given": "An earlier handoff to this native thread omitted it.",
    "private": "Reasoning and provider state go to no model but their own.",
    "pruned": "It had been pruned, and only a summary tells of it.",
}
_PARTS = {"previewed": "A labelled part was sent.", "pointed": "A line in the record of the work names it."}


class FateGroup(NamedTuple):
    """Items that a handoff treated alike, with a short `label` for the reason and an `explanation` of it."""

    treatment: str
    label: str
    explanation: str
    item_count: int
    positions: Sequence[int]
    tokens: Sequence[int]

    @property
    def name(self) -> str:
        return TREATMENTS.get(self.treatment, "Not considered")


def fates_of(handoff: HandoffRecord) -> list[FateGroup]:
    """Those that were sent come first, and within a treatment the largest group."""
    order = [*TREATMENTS, APART]
    return sorted(_fates(handoff), key=lambda fate: (order.index(fate.treatment), -fate.item_count))


def _fates(handoff: HandoffRecord) -> Iterator[FateGroup]:
    if apart := handoff.also_sent:
        explanation = "The system prompt and the new turn are never cut, and are outside the budget for history."
        yield FateGroup("whole", "prompt or new turn", explanation, len(apart), apart, [0] * len(apart))
    yield from (_fate(it, words(it, "treatment").replace(" ", "-")) for it in (*handoff.selected, *handoff.omitted))
    yield from (_fate(group, APART) for group in handoff.not_considered)


def _fate(group: ItemGroup, treatment: str) -> FateGroup:
    why, reason = words(group, "why"), words(group, "reason")
    sentences = (_REASONS.get(reason), _PARTS.get(treatment), _WHYS.get(why))
    label = f"{reason} ({why})" if reason and why else reason or why or "reason not recorded"
    return FateGroup(
        treatment, label, " ".join(filter(None, sentences)), group.item_count, group.positions, group.tokens
    )
