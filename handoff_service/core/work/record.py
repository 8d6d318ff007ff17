"""Summing up a thread's facts as the lines of a record. No item's text is needed until `text` writes them out."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from handoff_service.core.thread.items import Kind
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.work.topics import Outcome, Topic

_FILE_TOPICS = frozenset({Topic.CREATED, Topic.WRITTEN, Topic.CHANGED, Topic.DELETED, Topic.READ})
_CALL_TOPICS = frozenset({Topic.RUN, Topic.LOOKUP, Topic.ACTION, Topic.BRANCH})
_NUMBER = re.compile(r"\d+")
_OBSTACLE = re.compile(r"not permitted|denied|command not found|timed out|refused|authenticat|quota|limit", re.I)
_MOST_NAMESAKES = 20
_LEAST_WEIGHT = 0.1
_UNREPORTED_WEIGHT = 2.0
_SCRATCH_WEIGHT = 0.3
_SCRATCH_FOLDERS = ("/tmp/", "/var/folders/", "/private/", ".git/")


class RecordSection(Enum):
    """The headings of the record of the work, in the order in which they are shown."""

    CREATED = auto()
    CHANGED = auto()
    DELETED = auto()
    ROUTINES = auto()
    FAILURES = auto()
    VERSION_CONTROL = auto()
    CALLS = auto()
    READ = auto()


class RecordLine(NamedTuple):
    """One line of the record of the work, about the call in `meta`.

    `result` holds its output, if a later call fetched that. `key` is the path or the error, for planning only, and
    `fact` is a path's place among the item's facts. `later` is the position at which a failed call worked, or at which
    a `similar` one did. `uncommitted` marks a file that was changed after the last commit, and `outdated` a
    failure whose program was not run again although files were changed since.
    """

    section: RecordSection
    meta: ItemMeta
    result: ItemMeta
    key: str = ""
    fact: int = 0
    times: int = 1
    later: int = 0
    similar: bool = False
    uncommitted: bool = False
    outdated: bool = False


@dataclass(frozen=True, slots=True)
class WorkRecord:
    """The record of the work: lines made by rule about the files, commands and failures in a thread's tool calls.

    It covers the items from `first` to `last`. `lines` come most important first. The whole record has `total` lines,
    of which the first `notable` are worth room in a view, and `totals` counts them by section. The first `unreported`
    are calls that changed something in a turn which no reply has closed: a reader who misses one would make it again.
    """

    lines: Sequence[RecordLine] = ()
    total: int = 0
    notable: int = 0
    first: int = 0
    last: int = 0
    unreported: int = 0
    totals: Mapping[RecordSection, int] = field(default_factory=dict)

    @property
    def positions(self) -> list[int]:
        """The items that `record_text` needs."""
        return sorted({meta.position for line in self.lines for meta in (line.meta, line.result)})


def work_record(metas: Sequence[ItemMeta]) -> WorkRecord:
    """The whole record of `metas`, which are in thread order."""
    turn_ends = (meta for meta in reversed(metas) if meta.kind is Kind.USER_MESSAGE or _closes(meta, metas))
    tally = _Tally(next((meta.position for meta in turn_ends), 0))
    for meta in metas:
        features = meta.features
        if features.facts:
            tally.add(meta, features.facts.split("\n"))
        if features.action in tally.retries and features.outcome == Outcome.OK:
            tally.retries[features.action].append(meta.position)
    ranked = sorted(tally.weighed_lines(), key=lambda pair: -pair[0])
    if not ranked:
        return WorkRecord()
    notable = sum(weight > _LEAST_WEIGHT for weight, _ in ranked)
    unreported = sum(weight == _UNREPORTED_WEIGHT for weight, _ in ranked)
    lines = [line for _, line in ranked]
    totals = Counter(line.section for line in lines)
    return WorkRecord(lines, len(lines), notable, metas[0].position, metas[-1].position, unreported, totals)


def _closes(meta: ItemMeta, metas: Sequence[ItemMeta]) -> bool:
    return meta is metas[-1] and meta.kind is Kind.ASSISTANT_MESSAGE


@dataclass(slots=True)
class _Call:
    """A call with its facts. `keys` are those of the programs or the tool that it ran."""

    meta: ItemMeta
    result: ItemMeta
    keys: list[str]
    topics: str
    error: str


class _Tally:
    """Collects the facts of items, oldest first, and then gives the lines that they add up to.

    The calls after position `open_turn` have had no closing reply.
    """

    def __init__(self, open_turn: int) -> None:
        self._open_turn = open_turn
        self._last_change = 0
        self._calls: list[_Call] = []
        self._files: dict[str, tuple[RecordSection, ItemMeta, int]] = {}
        self._paths: dict[str, str] = {}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._running: dict[str, _Call] = {}
        self.retries: dict[int, list[int]] = {}
        """For each edit or look that failed, by its `action`: the positions at which it has worked since."""

    def add(self, meta: ItemMeta, facts: list[str]) -> None:
        call = _Call(meta, meta, [], "", "")
        for number, fact in enumerate(facts):
            topic, key = fact[0], fact[1:]
            if topic in _FILE_TOPICS:
                self._touch(self._paths.get(key) or self._same_file(key), topic, meta, number)
                continue
            call.topics += topic
            if topic in _CALL_TOPICS:
                call.keys.append(key)
            elif topic == Topic.ERROR:
                call.error = key
            elif topic == Topic.STARTED and call.keys:
                self._running[key] = call
            elif topic == Topic.POLL and (started := self._running.get(key) or self._running.pop("", None)):
                self._running[key] = started
                if call.error or not started.error:
                    started.result, started.error = meta, call.error
                return
        if call.keys or call.topics[:1] == Topic.ERROR:
            self._calls.append(call)
            if not call.keys and meta.features.action:
                self.retries.setdefault(meta.features.action, [])

    def weighed_lines(self) -> Iterator[tuple[float, RecordLine]]:
        """Each line with its importance. That falls within a section, so that a short record has some of each."""
        yield from self._file_lines()
        yield from self._failure_lines()
        yield from self._call_lines()

    def _same_file(self, path: str) -> str:
        """The first spelling of `path`: one file is named by relative and by absolute paths."""
        plain = "/" + path.replace("\\", "/").removeprefix("./").lstrip("/")
        namesakes = self._by_name[plain.rpartition("/")[2]]
        is_relative = path[:1] not in "/~" and path[1:2] != ":"
        for other in namesakes[: -_MOST_NAMESAKES - 1 : -1]:
            if (is_relative and other.endswith(plain)) or (other[:1] != "/" and plain.endswith(f"/{other}")):
                break
        else:
            other = plain[1:] if is_relative else plain
            namesakes.append(other)
        self._paths[path] = other
        return other

    def _touch(self, path: str, topic: str, meta: ItemMeta, fact: int) -> None:
        before = self._files[path][0] if path in self._files else None
        if topic == Topic.READ:
            if before not in (None, RecordSection.READ):
                return
            section = RecordSection.READ
        elif topic == Topic.DELETED:
            section = RecordSection.DELETED
        else:
            is_new = topic != Topic.CHANGED and before is None
            section = RecordSection.CREATED if is_new or before is RecordSection.CREATED else RecordSection.CHANGED
        if section is not RecordSection.READ:
            self._last_change = meta.position
        self._files.pop(path, None)
        self._files[path] = (section, meta, fact)

    def _file_lines(self) -> Iterator[tuple[float, RecordLine]]:
        commits = (call for call in reversed(self._calls) if Topic.COMMIT in call.topics and _worked(call))
        committed = next((call.meta.position for call in commits), 0)
        changed = read = 0
        for path, (section, meta, fact) in reversed(self._files.items()):
            if section is RecordSection.READ:
                weight, read = _falling(0.3, read, 8), read + 1
            else:
                weight, changed = _falling(1.0, changed, 30), changed + 1
            uncommitted = section is not RecordSection.READ and 0 < committed < meta.position
            line = RecordLine(section, meta, meta, path, fact, uncommitted=uncommitted)
            yield weight * (_SCRATCH_WEIGHT if path.startswith(_SCRATCH_FOLDERS) or "/.git/" in path else 1), line

    def _failure_lines(self) -> Iterator[tuple[float, RecordLine]]:
        """One for each distinct error, at its last occurrence.

        What counts is what may happen again: an error that stands, that recurs or that lies in the surroundings. A slip
        that was mended, an error that gave way to another, or a failed edit or look, is seldom worth knowing of.
        """
        worked: dict[str, int] = {}
        last_tried: dict[str, int] = {}
        lines: dict[tuple[str, str], RecordLine] = {}
        for call in reversed(self._calls):
            key = call.keys[-1] if call.keys else ""
            name, outcome = key.partition("\t")[0], call.result.features.outcome
            last_tried.setdefault(name, call.meta.position)
            if outcome == Outcome.OK:
                worked[key] = worked[name] = call.meta.position
            elif outcome != Outcome.UNFINISHED:
                identity = (_NUMBER.sub("", call.error), name if call.error else key)
                if line := lines.get(identity):
                    lines[identity] = line._replace(times=line.times + 1)
                else:
                    later = worked.get(key) or worked.get(name, 0)
                    if not key:
                        retries = self.retries.get(call.meta.features.action, [])
                        at = bisect(retries, call.meta.position)
                        later = retries[at] if at < len(retries) else 0
                    similar = bool(key) and key not in worked
                    outdated = Topic.RUN in call.topics and last_tried[name] < self._last_change
                    line = RecordLine(RecordSection.FAILURES, call.meta, call.result, call.error)
                    lines[identity] = line._replace(later=later, similar=similar, outdated=outdated)
        ranks: Counter[float] = Counter()
        for (_, name), line in lines.items():
            weight = _failure_weight(line, name, is_last=last_tried.get(name) == line.meta.position)
            yield _falling(weight, ranks[weight], 6), line
            ranks[weight] += 1

    def _call_lines(self) -> Iterator[tuple[float, RecordLine]]:
        """The last run of each program or tool that is used again and again, and the calls that changed something."""
        names = [[key.partition("\t")[0] for key in call.keys] for call in self._calls]
        uses = Counter(name for some in names for name in set(some))
        listed: set[str] = set()
        ranks: Counter[object] = Counter()
        for call, own in zip(reversed(self._calls), reversed(names), strict=True):
            regular = [uses[name] for name in own if uses[name] > 1 and name not in listed]
            is_routine = Topic.RUN in call.topics or Topic.LOOKUP in call.topics
            if regular and is_routine and call.result.features.outcome != Outcome.REFUSED:
                listed.update(own)
                times = max(regular)
                weight = (0.4 if Topic.LOOKUP in call.topics else 1.2) * times / (times + 1.5)
                line = RecordLine(RecordSection.ROUTINES, call.meta, call.result, times=times)
                yield _falling(weight, ranks[RecordSection.ROUTINES], 15), line
                ranks[RecordSection.ROUTINES] += 1
            elif own and _worked(call) and listed.isdisjoint(call.keys) and not _is_version_control(call):
                listed.update(call.keys)
                is_action = Topic.ACTION in call.topics
                weight = 0.9 if is_action else 0.1 if uses[own[-1]] > 1 else 0.35
                line = RecordLine(RecordSection.CALLS, call.meta, call.result)
                is_unreported = is_action and call.meta.position > self._open_turn
                yield _UNREPORTED_WEIGHT if is_unreported else _falling(weight, ranks[weight], 10), line
                ranks[weight] += 1
            if _is_version_control(call) and _worked(call):
                kind = Topic.BRANCH in call.topics
                yield _falling(0.95, ranks[kind], 5), RecordLine(RecordSection.VERSION_CONTROL, call.meta, call.result)
                ranks[kind] += 1


def _failure_weight(line: RecordLine, name: str, is_last: bool) -> float:
    """`name` is that of the program or tool, and empty for an edit or a look. `is_last` marks its last run."""
    if not name:
        return 0.1 if line.later else 1.1 if line.meta.kind is Kind.ERROR else 0.5 if line.key else 0.1
    if _OBSTACLE.search(line.key) or (not line.later and (is_last or not line.outdated)):
        return 1.1
    return 0.9 if line.later and (line.times > 1 or line.similar) else 0.6


def _worked(call: _Call) -> bool:
    return call.result.features.outcome == Outcome.OK


def _is_version_control(call: _Call) -> bool:
    return Topic.COMMIT in call.topics or Topic.BRANCH in call.topics


def _falling(weight: float, rank: int, half: int) -> float:
    """`weight` for the first of its kind, and half of it for the one at rank `half`."""
    return weight * half / (half + rank)
