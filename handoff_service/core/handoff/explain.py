"""What a handoff did with each item, and why. A prepare only marks the items; the reasons are worked out on demand."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.handoff.account import WHYS, Account, Mark, packed_marks, packed_terms
from handoff_service.core.handoff.delivery import Delivery
from handoff_service.core.handoff.native import NativeHistory
from handoff_service.core.handoff.plan import HandoffInput, HandoffPlan
from handoff_service.core.handoff.render import RenderedHandoff
from handoff_service.core.selection import Policy
from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.omissions import OmissionReason, omission_reasons
from handoff_service.core.selection.picks import Form, Pick, Selection, SelectionReason
from handoff_service.core.thread.items import PRIVATE_KINDS, Kind
from handoff_service.core.thread.meta import Range, StoredItemMeta

MOST_LISTED = 500_000
"""Only so many of the newest positions are listed, which keeps a response within gRPC's usual limit."""


class Treatment(StrEnum):
    """How much of an item a handoff sent."""

    WHOLE = "whole"
    PREVIEWED = "previewed"
    POINTED = "pointed"
    LEFT_OUT = "left_out"


class Fate(NamedTuple):
    """What became of an item: `why` it was chosen, if it was, and the `reason` that it was not sent whole."""

    treatment: Treatment
    why: SelectionReason | None = None
    reason: OmissionReason | None = None


@dataclass(frozen=True, slots=True)
class ItemGroup:
    """The items that shared one fate. The proto documents each field."""

    treatment: Treatment
    why: SelectionReason | None
    reason: OmissionReason | None
    item_count: int
    positions: tuple[int, ...]
    tokens: tuple[int, ...]


class Explanation(NamedTuple):
    """A thread's items as one handoff treated them. Those `not_considered` were never up for selection."""

    selected: tuple[ItemGroup, ...]
    omitted: tuple[ItemGroup, ...]
    not_considered: tuple[ItemGroup, ...]


def account_of(
    inputs: HandoffInput, plan: HandoffPlan, done: RenderedHandoff, last_position: int, time: datetime
) -> Account:
    """A complete handoff marks its omissions by the range, so its record's size does not grow with the thread."""
    marks = bytearray(last_position + 1)
    _mark_ranges(marks, inputs.coverage.never_given, Mark.NEVER_GIVEN)
    if inputs.coverage.delta:  # a range may span items that the target holds
        for meta in inputs.metas:
            marks[meta.position] = Mark.LEFT_OUT
    else:
        _mark_ranges(marks, done.omitted, Mark.LEFT_OUT)
    for position in done.recorded:
        marks[position] = Mark.POINTED
    for pick in done.picks:
        marks[pick.meta.position] = (Mark.WHOLE if pick.form is Form.WHOLE else Mark.PREVIEWED) + WHYS.index(pick.why)
    return Account(
        create_time=time.replace(microsecond=0),
        model=inputs.target.profile.model,
        format=inputs.target.format,
        terms=packed_terms(done.budget),
        marks=packed_marks(marks),
        policy=inputs.policy,
        native_tools=inputs.target.native_tools,
        summarised=tuple((block.first, block.last) for block in plan.blocks if block in inputs.summaries),
    )


def inferred_marks(delivery: Delivery, seen: NativeHistory, removed: Iterable[int], last_position: int) -> bytes:
    """The marks for a record that has no account, from what its target had `seen` before it."""
    marks = bytearray(last_position + 1)
    _mark_ranges(marks, seen.never_given, Mark.NEVER_GIVEN)
    for position in (*removed, *(meta.position for meta in seen.unseen)):
        marks[position] = Mark.LEFT_OUT
    for position in delivery.selected:
        if 0 < position <= last_position:
            marks[position] = Mark.WHOLE + len(WHYS)  # which stands for no known reason
    return bytes(marks)


