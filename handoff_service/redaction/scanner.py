"""Applying the rules to a text, on RE2, which takes time in proportion to the text whatever the pattern."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from math import log2
from typing import Any

import re2

from handoff_service.core.errors import invalid
from handoff_service.core.thread.redact import STAND_IN, Secret
from handoff_service.models.tokens import count_tokens
from handoff_service.redaction.rules import Rule, default_rules

_WORDY_CHARS_PER_TOKEN = 2.6
_LEAST_CONTEXT_BYTES = 4
_MOST_REMEMBERED = 100_000
_ENDING_BYTES = 8
_AUTOMATON_BYTES = 256 << 20
_ESCAPE = re.compile(rb"\\[nrt]|\\{1,7}(?=[\"'])")
_STAND_IN_BYTES = re.compile(STAND_IN.pattern.encode())
_HASH_OR_ID = re.compile(r"[0-9a-fA-F]+|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_PLACEHOLDER = re.compile(
    r"\$\{.*|\$\(.*|\$[A-Za-z_]+\d?|[<{\[].*[>}\]]|%\w+%|%\(?\w*\)?[sdv]|(.)\1*|/(?:home|Users|etc|opt|tmp|usr|var|run)/.*"
    r"|.*(?:;;;|\.\.\.|…|\*\*\*|(?i:xxxxx|redacted|your[_-]|placeholder|abcdefghijklmnopqrstuvwxyz)).*"
)


class Scanner:
    """Finds secrets by the default rules and a user's own `patterns`, apart from those that match an `exception`.

    It remembers the hashes of texts that held none, since a conversation's next request repeats nearly all of them.
    """

    def __init__(self, patterns: Sequence[str] = (), exceptions: Sequence[str] = ()) -> None:
        self._own = [Rule("custom", pattern) for pattern in patterns]
        self._exceptions = list(map(_compiled, exceptions))
        self._clean: set[int] = set()
        for pattern in patterns:
            _compiled(pattern)

    def __call__(self, text: str) -> list[Secret]:
        """Each secret in `text`, with the span of characters that it takes. They may overlap."""
        if hash(text) in self._clean:
            return []
        data = text.encode(errors="replace")
        # In JSON that a tool printed, an escaped line break would otherwise join the word after it.
        plain = _ESCAPE.sub(lambda match: b" " * len(match[0]), data) if b"\\" in data else data
        if b"[REDACTED:" in plain:  # a stand-in names its kind, which may read as "password:" and a value
            plain = _STAND_IN_BYTES.sub(lambda match: (b";" * (len(match[0]) - 2)).center(len(match[0])), plain)
        keywords, rule_numbers, rules = *_keyword_index(), default_rules()
        numbers = sorted({number for found in keywords.Match(plain) or () for number in rule_numbers[found]})
        spans: dict[tuple[int, int], str] = {}
        for rule in (*self._own, *(rules[number] for number in numbers)):
            for start, end in _spans(rule, plain if rule.keywords else data):
                if not any(exception.search(data[start:end]) for exception in self._exceptions):
                    spans.setdefault((start, end), rule.kind)
        if not spans:
            if len(self._clean) > _MOST_REMEMBERED:
                self._clean.clear()
            self._clean.add(hash(text))
        return _in_characters(spans, data, text)


class KnownSecrets:
    """Secrets that were found before, as `kinds` by value. Called on a text, it finds them there in one pass."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self.kinds = kinds
        self._kinds = {value.encode(errors="replace"): kind for value, kind in kinds.items()}
        self._lengths: dict[bytes, set[int]] = {}  # by ending, since keys of one kind start alike
        for data in self._kinds:
            self._lengths.setdefault(data[-_ENDING_BYTES:], set()).add(len(data))
        options = _options()
        options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, _AUTOMATON_BYTES
        endings = "|".join("".join(f"\\x{byte:02x}" for byte in ending) for ending in self._lengths)
        self._endings = re2.compile(endings.encode(), options) if kinds else None
        re2.purge()  # its cache would keep these parts of secrets after their thread is deleted

    def __call__(self, text: str) -> list[Secret]:
        if not self._endings:
            return []
        data, spans, start = text.encode(errors="replace"), {}, 0
        while match := self._endings.search(data, start):
            start, end = match.start() + 1, match.end()
            for length in self._lengths[match[0]]:
                if length <= end and (kind := self._kinds.get(data[end - length : end])):
                    spans[end - length, end] = kind
        return _in_characters(spans, data, text) if spans else []


@lru_cache(maxsize=16)
def scanner_for(patterns: tuple[str, ...] = (), exceptions: tuple[str, ...] = ()) -> Scanner:
    return Scanner(patterns, exceptions)


def _spans(rule: Rule, data: bytes) -> Iterator[tuple[int, int]]:
    pattern = _compiled(rule.pattern)
    groups = [rule.group] if rule.group else [*range(1, pattern.groups + 1), 0]
    for match in pattern.finditer(data):
        start, end = next((match.span(group) for group in groups if match.group(group)), (0, 0))
        secret, context = data[start:end].decode(errors="ignore"), len(match[0]) - (end - start)
        if secret and not STAND_IN.search(secret) and (not rule.keywords or _is_secret(rule, secret, context)):
            yield start, end


def _is_secret(rule: Rule, secret: str, context_bytes: int) -> bool:
    if len(secret) < 300 and _PLACEHOLDER.fullmatch(secret):
        return False
    if context_bytes < _LEAST_CONTEXT_BYTES and _HASH_OR_ID.fullmatch(secret):
        return False
    if _entropy(secret) < rule.least_entropy or (rule.unless and _compiled(rule.unless).search(secret.encode())):
        return False
    return not rule.not_words or len(secret) < _WORDY_CHARS_PER_TOKEN * count_tokens(secret)


def _entropy(text: str) -> float:
    return -sum(count / len(text) * log2(count / len(text)) for count in Counter(text).values())


def _in_characters(spans: dict[tuple[int, int], str], data: bytes, text: str) -> list[Secret]:
    places, chars, done = {}, 0, 0
    for offset in sorted({offset for span in spans for offset in span}):
        chars += len(data[done:offset].decode(errors="ignore"))
        places[offset], done = chars, offset
    return [Secret(kind, text[places[start] : places[end]], places[start]) for (start, end), kind in spans.items()]


@cache
def _keyword_index() -> tuple[Any, list[list[int]]]:
    """One automaton for all keywords, and for each keyword the numbers of its rules."""
    numbers: dict[str, list[int]] = {}
    for number, rule in enumerate(default_rules()):
        for keyword in rule.keywords:
            numbers.setdefault(keyword, []).append(number)
    options = _options()
    options.literal, options.case_sensitive = True, False
    index = re2.Set.SearchSet(options)
    for keyword in numbers:
        index.Add(keyword.encode())
    index.Compile()
    return index, list(numbers.values())


@lru_cache(maxsize=2_048)
def _compiled(pattern: str) -> Any:
    try:
        return re2.compile(pattern.encode(), _options())
    except re2.error as error:
        problem = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise invalid(f"the redaction pattern {pattern[:100]!r} is not valid RE2 syntax: {problem}") from None


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    return options
