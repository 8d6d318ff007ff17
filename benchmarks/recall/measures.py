"""How much of what the agent needed next is in what a strategy sent. docs/benchmarks.md defines the measures."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from benchmarks.recall.cases import Cut, Message, texts, tokens, words

_WRAPPER_TOKENS = 4
_LATEST_ITEMS = 6
_MODEST_SHARE = 1 / 16
_DISTINCTIVE_CHARS = 40
_SUBJECT_KEYS = ("command", "cmd", "file_path", "path", "pattern", "url", "query")
_WRITING_TOOLS = frozenset({"edit", "multiedit", "write", "apply_patch", "exitplanmode", "todowrite", "update_plan"})


class Scores(NamedTuple):
    recall: float
    in_whole_items: float
    user_kept: float
    latest_kept: float
    anchors: float
    in_order: float
    budget_used: float
    over_budget: float


class _Unit(NamedTuple):
    """A message, or a call with its result. It was sent whole if its `subject` and all of `needed` were."""

    role: str
    subject: str
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()


class _Sent:
    def __init__(self, messages: list[Message]) -> None:
        self.text = "\n".join(texts(messages))

    def holds(self, piece: str) -> bool:
        """Line by line, plain or escaped as JSON, so that a diff's signs and an indent do not matter."""
        return all(
            line in self.text or json.dumps(line, ensure_ascii=False)[1:-1] in self.text
            for line in map(str.strip, piece.split("\n"))
        )

    def holds_whole(self, unit: _Unit) -> bool:
        return self.holds(unit.subject) and all(map(self.holds, unit.needed))


def cost(messages: list[Message]) -> int:
    return sum(_WRAPPER_TOKENS + sum(map(tokens, texts(message))) for message in messages)


def average(scores: Iterable[Scores]) -> Scores:
    return Scores(*map(fmean, zip(*scores, strict=True)))


def measure(messages: list[Message], cut: Cut, sent_messages: list[Message], budget: int) -> Scores:
    """`sent_messages` ends with the new user message, which the budget does not cover."""
    units, sent = _units(messages[: cut.at]), _Sent(sent_messages)
    in_whole: set[str] = set()
    in_pointers: set[str] = set()
    for unit in units:
        telling = [piece for piece in (unit.subject, *unit.needed, *unit.optional) if cut.facts & words(piece)]
        if telling and sent.holds(unit.subject):
            in_pointers |= words(unit.subject)
            if sent.holds_whole(unit):
                in_whole.update(*map(words, filter(sent.holds, telling)))

    asked, answered = ([unit for unit in units if unit.role == role] for role in ("user", "assistant"))
    modest = [unit for unit in units if sum(map(tokens, (unit.subject, *unit.needed))) <= budget * _MODEST_SHARE]
    spent = cost(sent_messages) - cost([messages[cut.at]])
    return Scores(
        recall=len(cut.facts & (in_whole | in_pointers)) / len(cut.facts),
        in_whole_items=len(cut.facts & in_whole) / len(cut.facts),
        user_kept=_share(list(map(sent.holds_whole, asked))),
        latest_kept=_share(list(map(sent.holds_whole, modest[-_LATEST_ITEMS:]))),
        anchors=_share(list(map(sent.holds_whole, asked[:1] + asked[-1:] + answered[-1:]))),
        in_order=_in_order(units, sent.text),
        budget_used=spent / budget,
        over_budget=float(spent > budget),
    )


def _share(outcomes: Sequence[bool]) -> float:
    return fmean(outcomes) if outcomes else 1.0


def _in_order(units: list[_Unit], text: str) -> float:
    """Judged on the messages that can be told apart: those of some length that were said once and sent once."""
    said = Counter(unit.needed[0] for unit in units if unit.role != "tool")
    unique = (words for words, times in said.items() if times == 1 and len(words) >= _DISTINCTIVE_CHARS)
    places = [text.index(message) for message in unique if text.count(message) == 1]
    return _share([earlier < later for earlier, later in pairwise(places)])


def _units(history: list[Message]) -> list[_Unit]:
    results = {message["tool_call_id"]: message["content"] for message in history if message["role"] == "tool"}
    units = []
    for message in history:
        units += [_call_unit(call["function"], results.get(call["id"], "")) for call in message.get("tool_calls", ())]
        if message["content"] and message["role"] != "tool":
            units.append(_Unit(message["role"], "", (message["content"],)))
    return units


def _call_unit(function: dict[str, str], result: str) -> _Unit:
    """The substance of a call that writes is in its arguments, and that of any other in its result."""
    arguments = json.loads(function["arguments"])
    subject = next((value for value in map(arguments.get, _SUBJECT_KEYS) if isinstance(value, str)), "")
    others = tuple(text for text in texts(arguments) if text != subject)
    if function["name"].lower() in _WRITING_TOOLS:
        return _Unit("tool", subject, others, (result,))
    return _Unit("tool", subject, (result,), others)
