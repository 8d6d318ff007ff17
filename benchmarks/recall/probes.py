"""Probes: things that whoever takes over needs to know, and whether a handoff reads as a conversation."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.recall.cases import Case, Message, texts
from benchmarks.recall.measures import cost
from benchmarks.recall.strategies import Strategy

_LAST_EXCHANGES = 5
_OPENING_CHARS = 60
_DISTINCTIVE_CHARS = 20


class Probe(NamedTuple):
    """A question at message `at` of the log named `case`. Any one set of strings in `evidence` answers it."""

    case: str
    at: int
    evidence: list[list[str]]


class ProbeScores(NamedTuple):
    """The shares that docs/benchmarks.md defines. One that nothing counts towards is NaN."""

    probes: float
    tool_only: float
    answered: float
    last_whole: float
    over_budget: float


def load_probes(path: Path, cases: Sequence[Case]) -> list[Probe]:
    """The probes in a JSON list that are about one of `cases`. Raises `ValueError` for a file of another shape."""
    try:
        probes = [Probe(it["case"], it["at"], it["evidence"]) for it in json.loads(path.read_bytes())]
    except (KeyError, TypeError):
        raise ValueError('it must be a list of objects with "case", "at" and "evidence"') from None
    lengths = {case.path.name: len(case.messages) for case in cases}
    return sorted(probe for probe in probes if probe.at < lengths.get(probe.case, 0))


def score_probes(strategy: Strategy, cases: Sequence[Case], probes: Sequence[Probe], budget: int) -> ProbeScores:
    logs = {case.path.name: case.messages for case in cases}
    outcomes: dict[str, list[float]] = defaultdict(list)
    for (name, at), asked in groupby(probes, key=lambda probe: probe[:2]):
        history, request = logs[name][:at], logs[name][at]
        sent = strategy(history, request["content"], budget)
        outcomes["over_budget"].append(cost(sent) - cost([request]) > budget)
        for measure, outcome in _outcomes(history, "\n".join(texts(sent)), list(asked)):
            outcomes[measure].append(outcome)
    return ProbeScores(*(fmean(outcomes[measure] or [float("nan")]) for measure in ProbeScores._fields))


def _outcomes(history: list[Message], sent: str, probes: list[Probe]) -> Iterator[tuple[str, float]]:
    def was_sent(*pieces: str) -> bool:
        return all(piece in sent or json.dumps(piece, ensure_ascii=False)[1:-1] in sent for piece in pieces)

    said = "\n".join(message["content"] or "" for message in history if message["role"] != "tool")
    for probe in probes:
        kept = any(was_sent(*pieces) for pieces in probe.evidence)
        yield "probes", kept
        if not any(piece in said for pieces in probe.evidence for piece in pieces):
            yield "tool_only", kept
    exchanges = list(_exchanges(history))
    replies = [reply for asked, reply in exchanges if len(asked) >= _DISTINCTIVE_CHARS and was_sent(_opening(asked))]
    yield "answered", fmean([was_sent(_opening(reply)) for reply in replies] or [1])
    last = ("\n".join(exchange).split("\n") for exchange in exchanges[-_LAST_EXCHANGES:])
    yield "last_whole", fmean([was_sent(*map(str.strip, lines)) for lines in last] or [1])


def _exchanges(history: list[Message]) -> Iterator[tuple[str, str]]:
    """Each user message that got a reply, with the last thing that the assistant said to it."""
    asked = reply = ""
    for message in [*history, {"role": "user", "content": ""}]:
        if message["role"] == "user":
            if asked and reply:
                yield asked, reply
            asked, reply = message["content"], ""
        elif message["role"] == "assistant":
            reply = message["content"] or reply


def _opening(text: str) -> str:
    return text.strip().partition("\n")[0].strip()[:_OPENING_CHARS]
