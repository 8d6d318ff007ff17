"""The `relevant` policy: what the target needs in order to carry on, one need after another.

Shares are of the whole room. What a step leaves unspent goes to the steps after it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import accumulate, islice
from math import sqrt

from handoff_service.core.budget.counter import Cost
from handoff_service.core.selection.anchors import preview
from handoff_service.core.selection.builder import SelectionBuilder
from handoff_service.core.selection.exchanges import (
    LONG_OPENING,
    Exchange,
    complete,
    exchanges_of,
    least_share,
    take_exchanges,
    take_whole,
)
from handoff_service.core.selection.matching import match, signs_of
from handoff_service.core.selection.passages import take_passages
from handoff_service.core.selection.picks import SelectionReason
from handoff_service.core.selection.redundancy import echoes, superseded, unresolved_errors
from handoff_service.core.selection.working_set import take_working_set
from handoff_service.core.thread.features import Trait
from handoff_service.core.thread.items import TOOL_KINDS, Kind
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.work.record import RecordSection, work_record
from handoff_service.core.work.text import FRAME_BYTES, line_bytes
from handoff_service.core.work.topics import Outcome

_LATEST_ITEMS = 6
_LATEST_ITEM_SHARE = 1 / 15
_LATEST_SHARE = 0.15
_LAST_EXCHANGES = 5
_LAST_EXCHANGES_SHARE = 0.3
_ROOMY_TOKENS = 12_000
"""In less room than this, exchanges get a smaller share."""
_PLAN_SHARE = 0.25
_OLD_PLAN_SHARE = 0.05
_SUMMARY_SHARE = 0.25
_RULE_SHARE = 0.08
_ANSWER_SHARE = 0.08
_EXCHANGE_SHARE = 0.25
_ALL_EXCHANGES_SHARE = 0.7
_FIRST_PASSAGES_SHARE = 0.3
_RECORD_SHARE = 0.09
_LONG_RECORD_SHARE = 0.25
_ERRORS = 2
_ERROR_SHARE = 0.05
_BEST_MATCHES = 3
_STRONG_MATCH = 0.7
_MATCH_SHARE = 0.04
_GUIDE_SHARE = 0.06
_FINDING_SHARE = 0.08
_REPLY_SHARE = 0.1
_LAST_SHARE = 1 / 15
_GAP_CHARS = 50

_HALF_AGE = 10
"""An item counts half as much once the user has sent this many more messages."""
_BEARING = 0.5
# A remark gets a point for each of `_CUES`, and these for following a failure and for being among the last items.
_AFTER_FAILURE = 2.0
_JUST_SAID = 2.0
_FEWEST_SIGNS = 1.3
_FINDING_FADING = 0.3
_RECORD_BYTES_PER_TOKEN = 3.4
_CUES = signs_of(
    "because cause reason instead already actually turns wrong fail bug issue problem cannot doesn isn won wasn didn "
    "never only missing broken blocked workaround revert rather means expects requires must"
)

_FEWEST_CANDIDATES = 400
_TOKENS_PER_CANDIDATE = 32
_REQUEST_END_CHARS = 2_000


def take_relevant(builder: SelectionBuilder, request: str) -> None:
    """Spend the room on the newest items, the exchanges, the record of the work, and then on what bears on them."""
    _Relevant(builder, request).run()


class _Relevant:
    """One run of the policy. Only the exchanges, the newest items and the best matches are weighed one by one."""

    def __init__(self, builder: SelectionBuilder, request: str) -> None:
        self.builder, self.metas = builder, builder.metas
        metas = builder.metas
        reach = max(_FEWEST_CANDIDATES, builder.room.tokens // _TOKENS_PER_CANDIDATE)
        self.window = range(len(metas))[::-1][:reach]
        self.exchanges = exchanges_of(builder)
        self.talk = _talk_share([metas[index] for index in self.window])
        if len(request) > 2 * _REQUEST_END_CHARS:
            request = f"{request[:_REQUEST_END_CHARS]} {request[-_REQUEST_END_CHARS:]}"
        elif builder.asked and not request:
            request = metas[builder.asked[-1]].features.subject
        self.request = request
        self.features = [meta.features for meta in metas]
        self.roomy = min(max(builder.room.tokens, 0) / _ROOMY_TOKENS, 1)
        self.matches = match(metas, request, reach // 2 if self.talk else reach // 5)
        self.candidates = sorted({*self.window, *self.matches.scores}, reverse=True)
        self.stale = superseded(metas, self.candidates)
        self.unwanted = {index for index in self.stale if metas[index].kind is Kind.PLAN}
        """Never sent for their own sake: an old plan would tell the target to do what is done."""
        self.record = work_record(metas)

    def run(self) -> None:
        builder = self.builder
        self._complete_shown()
        self._take_plans()
        modest = (index for index in self._wanted(self.window) if builder.is_within(index, _LATEST_ITEM_SHARE))
        builder.take_each(islice(modest, _LATEST_ITEMS), SelectionReason.RECENT, _LATEST_SHARE)
        self._complete_shown()
        self._take_summary()
        self._take_users_rules()
        self._take_best_matches()
        last = self.exchanges[: -_LAST_EXCHANGES - 1 : -1]
        take_whole(
            builder, last, SelectionReason.CLOSING_REPLY, _LAST_EXCHANGES_SHARE * (1 - self.talk / 2) * self.roomy
        )
        unreported = builder.share(self._record_cost(sum(map(line_bytes, self.record.lines[: self.record.unreported]))))
        self._take_record(min(max(unreported, _RECORD_SHARE), _LONG_RECORD_SHARE))
        self._take_exchanges()
        self._close_small_gaps()
        self._take_errors()
        self._take_passages(1.0)
        self._take_guides()
        builder.take_each(self._findings(), SelectionReason.FINDING, _FINDING_SHARE * (1 - self.talk))
        self._take_replies(builder.free * _REPLY_SHARE)
        self._take_names(self._unsummarised(self.candidates))
        self._take_record(min(builder.record_share + builder.free / 3, _LONG_RECORD_SHARE))
        take_exchanges(builder, (it for it in reversed(self.exchanges) if not builder.shows(it.asked)), builder.free)
        self._take_replies(builder.free)
        self._fill_up(self._unsummarised(range(len(self.metas))[::-1]))
        if builder.summarised and builder.free > _LAST_SHARE:  # Tool activity has details that no summary holds.
            self._take_names([at for at in self.candidates if self.metas[at].kind in TOOL_KINDS])

    def _wanted(self, indices: Iterable[int]) -> Iterator[int]:
        return (index for index in indices if index not in self.unwanted)

    def _unsummarised(self, indices: Sequence[int]) -> Sequence[int]:
        covered = self.builder.summarised
        return [index for index in indices if index not in covered] if covered else indices

    def _age(self, index: int) -> int:
        """How many of the user's messages came after the item."""
        return len(self.builder.asked) - bisect_right(self.builder.asked, index)

    def _freshness(self, index: int) -> float:
        return _HALF_AGE / (_HALF_AGE + self._age(index))

    def _complete_shown(self, why: SelectionReason = SelectionReason.CLOSING_REPLY) -> None:
        """No message of the user that is sent goes without its reply."""
        for exchange in reversed(self.exchanges):
            if self.builder.shows(exchange.asked):
                complete(self.builder, exchange, LONG_OPENING, why)

    def _take_plans(self) -> None:
        """The last plan of each planning tool, unless it is finished or an item that is sent repeats it."""
        builder, metas, plan = self.builder, self.metas, Kind.PLAN
        newest = {metas[index].features.action: index for index, kind in enumerate(builder.kinds) if kind is plan}
        for order, index in enumerate(sorted(newest.values(), reverse=True)):
            features = metas[index].features
            if features.traits & Trait.FINISHED:
                continue
            same = set(echoes(metas, index, self.candidates))
            if any(builder.has_whole(at) or builder.kinds[at] is Kind.USER_MESSAGE for at in same):
                self.unwanted.add(index)
            elif order == 0 or (self._age(index) <= 1 and features.outcome == Outcome.OK):
                self._take_or_preview(index, SelectionReason.LIVE_PLAN, _PLAN_SHARE)
            elif features.outcome == Outcome.OK:
                builder.take_each([index], SelectionReason.LIVE_PLAN, _OLD_PLAN_SHARE)
            if index not in self.unwanted:
                self.unwanted |= same

    def _take_summary(self) -> None:
        """The last summary that an agent wrote. It stands for all that came before it."""
        builder = self.builder
        if Kind.SUMMARY in builder.kinds:
            *earlier, index = (index for index, kind in enumerate(builder.kinds) if kind is Kind.SUMMARY)
            self._take_or_preview(index, SelectionReason.SUMMARY, _SUMMARY_SHARE)
            self.unwanted.update(earlier)
            if builder.has_whole(index):
                builder.mark_summarised(0, self.metas[index].position)

    def _take_or_preview(self, index: int, why: SelectionReason, share: float) -> None:
        if not (self.builder.is_within(index, share) and self.builder.take(index, why)):
            preview(self.builder, index, why)

    def _take_users_rules(self) -> None:
        """The messages that set rules, and what the user answered or refused through a tool."""
        builder, metas = self.builder, self.metas
        rules = (exchange for exchange in reversed(self.exchanges) if metas[exchange.asked].features.sets_rule)
        take_exchanges(builder, sorted(rules, key=lambda it: metas[it.asked].chars > 1000), _RULE_SHARE)
        floor = builder.free - _ANSWER_SHARE
        for index in reversed([index for index, it in enumerate(self.features) if it.answer_bytes]):
            if self._is_said_again(index):
                continue
            if builder.free - builder.share_of_tokens(metas[index].features.answer_bytes / 4) >= floor:
                builder.take_answer(index, SelectionReason.USER_MESSAGE)

    def _is_said_again(self, index: int) -> bool:
        """Whether a reason for refusing the call also follows it as a message, as an agent's importer gives it."""
        following = bisect_right(self.builder.asked, index)
        if self.features[index].outcome != Outcome.REFUSED or following == len(self.builder.asked):
            return False
        return set(self.features[self.builder.asked[following]].terms).issubset(self.features[index].terms)

    def _take_best_matches(self) -> None:
        scores = self.matches.scores
        strong = (index for index, score in scores.items() if score >= _STRONG_MATCH and index not in self.stale)
        best = nlargest(_BEST_MATCHES, self._wanted(strong), key=scores.__getitem__)
        self.builder.take_each(best, SelectionReason.MATCHES_REQUEST, _MATCH_SHARE)
        self._complete_shown(SelectionReason.MATCHES_REQUEST)

    def _close_small_gaps(self) -> None:
        """A lone item, such as an interruption, that costs no more than the line which would stand for it."""
        builder, metas = self.builder, self.metas
        lone = [index + 1 for index in builder.picks if builder.shows(index + 2) and not builder.shows(index + 1)]
        small = (at for at in lone if metas[at].chars <= _GAP_CHARS and metas[at].kind is not Kind.USER_MESSAGE)
        builder.take_each(self._wanted(small), SelectionReason.RECENT, _LAST_SHARE)

    def _take_errors(self) -> None:
        """The newest failures that were not tried again. One of the last turn is previewed if it is too large."""
        builder, why = self.builder, SelectionReason.UNRESOLVED_ERROR
        errors = [
            at for at in islice(unresolved_errors(self.metas, self.window), _ERRORS) if self._age(at) <= _HALF_AGE
        ]
        builder.take_each(errors, why, _ERROR_SHARE)
        if errors and not self._age(errors[0]) and self.roomy == 1:
            builder.preview(errors[0], why, builder.room.share(_ERROR_SHARE / 2))

    def _take_guides(self) -> None:
        """The last read of each file of instructions, which the target's own agent may not load."""
        guides = {it.files: at for at, it in enumerate(self.features) if it.traits & Trait.GUIDE}
        self.builder.take_each(sorted(guides.values(), reverse=True), SelectionReason.INSTRUCTIONS, _GUIDE_SHARE)

    def _take_passages(self, share: float) -> None:
        if self.talk:
            take_passages(self.builder, self.request, self.matches, self.exchanges, self.stale, share * self.talk)

    def _take_record(self, share: float) -> None:
        """As many of the most important lines as `share` holds, but for those that only repeat a call that is shown."""
        builder, count, cost = self.builder, 0, None
        shown = {pick.meta.position for pick in builder.picks.values()}
        lines = [
            line
            for line in self.record.lines[: self.record.notable]
            if not (line.section is RecordSection.CALLS and line.meta.position in shown)
        ]
        for size in accumulate(map(line_bytes, lines), initial=0):
            price = self._record_cost(size)
            if builder.share(price) > min(share, builder.free + builder.record_share):
                break
            count, cost = count + 1, price
        if cost and count > 1 and builder.share(cost) > builder.record_share:
            builder.take_record(replace(self.record, lines=lines[: count - 1]), cost)

    def _record_cost(self, size: int) -> Cost:
        """That of a record whose lines take `size` bytes."""
        return self.builder.estimate(int((size + FRAME_BYTES) / _RECORD_BYTES_PER_TOKEN), size + FRAME_BYTES)

    def _take_exchanges(self) -> None:
        """All of them if they fit. Otherwise the new and the cheap, and in a chat none, since matching decides."""
        builder = self.builder
        needed, most = 0.0, min(_ALL_EXCHANGES_SHARE * max(self.roomy, self.talk), builder.free)
        for exchange in self.exchanges:
            if (needed := needed + least_share(builder, exchange)) > most:
                break
        if needed <= most:
            self._take_passages(min(builder.free - needed, _FIRST_PASSAGES_SHARE))
            take_exchanges(builder, reversed(self.exchanges), builder.free)
        elif self.talk < 1:
            share = max(_EXCHANGE_SHARE, most * 2 / 3) * (1 - self.talk)
            take_exchanges(builder, sorted(self.exchanges, key=self._worth_asking), share)

    def _worth_asking(self, exchange: Exchange) -> float:
        """Best first. A message of a few words says little, and a pasted log costs several messages."""
        chars = self.metas[exchange.asked].chars
        worth = (self._freshness(exchange.asked) + self.matches.scores.get(exchange.asked, 0.0)) * chars / (chars + 20)
        return -worth / (chars + 400)

    def _take_replies(self, share: float) -> None:
        """Closing replies in full: the new, the short and those that bear on the request."""
        builder, scores = self.builder, self.matches.scores

        def worth(exchange: Exchange) -> float:
            assert exchange.reply is not None
            bearing = scores.get(exchange.asked, 0.0) + scores.get(exchange.reply, 0.0)
            return (self._freshness(exchange.reply) + _BEARING * bearing) / sqrt(self.metas[exchange.reply].chars + 300)

        closed = (it for it in self.exchanges if it.reply is not None and it.reply not in builder.summarised)
        wanted = sorted((it for it in closed if it.reply not in self.unwanted), key=worth, reverse=True)
        take_whole(builder, wanted, SelectionReason.CLOSING_REPLY, share)

    def _findings(self) -> list[int]:
        """What the assistant said in the course of a turn to explain a failure or a discovery, best first."""
        metas, kinds, said, worth = self.metas, self.builder.kinds, Kind.ASSISTANT_MESSAGE, {}
        for index in self._unsummarised(self.candidates):
            if kinds[index] is said and index and not self.builder.shows(index):
                meta = metas[index]
                follows_failure = metas[index - 1].features.outcome == Outcome.FAILED
                signs = min(len(_CUES.intersection(meta.features.terms)), 3) + _AFTER_FAILURE * follows_failure
                signs += self.matches.scores.get(index, 0.0) + _JUST_SAID / (1 + (len(metas) - index) / 10) * sqrt(
                    meta.chars / 100
                )
                if signs > _FEWEST_SIGNS:
                    worth[index] = signs * self._freshness(index) ** _FINDING_FADING / (meta.chars + 200)
        distinct: dict[str, int] = {}
        for index in sorted(worth, key=worth.__getitem__, reverse=True):
            distinct.setdefault(metas[index].features.terms, index)
        return list(distinct.values())

    def _take_names(self, candidates: Sequence[int]) -> None:
        wanted = [index for index in candidates if index not in self.unwanted]
        take_working_set(self.builder, wanted, self.request, self.matches.scores, self.stale)

    def _fill_up(self, newest_first: Sequence[int]) -> None:
        """The last of the room only extends what is shown, since what would fit there alone is a scrap."""
        builder, metas, kinds = self.builder, self.metas, self.builder.kinds
        passed_over = self.stale | self.unwanted
        steps = (at for at in newest_first if at not in passed_over and kinds[at] is not Kind.USER_MESSAGE)
        for index in steps:
            if builder.free < _LAST_SHARE:
                break
            if metas[index].chars <= builder.left.bytes and not builder.repeats(index):
                builder.take(index, SelectionReason.RECENT)
        beside = (
            index
            for index in newest_first[: len(self.window)]
            if index not in passed_over
            and kinds[index] is not Kind.USER_MESSAGE
            and (builder.shows(index + 1) or builder.shows(index - 1))
        )
        builder.take_each(beside, SelectionReason.RECENT, _LAST_SHARE)


def _talk_share(metas: Sequence[ItemMeta]) -> float:
    """From 1 for plain conversation down to 0, where half of the text or more is tool activity."""
    tools = sum(meta.chars for meta in metas if meta.kind in TOOL_KINDS)
    return max(1 - 2 * tools / max(sum(meta.chars for meta in metas), 1), 0.0)
