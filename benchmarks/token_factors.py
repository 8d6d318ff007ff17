"""How many tokens each model counts for one o200k token, measured on a folder of agent logs.

    python -m benchmarks.token_factors LOGS [--tokenizer MODEL=FILE ...]

Hosted models are measured by the usage that the logs record. A --tokenizer (a tokenizer.json, a tekken*.json, a
SentencePiece *.model* or a *.tiktoken vocabulary) is run on the logs' text. docs/benchmarks.md explains the table.
"""

import argparse
import sys
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from pathlib import Path

from handoff_service.core.errors import HandoffError
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Role, role_of
from handoff_service.core.thread.model import ProviderTurn
from handoff_service.core.thread.projection import item_text
from handoff_service.formats.agents import AGENT_OVERHEAD
from handoff_service.formats.importers import read_file
from handoff_service.models.families import Generation, generation_of
from handoff_service.models.names import parse_name
from handoff_service.models.tokens import count_tokens, exact_counter

SPAN_TOKENS = 2_000
SMALLEST_RESULT = 500
QUANTILE = 0.95
# How cl100k, Llama 3 and Qwen split text. A vocabulary with no tokens of several digits counts them one by one.
CL100K_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

Counts = tuple[int, int]
"""One text by o200k, and by the model."""


@dataclass
class Request:
    """One model turn: the items from the last turn's end to its own, and its usage."""

    items: list[Item]
    turn: ProviderTurn


@dataclass
class History:
    name: str
    agent: str
    requests: list[Request]
    texts: list[str]


def requests_in(events: Iterable[Item | ProviderTurn]) -> Iterator[Request]:
    items: list[Item] = []
    for event in events:
        if isinstance(event, Item):
            items.append(event)
        else:
            yield Request(items, event)
            items = []


def recorded_counts(before: Request, after: Request) -> Counts | None:
    """Tool results, and how much the prompt grew when they were sent, where the log shows no other cause."""
    if before.turn.usage is None or before.turn.model != after.turn.model:
        return None
    if any(item.attachments for item in before.items) or any(map(adds_to_its_own_prompt, after.items)):
        return None
    # Some logs record the output count of a reply that has only just begun to stream.
    reply = "".join(item.call.arguments if item.call else item.text for item in before.items if is_reply(item))
    if before.turn.usage.used_tokens - before.turn.input_tokens < count_tokens(reply):
        return None
    ours = sum(count_tokens(item.output) for item in before.items)
    theirs = after.turn.input_tokens - before.turn.usage.used_tokens
    return (ours, theirs) if ours >= SMALLEST_RESULT and theirs > 0 else None


def is_reply(item: Item) -> bool:
    return role_of(item.kind) is Role.ASSISTANT and item.kind not in PRIVATE_KINDS


def adds_to_its_own_prompt(item: Item) -> bool:
    """A user's message, or a search that the provider ran and whose results the log does not hold."""
    return role_of(item.kind) is Role.USER or (item.call is not None and item.call.name == "web_search")


def span_ratios(counts: Iterable[Counts]) -> list[float]:
    """The ratio over each run of texts that adds up to the size of a small handoff."""
    ratios, ours, theirs = [], 0, 0
    for our_count, their_count in counts:
        ours, theirs = ours + our_count, theirs + their_count
        if ours >= SPAN_TOKENS:
            ratios.append(theirs / ours)
            ours = theirs = 0
    return ratios


def quantile(ratios: Iterable[float], share: float) -> float:
    ordered = sorted(ratios)
    return ordered[ceil(share * len(ordered)) - 1]


def held_out(by_log: list[list[float]]) -> str:
    """Fit on all logs but one, for each in turn: how many spans of the one are undercounted, and the worst."""
    if len(by_log) < 2:
        return "one log"
    errors = []
    for left_out in by_log:
        fitted = quantile((ratio for log in by_log if log is not left_out for ratio in log), QUANTILE)
        errors += [ratio / fitted - 1 for ratio in left_out]
    return f"{sum(error > 0 for error in errors) / len(errors):.0%}, by up to {max(errors):.0%}"


