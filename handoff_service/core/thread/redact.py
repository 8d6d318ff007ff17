"""Replacing the secrets in a thread's text with stand-ins."""

import json
import re
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import NamedTuple

from handoff_service.core.text import compact_json

STAND_IN = re.compile(r"\[REDACTED:[a-z0-9.-]{1,80}:[0-9a-f]{3,6}\]")

_UNGUESSABLE_CHARS = 20
_DISTINCTIVE = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8,}|.{16,}", re.DOTALL)
_LAYOUT = re.compile(r"\s|\\[nr]")


class Secret(NamedTuple):
    """A secret of some `kind`, found at the character `start` of a text."""

    kind: str
    value: str
    start: int

    @property
    def stand_in(self) -> str:
        """A short secret gets a shorter hash, which too many guesses share for it to confirm one."""
        digest = blake2b(_LAYOUT.sub("", self.value).encode(errors="replace"), digest_size=3).hexdigest()
        return f"[REDACTED:{self.kind}:{digest if len(self.value) >= _UNGUESSABLE_CHARS else digest[:3]}]"


Scan = Callable[[str], list[Secret]]


class Redactor:
    """Hides the secrets that `scan` finds, and those that it has learnt, wherever they recur.

    A password is often known only by the name beside it, so `learn` all of a thread before hiding any of it. `known`
    maps each learnt secret to its stand-in, and `hidden` collects the stand-ins that were put in.
    """

    def __init__(self, scan: Scan, known: dict[str, str] | None = None) -> None:
        self._scan = scan
        self.known = dict(known or {})
        self.hidden: set[str] = set()

    def learn(self, text: str) -> list[Secret]:
        """The secrets in `text`. One that is a mere word is not learnt, or it would be hidden as a word too."""
        found = self._scan(text) if text else []
        for secret in found:
            if _DISTINCTIVE.fullmatch(secret.value):
                self.known.setdefault(secret.value, secret.stand_in)
        return found

    def text(self, text: str) -> str:
        spans = [(it.start, len(it.value), self.known.get(it.value) or it.stand_in) for it in self.learn(text)]
        pieces, done = [], 0
        for start, length, stand_in in sorted([*spans, *self._known_in(text)], key=lambda it: (it[0], -it[1])):
            if start >= done:
                pieces += [text[done:start], stand_in]
                self.hidden.add(stand_in)
            done = max(done, start + length)
        return "".join([*pieces, text[done:]]) if pieces else text

    def json_text(self, text: str) -> str:
        """As `text`, but JSON stays valid, and is written anew only if it held a secret."""
        plain = self.text(text)
        if plain is text and "\\" not in text:
            return text
        try:
            value = json.loads(text)
            hidden = self._value(value, "")
        except (ValueError, RecursionError):
            return plain
        return text if hidden == value else compact_json(hidden)

    def _value(self, value: object, key: str) -> object:
        if isinstance(value, dict):
            return {self.text(name): self._value(child, name) for name, child in value.items()}
        if isinstance(value, list):
            return [self._value(child, "") for child in value]
        if not isinstance(value, str):
            return value
        named = (
            (it for it in self.learn(f'"{key}": "{value}"') if it.value == value) if key and "\n" not in value else ()
        )
        if whole := next(iter(named), None):
            self.hidden.add(stand_in := self.known.get(value) or whole.stand_in)
            return stand_in
        return self.text(value)

    def _known_in(self, text: str) -> Iterator[tuple[int, int, str]]:
        for value, stand_in in self.known.items():
            start = text.find(value)
            while start >= 0:
                yield start, len(value), stand_in
                start = text.find(value, start + len(value))
