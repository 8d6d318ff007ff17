"""Holding what a model writes to the item that it cites.

A preference must cite a user message, a decision a message or a plan, and a trap or a note any item that was shown. A
proposal is refused if under half of its words are in that item, so a bare "yes, always" cannot become a preference.
Negation is recognised in English, Chinese and Japanese.
"""

import re
from collections.abc import Sequence

from handoff_service.core.errors import invalid
from handoff_service.core.knowledge.entry import DECISION, NOTE, PREFERENCE, TRAP, Wording, title_for
from handoff_service.core.selection.matching import FILLER
from handoff_service.core.thread.features import terms_by_word
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.projection import reference

MESSAGES = (Kind.USER_MESSAGE, Kind.ASSISTANT_MESSAGE)

_SOURCES = {PREFERENCE: (Kind.USER_MESSAGE,), DECISION: (*MESSAGES, Kind.PLAN)}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|[\r\n]+")
_QUOTED = re.compile(r"^ *(`{3,}|~{3,}).*?(?:^ *\1|\Z)|^ *>[^\n]*", re.MULTILINE | re.DOTALL)
_NEGATION = re.compile(
    r"\b(?:no|not|never|none|nothing|neither|nor|cannot|dont|without|instead|rather|than|over|against|except|unless"
    r"|(?:avoid|stop|drop|reject|forbid|abandon|replac)\w*)\b|n['\u2019]t\b|[不没别勿无非]|ない|ません",
    re.IGNORECASE,
)
_MOST_CHARS = 64_000
_MOST_SENTENCES = 4


def words_of(text: str) -> list[frozenset[str]]:
    """The terms of each word that means something. In a script without spaces, each term is a word."""
    words: list[frozenset[str]] = []
    for signs in terms_by_word(text):
        terms = frozenset(signs) - FILLER
        words += map(frozenset, terms) if len(terms) > 4 else [terms]
    return list(dict.fromkeys(filter(None, words)))


def restates(text: str, source: str) -> bool:
    """Whether at least half of the words of `text` are in `source`."""
    words = words_of(text)
    return 2 * len(_missing(words, _terms(source))) <= len(words) and (bool(words) or text in source)


def model_wording(proposed: Wording, source: Item) -> Wording:
    """The entry to store for a model's proposal. A preference is stored in the user's own sentences."""
    category, title, text = proposed.checked()
    if category not in (PREFERENCE, DECISION, TRAP):
        category = NOTE
    cited = reference(source.position)
    if source.kind not in _SOURCES.get(category, Kind):
        who = "the user said" if category == PREFERENCE else "a message or a plan says"
        raise invalid(f"a {category} must rest on what {who}, which {cited} is not: cite that item, or call it a trap")
    if category == PREFERENCE:
        said = _sentences_behind(text, source.text)
        if not restates(text, said):
            raise invalid(f"the user did not say this in {cited}: cite the message where they did, and quote it")
        title, text = title if _is_word_of(title, said) else title_for(said), said
    return Wording.tidy(category, title, text).checked()


def faithful(wording: Wording, source: str) -> Wording:
    """Shared words do not show which way a sentence points, so one that rules something out is quoted, not reworded."""
    said = _sentences_behind(wording.text, source)
    if _NEGATION.search(f"{wording.text}\n{said}"):
        if not restates(wording.text, said):
            raise invalid("it rules something out, or its source does, and no sentence there can be quoted for it")
        wording = wording._replace(text=said)
    return titled(wording, source).checked()


def reverses(text: str, source: str) -> bool:
    """Whether only one of `text` and the sentences behind it rules something out."""
    return bool(_NEGATION.search(text)) != bool(_NEGATION.search(_sentences_behind(text, source)))


def titled(wording: Wording, source: str) -> Wording:
    """With the start of its text as its title, unless the model's title can say nothing more or else."""
    _, title, text = wording
    words = words_of(title)
    shortens = words and not _missing(words, _terms(text) & _terms(source))
    if _is_word_of(title, source) or (shortens and not _NEGATION.search(f"{title}\n{text}")):
        return wording
    return wording._replace(title=title_for(text))


def _is_word_of(title: str, source: str) -> bool:
    """One word names a subject. Two can reverse a sentence, as "use tabs" does "Do not use tabs"."""
    words = words_of(title)
    return title.isalnum() and len(words) == 1 and words[0] <= _terms(source)


def _sentences_behind(text: str, message: str) -> str:
    """The few whole sentences of `message` that cover most of `text`. What the user only quoted is left out."""
    sentences = [part.strip() for part in _SENTENCE_END.split(_QUOTED.sub("", message[:_MOST_CHARS]))]
    terms = list(map(_terms, sentences))
    missing, chosen = words_of(text), set[int]()
    while len(chosen) < _MOST_SENTENCES:
        best = min(range(len(terms)), key=lambda n: (len(_missing(missing, terms[n])), len(terms[n])))
        left = _missing(missing, terms[best])
        if len(missing) - len(left) < (2 if chosen else 1):  # one word in common may be chance
            break
        missing = left
        chosen.add(best)
    return " ".join(sentences[n] for n in sorted(chosen))


def _terms(text: str) -> frozenset[str]:
    return frozenset("".join(terms_by_word(text)))


def _missing(words: Sequence[frozenset[str]], terms: frozenset[str]) -> list[frozenset[str]]:
    return [word for word in words if word.isdisjoint(terms)]
