"""`fit()` from turn to turn on the longest log, beside LangChain's trim: `python -m benchmarks.fit LOGS`."""

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.recall.cases import Message, load_cases, texts, tokens
from benchmarks.speed import langchain_approximate, timed
from handoff_service import FittedContext, fit

MODEL = "gpt-5.5"
WINDOWS = (16_000, 32_000, 128_000)
_TIMED_TURNS = 60
_FITTING_TOKENS = (10_000, 100_000, 400_000)


def requests(history: list[Message]) -> Iterator[list[Message]]:
    """The history at each point where a model was asked to reply."""
    for end, (message, following) in enumerate(pairwise([*history, {"role": "end"}]), 1):
        if message["role"] in ("user", "tool") and following["role"] != "tool":
            yield history[:end]


def fitted(history: list[Message], window: int) -> FittedContext:
    return fit(history, model=MODEL, to="openai-chat", context_window=window)


def growing(turns: Sequence[list[Message]], window: int) -> str:
    """Each of the last turns is decoded anew, as a server would get it, so no string is one that a cache has met."""
    ours, theirs, kept, cut = [], [], 0, 0
    before: list[Message] = []
    for number, history in enumerate(turns):
        if number >= len(turns) - _TIMED_TURNS:
            text = json.dumps(history)
            ours.append(timed(partial(fitted, json.loads(text), window)))
            theirs.append(timed(partial(langchain_approximate, json.loads(text), "", window)))
        result = fitted(history, window)
        sent = result.payload["messages"]
        cut += result.changed
        kept += result.changed and sent[: len(before)] == before
        before = sent
    times = f"{1000 * median(ours):.1f} ms | {1000 * median(theirs):.1f} ms | {median(ours) / median(theirs):.2f}"
    return f"| {window:,} | {times} | {kept / max(cut, 1):.1%} of {cut:,} |"


def fitting(turns: Sequence[list[Message]], sizes: Sequence[int], wanted: int, share: float) -> str:
    """A request of about `wanted` tokens that takes `share` of its window: when first seen, and a turn later."""
    at = min(range(len(turns) - 1), key=lambda number: abs(sizes[number] - wanted))
    first, later = [], []
    for window in range(int(sizes[at + 1] / share), int(sizes[at + 1] / share) + 9):  # a new window meets no cache
        first.append(timed(partial(fitted, json.loads(json.dumps(turns[at])), window)))
        later.append(timed(partial(fitted, json.loads(json.dumps(turns[at + 1])), window)))
    rates = (f"{1e7 * median(times) / sizes[at]:.1f}" for times in (first, later))
    return f"| {sizes[at]:,} | {share:.0%} | {' | '.join(rates)} |"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of agent logs or message lists")
    cases = load_cases(parser.parse_args(argv).logs)
    if not cases:
        parser.error("no long log in that folder")
    history = max((case.messages for case in cases), key=lambda messages: sum(map(tokens, texts(messages))))
    turns = list(requests(history))
    print("| window | `fit` on the next turn | `trim_messages` | ratio | shortened turns that keep the prefix |")
    print("|---|---|---|---|---|")
    for window in WINDOWS:
        print(growing(turns, window), flush=True)
    each = [sum(map(tokens, texts([message]))) for message in history]
    sizes = [sum(each[: len(turn)]) for turn in turns]
    print("\n| tokens that fit | of the window | ms per 10,000 tokens, first seen | a turn later |\n|---|---|---|---|")
    for wanted in _FITTING_TOKENS:
        for share in (0.1, 0.6):
            print(fitting(turns, sizes, wanted, share), flush=True)


if __name__ == "__main__":
    main()
