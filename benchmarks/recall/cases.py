"""Cases: a long log, cut at user messages as if the model were switched there, and the facts needed after each cut."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from handoff_service.core.errors import HandoffError
from handoff_service.core.thread.items import Item, Kind
from handoff_service.formats.importers import read_file
from handoff_service.models.tokens import count_tokens

Message = dict[str, Any]

SHORTEST_HISTORY = 48_000
"""In tokens: three times the default budget, so that a choice has to be made."""
MOST_CUTS = 12
FEWEST_FACTS = 3

_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_./-]{4,78}[A-Za-z0-9]")
_FACT = re.compile(r"[a-z][A-Z]|_|[a-z0-9]\.[a-z]{1,4}$|^(?=.*\d)[0-9a-f]{7,40}$")
_SHORTEST_FACT = 6
_UNREAD_KEYS = frozenset({"role", "type", "id", "tool_call_id", "name"})
_ROLES = {Kind.USER_MESSAGE: "user", Kind.ASSISTANT_MESSAGE: "assistant"}

tokens = cache(count_tokens)


class Cut(NamedTuple):
    """`messages[at]` is the new user message."""

    at: int
    facts: frozenset[str]


@dataclass(frozen=True)
class Case:
    """`messages` are in the OpenAI Chat format, which every peer reads. `path` is the file that they came from."""

    path: Path
    messages: list[Message]
    cuts: list[Cut]


def load_cases(folder: Path, shortest_history: int = SHORTEST_HISTORY, most_cuts: int = MOST_CUTS) -> list[Case]:
    """A case for each log or ready case file under `folder` that has a cut. Unreadable files are named on stderr."""
    cases = []
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".jsonl") and path.is_file()):
        try:
            case = _ready_case(path) or _case_of_log(path, shortest_history, most_cuts)
        except HandoffError as error:
            print(f"passed over {path}: {error}", file=sys.stderr)
            continue
        if case.cuts:
            cases.append(case)
    return cases


def texts(value: object) -> Iterator[str]:
    """What a model would read in a message or a list of them."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for child in value:
            yield from texts(child)
    elif isinstance(value, dict):
        for key, child in value.items():
            if key == "arguments" and isinstance(child, str):
                yield from texts(json.loads(child))
            elif key not in _UNREAD_KEYS or not isinstance(child, str):
                yield from texts(child)


@cache
def words(text: str) -> frozenset[str]:
    return frozenset("/".join(_WORD.findall(text)).split("/"))


def _ready_case(path: Path) -> Case | None:
    """A file of the form `{"messages": [...], "cuts": [{"at": 12, "facts": [...]}]}`."""
    try:
        data = json.loads(path.read_bytes())
        return Case(path, data["messages"], [Cut(cut["at"], frozenset(cut["facts"])) for cut in data["cuts"]])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _case_of_log(path: Path, shortest_history: int, most_cuts: int) -> Case:
    messages = list(_messages(event for event in read_file(path).events if isinstance(event, Item)))
    cuts = list(_cuts(messages, shortest_history))
    if len(cuts) > most_cuts:
        cuts = [cuts[n * len(cuts) // most_cuts] for n in range(most_cuts)]
    return Case(path, messages, cuts)


def _messages(items: Iterable[Item]) -> Iterator[Message]:
    for number, item in enumerate(items):
        if item.call and item.call.name:
            call_id, function = f"call_{number}", {"name": item.call.name, "arguments": _as_object(item.call.arguments)}
            calls = [{"id": call_id, "type": "function", "function": function}]
            yield {"role": "assistant", "content": None, "tool_calls": calls}
            yield {"role": "tool", "tool_call_id": call_id, "content": item.output}
        elif item.kind in _ROLES and item.text.strip():
            yield {"role": _ROLES[item.kind], "content": item.text}


def _as_object(arguments: str) -> str:
    try:
        if isinstance(json.loads(arguments), dict):
            return arguments
    except ValueError:
        pass
    return json.dumps({"input": arguments})


def _cuts(messages: list[Message], shortest_history: int) -> Iterator[Cut]:
    known: set[str] = set()
    size, answered = 0, False
    for at, message in enumerate(messages):
        if message["role"] == "user" and answered and known and size >= shortest_history:
            facts = _facts(messages, at, known)
            if len(facts) >= FEWEST_FACTS:
                yield Cut(at, facts)
        known |= _words_of(message)
        size += sum(map(tokens, texts(message)))
        answered = answered or (message["role"] == "assistant" and bool(message["content"]))


def _facts(messages: list[Message], at: int, known: set[str]) -> frozenset[str]:
    """The names that the agent wrote in this turn, and could only have had from the earlier history."""
    given, recalled = _words_of(messages[at]), set()
    for message in messages[at + 1 :]:
        if message["role"] == "user":
            break
        if message["role"] == "tool":
            given |= _words_of(message)
        else:
            recalled |= (_words_of(message) & known) - given
    return frozenset(word for word in recalled if len(word) >= _SHORTEST_FACT and _FACT.search(word))


def _words_of(message: Message) -> set[str]:
    return set().union(*map(words, texts(message)))
