"""Continuing a thread whose items an earlier release read from the same log in another way.

An item's id is a hash of all that came before it, so one corrected reading changes every later id. Here the items of
the log are matched to the stored ones by their content instead. A matched item keeps its stored id and position.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from operator import eq
from typing import NamedTuple

import anyio

from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, Status
from handoff_service.formats.parsing.embedded import without_files
from handoff_service.store import Tx
from handoff_service.store.packing import PackedItem, unpack
from handoff_service.store.record_types import ImportedSource
from handoff_service.store.tables.items import ItemRow
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.ingest.staging import Spool, Staged

_MESSAGES = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)
_WRAPPERS = ("<", "#", "User ")  # how a prompt starts that was stored with what the agent put around it
_REWORDED_WITHIN = 5
_OPENING_ITEMS = 20


@dataclass
class Matching:
    """How a log's items relate to a thread's.

    `stored_ids` maps an item's id to the other id that it is stored under. `left_out` are not to be stored: `missing`
    of them have no place among the stored ones, and the rest are held already, inside another item. `stale` are the
    positions of what the log does not hold: text that no person typed, copies, and an abandoned branch.
    """

    stored_ids: dict[str, str] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)
    missing: int = 0
    stale: list[int] = field(default_factory=list)
    is_needed: bool = False
    """False if the ids alone lead to the same result."""
    holds_all: bool = False
    """Whether the log holds all that is stored, with the same results."""

    def applied(self, items: list[PackedItem]) -> list[PackedItem]:
        kept = (item for item in items if item.item_id not in self.left_out)
        return [item._replace(item_id=self.stored_ids.get(item.item_id, item.item_id)) for item in kept]

    @property
    def warnings(self) -> list[str]:
        problem = f"an earlier import missed {self.missing:,} of the log's items, which cannot go before later ones"
        return [f"{problem}: to have them, import it into an empty thread"] if self.missing else []


class _Outline(NamedTuple):
    """What matching needs of an item. `words` are kept only where they may have moved to another kind of item."""

    item_id: str
    fingerprint: str
    kind: Kind
    said: int
    outcome: int | None
    files: tuple[str, ...]
    words: str
    call_id: str
    is_script: bool


async def matching_for(
    tx: Tx, row: ThreadRow, staged: Staged, spool: Spool, source: ImportedSource | None, lacks_tip: bool
) -> Matching:
    """An empty one where the ids are enough. `lacks_tip` says that the log lacks the last id imported from it."""
    if source is None:
        return Matching()
    is_session = bool(staged.provider_thread_id)
    may_differ = not source.ids_agree or staged.info.lacks_files
    if source.ids_agree is False or (may_differ and (lacks_tip or not is_session)):
        matching = await match_items(tx, row, staged, spool, source)
        if matching.is_needed and (is_session or matching.holds_all):
            return matching
    return Matching()


async def match_items(tx: Tx, row: ThreadRow, staged: Staged, spool: Spool, source: ImportedSource) -> Matching:
    item_rows: list[ItemRow] = []
    stored: list[_Outline] = []
    is_fixed = False  # whether the stored items must stay in their places
    async for page in tx.items.all_rows(row.key):
        await tx.claims.pause()
        own = [item_row for item_row in page if item_row.item_id.startswith(staged.prefix)]
        items = await tx.items.load(row.key, [item_row.position for item_row in own])
        stored += (_outline(items[item_row.position], item_row.item_id, item_row.fingerprint) for item_row in own)
        item_rows += own
        others = (item_row for item_row in page if item_rows and item_row.position > item_rows[0].position)
        is_fixed |= any(
            it.undone or it.pruned or it.erased or not it.item_id.startswith(staged.prefix) for it in others
        )
    if not staged.provider_thread_id:  # all message lists have one prefix, so later items may be another list's
        end = next((n + 1 for n, item_row in enumerate(item_rows) if item_row.item_id == source.tip_id), len(item_rows))
        del item_rows[end:], stored[end:]
    read: list[_Outline] = []
    async for staged_page in spool.pages():
        await tx.claims.pause()
        new = [it for it in staged_page.items if staged_page.echoes.get(it.item_id) != row.thread.thread_id]
        read += await anyio.to_thread.run_sync(_outlines, new)
    start = _fork_point(stored, read) if staged.info.lacks_files else 0
    matcher = _Matcher(item_rows[start:], stored[start:])
    matching = await anyio.to_thread.run_sync(matcher.match, read, is_fixed, bool(staged.provider_thread_id))
    matching.is_needed |= start > 0
    return matching


def _fork_point(stored: list[_Outline], read: list[_Outline]) -> int:
    """Where a log that lacks its earlier history starts among the stored items. What lies before that stays."""
    opening = [item.said for item in read[:_OPENING_ITEMS]]
    starts = [n for n, item in enumerate(stored) if opening and item.said == opening[0]]
    return max(
        starts,
        key=lambda n: sum(map(eq, opening, (it.said for it in stored[n : n + len(opening)]))),
        default=len(stored),
    )


def _outlines(items: list[PackedItem]) -> list[_Outline]:
    return [_outline(unpack(it.body, 0, "", "", ""), it.item_id, it.fingerprint) for it in items]


def _outline(item: Item, item_id: str, fingerprint: str) -> _Outline:
    call = item.call
    said = (call.name, call.arguments) if call else (item.kind, item.text, item.command)
    is_settled = item.status in (Status.COMPLETED, Status.FAILED)
    outcome = hash((item.status, without_files(item.output)[0], item.exit_code)) if is_settled else None
    files = tuple(it.content_hash or it.url for it in item.attachments if it.has_content)
    if call:
        words = item.output if not call.call_id or "feedback: " in item.output[:200] else ""
    else:
        words = item.text.partition(" ")[2] if item.text.startswith("/skill:") else item.command or item.text
    call_id, is_script = (call.call_id, call.name == "exec") if call else ("", False)
    return _Outline(item_id, fingerprint, item.kind, hash(said), outcome, files, words, call_id, is_script)


class _Matcher:
    """Walks the log and the stored items together, in one pass."""

    def __init__(self, item_rows: list[ItemRow], stored: list[_Outline]) -> None:
        self._item_rows, self._stored = item_rows, stored
        self._by_id = {item.item_id: n for n, item in enumerate(stored)}
        self._by_content: dict[object, list[int]] = defaultdict(list)
        for n, (item_row, item) in enumerate(zip(item_rows, stored, strict=True)):
            self._by_content[item.fingerprint if self._is_empty(n) else item.said, bool(item_row.undone)].append(n)
        self._live = [n for n, item_row in enumerate(item_rows) if not item_row.undone]
        # Every reading has the same calls, so a match may pass over messages only.
        self._calls = [n for n in self._live if stored[n].call_id]
        self._next = 0

    def match(self, read: list[_Outline], is_fixed: bool, is_session: bool) -> Matching:
        result, stored, item_rows = Matching(), self._stored, self._item_rows
        pairs: dict[int, _Outline] = {}
        unmatched: list[_Outline] = []  # since the last match
        parts_ways = False
        for item in read:
            n = self._find(item)
            if n is None and self._is_in_last_result(item):
                result.left_out.add(item.item_id)
            elif n is None:
                unmatched.append(item)
            else:
                if unmatched and not (self._is_empty(n) or (self._next and self._is_empty(self._next - 1))):
                    missed = [it for it in unmatched if it.kind not in PRIVATE_KINDS]
                    has_other_words = bool(pairs) and any(it.kind in _MESSAGES for it in missed)
                    if parts_ways := has_other_words or (bool(missed) and not is_fixed):
                        break  # the rest of the log is stored anew
                    result.missing += len(missed)
                result.left_out.update(it.item_id for it in unmatched)
                pairs[n], unmatched, self._next = item, [], n + 1

        passed = [n for n in self._live if n not in pairs and not self._is_empty(n)]
        if not is_session:  # what lies before an item with an equal id, and is not in this list, is another list's
            proven = max((n for n, item in pairs.items() if item.item_id in self._by_id), default=-1)
            passed = [n for n in passed if n > proven]
        beyond = [n for n in passed if n >= self._next]
        only_prompts = all(stored[n].kind is Kind.USER_MESSAGE for n in beyond)
        goes_on = bool(unmatched) and (only_prompts or any(it.kind in _MESSAGES or it.call_id for it in unmatched))
        if beyond and not (goes_on or parts_ways):  # an older copy of the log
            result.left_out.update(it.item_id for it in unmatched)
            passed = passed[: -len(beyond)]
        result.stored_ids = {it.item_id: stored[n].item_id for n, it in pairs.items() if it.item_id not in self._by_id}
        result.stale = [item_rows[n].position for n in passed]
        result.is_needed = bool(result.stored_ids or result.left_out or (beyond and only_prompts))
        result.holds_all = (
            not (beyond or result.missing)
            and all(stored[n].words.lstrip().startswith("<") for n in passed)
            and all(self._is_empty(n) or _same_result(stored[n], item) for n, item in pairs.items())
        )
        return result

    def _find(self, item: _Outline) -> int | None:
        """The stored item that `item` is, among those after the last match."""
        if item.item_id in self._by_id:
            return self._by_id[item.item_id]
        end, start = len(self._stored), bisect_left(self._live, self._next)
        nearest = self._live[start : start + _REWORDED_WITHIN]
        first_live = nearest[0] if nearest else end
        live, undone = (
            min(self._after(self._by_content.get((key, is_undone), [])) for key in (item.said, item.fingerprint))
            for is_undone in (False, True)
        )
        if live == first_live < end:
            return live
        if undone < first_live:
            return undone
        if live < end and live <= self._after(self._calls):
            return live
        was_kind = (
            item.kind
            if item.call_id or item.kind is Kind.ASSISTANT_MESSAGE or item.kind in PRIVATE_KINDS
            else Kind.USER_MESSAGE
        )
        for n in nearest:
            old = self._stored[n]
            if (self._is_empty(n) and old.kind in (item.kind, was_kind)) or _is_reworded(old, item):
                return n
            if old.kind is not Kind.USER_MESSAGE:
                break
        undone_here = range(self._next, min(first_live, self._next + _REWORDED_WITHIN))
        return next((n for n in undone_here if _is_reworded(self._stored[n], item)), None)

    def _is_empty(self, n: int) -> bool:
        """Whether a stored item's content is gone, so that it is known by its fingerprint or else its kind."""
        return bool(self._item_rows[n].pruned or self._item_rows[n].erased)

    def _after(self, places: list[int]) -> int:
        at = bisect_left(places, self._next)
        return places[at] if at < len(places) else len(self._stored)

    def _is_in_last_result(self, item: _Outline) -> bool:
        """A reason for refusing a call was once kept in that call's output alone."""
        last = self._stored[self._next - 1] if self._next else None
        return bool(
            last and last.call_id and item.kind is Kind.USER_MESSAGE and f"feedback: {item.words}" in last.words
        )


def _is_reworded(old: _Outline, new: _Outline) -> bool:
    """Whether `new` is the corrected reading of `old`."""
    if old.call_id or new.call_id:
        return old.is_script and old.call_id == new.call_id
    if old.kind is Kind.ASSISTANT_MESSAGE:
        fits = new.kind is old.kind and old.words.lstrip().startswith("<think")
    elif new.kind is Kind.USER_MESSAGE:
        fits = old.kind is new.kind and old.words.lstrip().startswith(_WRAPPERS)
    else:
        fits = old.kind is Kind.USER_MESSAGE and new.kind in (Kind.TOOL_CALL, Kind.COMMAND, Kind.SUMMARY)
    return fits and new.words.strip() in old.words


def _same_result(old: _Outline, new: _Outline) -> bool:
    return old.outcome in (None, new.outcome) and old.files in ((), new.files)