def print_row(label: str, generation: Generation, ratios_by_log: Iterable[list[float]]) -> None:
    by_log = [ratios for ratios in ratios_by_log if ratios]
    if ratios := [ratio for log in by_log for ratio in log]:
        figures = " | ".join(f"{quantile(ratios, share):.2f}" for share in (0.5, QUANTILE, 1))
        over = sum(ratio > generation.safety_factor for ratio in ratios)
        factor = f"{generation.safety_factor:.2f}"
        print(f"| {label} | {len(by_log)} | {len(ratios)} | {figures} | {held_out(by_log)} | {factor} | {over} |")


def counter_for(path: Path) -> Callable[[str], int]:
    if path.suffix == ".tiktoken":
        from tiktoken import Encoding

        ranks = {b64decode(token): int(rank) for token, rank in map(bytes.split, path.read_bytes().splitlines())}
        encoding = Encoding(path.name, pat_str=CL100K_PIECES, mergeable_ranks=ranks, special_tokens={})
        return lambda text: len(encoding.encode_ordinary(text))
    if path.name.startswith("tekken") or ".model" in path.name:
        from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

        tokenizer = MistralTokenizer.from_file(path).instruct_tokenizer.tokenizer
        return lambda text: len(tokenizer.encode(text, bos=False, eos=False))
    return exact_counter(str(path))


def read_logs(folder: Path) -> Iterator[History]:
    for path in sorted(folder.rglob("*.json*")):
        try:
            log = read_file(path)
            events = list(log.events)
        except HandoffError as error:
            print(f"Skipped {path}: {error}", file=sys.stderr)
            continue
        items = [event for event in events if isinstance(event, Item) and event.kind not in PRIVATE_KINDS]
        yield History(path.name, log.info.format, list(requests_in(events)), [item_text(item) for item in items])


def has_sound_usage(log: History) -> bool:
    """A prompt only grows within a tool loop. Where it often shrinks, a proxy has counted some of it twice."""
    steps = [(a, b) for a, b in pairwise(log.requests) if not any(map(adds_to_its_own_prompt, b.items))]
    return sum(after.turn.input_tokens < before.turn.input_tokens for before, after in steps) <= len(steps) / 10


def print_recorded(logs: list[History]) -> None:
    recorded: dict[str, dict[int, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    generations = {}
    for number, log in enumerate(logs):
        if not has_sound_usage(log):
            print(f"Skipped the usage of {log.name}: its prompt often shrinks.", file=sys.stderr)
            continue
        for before, after in pairwise(log.requests):
            if counts := recorded_counts(before, after):
                generation = generation_of(parse_name(after.turn.model).base)
                generations[generation.label] = generation
                recorded[generation.label][number].append(counts)
    for label, by_log in sorted(recorded.items()):
        print_row(label, generations[label], map(span_ratios, by_log.values()))


def print_overheads(logs: list[History]) -> None:
    """Each log's first request, less the messages that it sent."""
    overheads = defaultdict(list)
    for log in logs:
        for first in log.requests[:1]:
            sent = sum(count_tokens(item.text) for item in first.items if role_of(item.kind) is Role.USER)
            overheads[log.agent].append(first.turn.input_tokens - sent)
    print("\n| Agent | Logs | Least | Most | Allowed |\n" + "|---" * 5 + "|")
    for agent, found in sorted(overheads.items()):
        print(f"| {agent} | {len(found)} | {min(found):,} | {max(found):,} | {AGENT_OVERHEAD.get(agent, 0):,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--tokenizer", action="append", default=[], metavar="MODEL=FILE")
    options = parser.parse_args()
    logs = list(read_logs(options.logs))
    if not logs:
        parser.error(f"{options.logs} holds no log that Handoff reads")

    print("| Model | Logs | Spans | Median | 95% | Most | Undercounted when held out | Factor | Spans over it |")
    print("|---" * 9 + "|")
    print_recorded(logs)
    for model, _, file in (option.partition("=") for option in options.tokenizer):
        count = counter_for(Path(file))
        by_log = (span_ratios((count_tokens(text), count(text)) for text in log.texts) for log in logs)
        print_row(model, generation_of(parse_name(model).base), by_log)
    print_overheads(logs)


if __name__ == "__main__":
    main()
