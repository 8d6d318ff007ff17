"""Proving that what looks like a handoff in a log is one of ours: the items that it shows equal the stored ones."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from handoff_service.core.thread import erasure
from handoff_service.core.thread.items import Item, Kind, Status
from handoff_service.core.thread.projection import OUTPUT_LABEL, item_text

_WRAPPING_CHARS = 300
"""What a format may add to a tool's result, such as a word for an error or an attachment's name."""

_TELLING_CHARS = 10
"""The shortest start that a preview has. Any item holds a piece of fewer characters, or might."""

_EXCERPT_CHARS = 60
_ATTACHMENTS = re.compile(r"^\[(?:[Aa]ttachment|Attached:)", re.MULTILINE)


class ShownItem(NamedTuple):
    """An item as a handoff shows it. A whole one has a single piece of text, and a shortened one may have several."""

    position: int
    kind: Kind
    status: Status
    whole: bool
    pieces: tuple[str, ...]


@dataclass(slots=True)
class HandoffClaim:
    """Text in a log that claims to be a handoff of `thread_id`, with all that can be checked about it.

    `opens_log` says that nothing was said before it but the system messages in `prompts`, and `preface` is any text
    above its note. It speaks for positions `first` to `last`. It shows `items` under labels, `results` as native tool
    pairs, and the project's `notes`, and ends on the new `turn`.

    A launch prompt shows nothing itself, and names a `file`. Its `excerpts` are the first lines, by position, of the
    messages that the agent then read there. `next_ids` are those that an import gives the first two items after it.
    """

    thread_id: str
    opens_log: bool
    preface: str = ""
    first: int = 0
    last: int = 0
    items: list[ShownItem] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    notes: str = ""
    file: str = ""
    excerpts: dict[int, str] = field(default_factory=dict)
    prompts: Sequence[str] = ()
    turn: str = ""
    next_ids: list[str] = field(default_factory=list)


class Repeats(NamedTuple):
    """What a proven handoff repeats beside its history: its thread's system `prompt`, or a stored request as `turn`."""

    thread_id: str = ""
    prompt: bool = False
    turn: bool = False


def shows_stored_items(
    claim: HandoffClaim, stored: Mapping[int, Item | None], calls: Iterable[Item], is_named: bool
) -> bool:
    """Whether the claim shows something, and nothing that differs from the thread.

    An item proves nothing either way if it was shown before it had finished, or shortened to next to nothing. `stored`
    has None for one whose content was removed. That one counts only if the thread `is_named` by the caller: it cannot
    lead a log to a thread, but as ordinary text it would bring the removed words back. `calls` are the thread's tool
    calls within the claim's range.
    """
    removed = is_named and None in stored.values()
    if claim.file:
        read = ((stored.get(position), line) for position, line in claim.excerpts.items())
        return removed or any(item and _first_words(item) and _holds(line, _first_words(item)) for item, line in read)
    proofs = 0
    for shown in claim.items:
        if shown.position not in stored:
            return False
        if (item := stored[shown.position]) and shown.status is not Status.IN_PROGRESS:
            if not _is_shown_as(item, shown):
                return False
            proofs += shown.whole or any(len(piece) >= _TELLING_CHARS for piece in _own_words(shown))
    outputs = [_plain(call.output) for call in calls]
    unknown = sum(
        not any(len(result) - len(output) < _WRAPPING_CHARS and _holds(result, output) for output in outputs)
        for result in map(_plain, claim.results)
    )
    if unknown > outputs.count(erasure.MARKER):  # an erased call's result was sent as it was then
        return False
    return removed or proofs > 0 or (bool(claim.results) and any(outputs))


def is_same_request(turn: str, stored: Item) -> bool:
    """Whether a handoff's new turn is the `stored` item, whose attachments it may name or quote at its end."""
    said = _ATTACHMENTS.split(turn, 1)[0] if stored.attachments else turn
    return stored.kind is Kind.USER_MESSAGE and is_same_text(said, stored.text)


def is_made_of(prompt: str, stored: Iterable[Item]) -> bool:
    """Whether a system prompt is some of the `stored` system messages, in their order, and nothing else."""
    rests = {_plain(prompt)}
    for text in (_plain(item.text) for item in stored):
        rests |= {rest.removeprefix(text).lstrip() for rest in rests}
    return "" in rests


def is_same_text(shown: str, stored: str) -> bool:
    """Apart from white space, which editors and agents change."""
    return _plain(shown) == _plain(stored)


def _is_shown_as(item: Item, shown: ShownItem) -> bool:
    if item.kind is not shown.kind:
        return False
    text = item_text(item)
    if not shown.whole:
        return all(_holds(_plain(text), piece) for piece in _own_words(shown))
    forms = [text, f"{item.text}\n{OUTPUT_LABEL}\n{item.output}"]  # a plan's echo may be there in full
    body = "".join(shown.pieces)
    if any(it.is_text for it in item.attachments):  # their content follows the item's own text
        body = body.partition("\n\n[Attached: ")[0]
    return any(is_same_text(given, form) for given in (body, _without_attachments(body)) for form in forms)


def _own_words(shortened: ShownItem) -> list[str]:
    return [_plain(_without_attachments(piece).strip("… \n")) for piece in shortened.pieces]


def _without_attachments(text: str) -> str:
    lines = text.rstrip().split("\n")
    while lines and lines[-1][:11] in ("", "[attachment"):
        lines.pop()
    return "\n".join(lines)


def _first_words(item: Item) -> str:
    return item.text.strip().partition("\n")[0][:_EXCERPT_CHARS].strip()


def _holds(text: str, piece: str) -> bool:
    return piece in text


def _plain(text: str) -> str:
    return " ".join(text.split())