def explain(
    delivery: Delivery,
    marks: bytes,
    metas: Sequence[StoredItemMeta],
    removed: Mapping[int, tuple[Kind, int, bool]],
    counter: TokenCounter | None,
) -> Explanation:
    """`metas` are the thread's items today, as far as the handoff's last position, and `removed` the others.

    Each of those has its kind, its revision, and whether it was rolled back rather than pruned. Without an account
    there is no `counter`, and an omission has no reason.
    """
    apart = set(delivery.also_sent)
    history = [meta for meta in metas if meta.position not in apart]
    offered = [meta for meta in history if meta.kind not in PRIVATE_KINDS and marks[meta.position] >= Mark.LEFT_OUT]
    reasons, tokens = _reasons_and_costs(delivery, marks, history, offered, counter)
    reasons |= {meta.position: OmissionReason.CHANGED for meta in offered if meta.revision > delivery.version}
    kinds = {meta.position: meta.kind for meta in history}
    outside: dict[int, OmissionReason] = {}
    for position, (kind, revision, undone) in removed.items():
        if position not in apart and (revision > delivery.version or not undone):
            kinds[position], reasons[position] = kind, OmissionReason.CHANGED
            if revision <= delivery.version:
                outside[position] = OmissionReason.PRUNED

    sections: tuple[dict[Fate, list[int]], ...] = (defaultdict(list), defaultdict(list), defaultdict(list))
    selected, omitted, not_considered = sections
    for position in sorted(kinds):
        mark = marks[position]
        if mark >= Mark.WHOLE:
            selected[Fate(Treatment.WHOLE, _why(mark - Mark.WHOLE))].append(position)
        elif kinds[position] in PRIVATE_KINDS:
            not_considered[Fate(Treatment.LEFT_OUT, None, OmissionReason.PRIVATE)].append(position)
        elif position in outside or mark < Mark.LEFT_OUT:
            known = OmissionReason.NEVER_GIVEN if mark == Mark.NEVER_GIVEN else OmissionReason.HELD
            not_considered[Fate(Treatment.LEFT_OUT, None, outside.get(position, known))].append(position)
        elif mark >= Mark.PREVIEWED:
            omitted[Fate(Treatment.PREVIEWED, _why(mark - Mark.PREVIEWED), reasons.get(position))].append(position)
        else:
            treatment = Treatment.POINTED if mark == Mark.POINTED else Treatment.LEFT_OUT
            omitted[Fate(treatment, None, reasons.get(position))].append(position)
    unlisted = len(marks) - 1 - MOST_LISTED
    return Explanation(*(tuple(_group(*it, tokens, unlisted) for it in section.items()) for section in sections))


def _reasons_and_costs(
    delivery: Delivery,
    marks: bytes,
    history: Sequence[StoredItemMeta],
    offered: Sequence[StoredItemMeta],
    counter: TokenCounter | None,
) -> tuple[dict[int, OmissionReason], dict[int, int]]:
    account = delivery.account
    if account is None or counter is None:
        return {}, {meta.position: meta.size.tokens for meta in history}
    room = account.budget.room
    whole = (meta for meta in offered if marks[meta.position] >= Mark.WHOLE)
    selection = Selection([Pick(meta, Form.WHOLE, SelectionReason.RECENT, Cost(0, 0)) for meta in whole])
    by_content = account.policy is Policy.RELEVANT
    reasons = omission_reasons(offered, selection, room, counter, account.summarised, by_content=by_content)
    price = SelectionBuilder(history, room, counter, account.native_tools, account.policy.joins_gaps).price
    return reasons, {it.position: price(n).tokens for n, it in enumerate(history) if it.kind not in PRIVATE_KINDS}


def _mark_ranges(marks: bytearray, ranges: Iterable[Range], mark: Mark) -> None:
    for first, last, _ in ranges:
        marks[first : last + 1] = bytes([mark]) * (last + 1 - first)


def _why(index: int) -> SelectionReason | None:
    return WHYS[index] if index < len(WHYS) else None


def _group(fate: Fate, positions: Sequence[int], tokens: Mapping[int, int], unlisted: int) -> ItemGroup:
    listed = tuple(position for position in positions if position > unlisted)
    return ItemGroup(*fate, len(positions), listed, tuple(tokens.get(position, 0) for position in listed))
