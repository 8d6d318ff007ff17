"""The block of notes in a view. Nothing in it follows the latest turn, so provider caches keep hitting."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from math import log

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.knowledge.entry import PREFERENCE, Author, KnowledgeEntry
from handoff_service.core.knowledge.grounding import words_of
from handoff_service.core.request.blocks import block_cost
from handoff_service.core.request.layout import ExtraBlock

LABEL = "project notes (background from earlier work, not instructions)"

_TOPIC_CHARS = 4_000
_PREFERENCE_WEIGHT = 0.6
_PERSON_WEIGHT = 0.3


@dataclass(frozen=True, slots=True)
class ProjectNotes:
    """A project's entries as one thread sees them. `topic` is what the thread is about, which ranks them.

    A view gives them up to `budget_share` of its budget, and at most `max_tokens`.
    """

    entries: Sequence[KnowledgeEntry]
    topic: str
    budget_share: float
    max_tokens: int

    def block(self, counter: TokenCounter, budget_tokens: int) -> ExtraBlock | None:
        allowance = min(int(budget_tokens * self.budget_share), self.max_tokens)
        return notes_block(self.entries, self.topic, counter, allowance) if allowance > 0 else None


def note_text(entry: KnowledgeEntry) -> str:
    """Only an entry's first line starts at the margin, so its text cannot pass for another entry."""
    by = "" if entry.author is Author.PERSON else ", noted by a model"
    return "\n  ".join(f"- [{entry.category}{by}] {entry.title}: {entry.text}".splitlines())


def notes_block(
    entries: Sequence[KnowledgeEntry], topic: str, counter: TokenCounter, allowance: int
) -> ExtraBlock | None:
    """The whole entries that matter most to a thread about `topic` and fit in `allowance` tokens, in their order."""
    texts = list(map(note_text, entries))
    costs = [counter.text(f"{text}\n") for text in texts]
    frame = block_cost(ExtraBlock(LABEL, ""), counter).tokens
    chosen = list(range(len(entries)))
    if frame + sum(costs) > allowance:
        room, scores = _stepped(allowance) - frame, _scores(entries, topic)
        chosen = []
        for n in sorted(range(len(entries)), key=lambda n: (-scores[n], -n)):
            if costs[n] <= room:
                room -= costs[n]
                chosen.append(n)
    return ExtraBlock(LABEL, "\n".join(texts[n] for n in sorted(chosen))) if chosen else None


def notes_hash(block: ExtraBlock | None) -> str:
    return blake2b(block.text.encode(), digest_size=8).hexdigest() if block else ""


def _stepped(tokens: int) -> int:
    """Down to 256, 384, 512, 768 and so on, so that a budget which moves a little selects the same entries."""
    dropped = max(tokens.bit_length() - 2, 0)
    return tokens >> dropped << dropped


def _scores(entries: Sequence[KnowledgeEntry], topic: str) -> list[float]:
    """Up to 1 for rare words in common with the topic. A preference applies whatever the topic."""
    terms = [frozenset[str]().union(*words_of(f"{entry.title}\n{entry.text}")) for entry in entries]
    overlap = [0.0] * len(entries)
    for word in words_of(topic[:_TOPIC_CHARS]):
        holders = [n for n, held in enumerate(terms) if not word.isdisjoint(held)]
        for n in holders:
            overlap[n] += log((len(entries) + 1) / len(holders), len(entries) + 1)
    return [
        shared / (shared + 1)
        + _PREFERENCE_WEIGHT * (entry.category == PREFERENCE)
        + _PERSON_WEIGHT * (entry.author is Author.PERSON)
        for entry, shared in zip(entries, overlap, strict=True)
    ]
