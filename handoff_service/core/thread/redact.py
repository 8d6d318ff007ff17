"""A secret's stand-in, and the account of what a request hides."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

STAND_IN = re.compile(r"\[REDACTED:([a-z0-9.-]{1,80}):([0-9a-f]{3,6})\]")

_UNGUESSABLE_CHARS = 20
_DISTINCTIVE = re.compile(r"(?=.*[A-Za-z])(?=.*[\d!#$%&*+=?@^~]).{8,}|.{16,}", re.DOTALL)
_LAYOUT = re.compile(r"\s|\\[nr]")


class Secret(NamedTuple):
    """A secret of some `kind`, found at the character `start` of a text."""

    kind: str
    value: str
    start: int = 0

    @property
    def stand_in(self) -> str:
        """A short secret gets a shorter hash, which too many guesses share for it to confirm one."""
        digest = blake2b(_LAYOUT.sub("", self.value).encode(errors="replace"), digest_size=3).hexdigest()
        return f"[REDACTED:{self.kind}:{digest if len(self.value) >= _UNGUESSABLE_CHARS else digest[:3]}]"


def is_distinctive(secret: str) -> bool:
    """Whether a secret can be looked for by itself. A mere word cannot, since it has other uses."""
    return bool(_DISTINCTIVE.fullmatch(secret))


@dataclass(frozen=True, slots=True)
class Redaction:
    """What is hidden from a request's receiver, whether it was sent or left to be read back.

    `count` is of different secrets, and `positions` are the items that hold any. `user_text` is the caller's new
    message as it was sent, if that held one.
    """

    count: int = 0
    kinds: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()
    user_text: str = ""
