"""A knowledge entry, and the rules for its wording."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from hashlib import blake2b
from typing import NamedTuple

from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.text import compact_json, one_line, printable

MAX_TEXT_CHARS = 1_200
MAX_TITLE_CHARS = 120
MAX_PROJECT_ENTRIES = 500
"""So many entries of the largest size still fit in one gRPC message."""
PROJECT_FULL = f"the project has {MAX_PROJECT_ENTRIES} entries, which is the most: delete some"

CATEGORY = r"\w[\w -]{0,29}"
NOTE, PREFERENCE, DECISION, TRAP = "note", "preference", "decision", "trap"
LINE_END = re.compile(r"\r\n|\r|\n")

_LEADING_BLANK_LINES = re.compile(r"\s*\n")


class Author(StrEnum):
    """Who wrote an entry."""

    PERSON = "person"
    MODEL = "model"
    CURATOR = "curator"


class Wording(NamedTuple):
    """What an entry says. No two entries of a project have the same."""

    category: str
    title: str
    text: str

    @classmethod
    def tidy(cls, category: str, title: str, text: str) -> "Wording":
        """Without the differences that an editor makes unasked: line ends, and space around the parts."""
        text = LINE_END.sub("\n", text).rstrip()
        blank = _LEADING_BLANK_LINES.match(text)
        return cls(
            " ".join(category.lower().split()) or NOTE, " ".join(title.split()), text[blank.end() if blank else 0 :]
        )

    @property
    def fingerprint(self) -> str:
        """Stored, and written to files, so it can never change."""
        return blake2b(compact_json(self).encode(), digest_size=5).hexdigest()

    @property
    def name(self) -> str:
        """For a message."""
        return f'"{one_line(self.title, MAX_TITLE_CHARS)}"'

    def checked(self) -> "Wording":
        for part, value, limit in (("title", self.title, MAX_TITLE_CHARS), ("text", self.text, MAX_TEXT_CHARS)):
            if not value:
                raise invalid(f"the entry has no {part}: give it one", field=part)
            if len(value) > limit:
                message = f"the entry's {part} has {len(value):,} characters: shorten it to {limit:,} or fewer"
                raise HandoffError(Reason.LIMIT_EXCEEDED, message, field=part, limit=limit, actual=len(value))
            if printable(value) != value:
                raise invalid(f"the entry's {part} holds a control character: remove it", field=part)
        if not re.fullmatch(CATEGORY, self.category):
            raise invalid("the category must be a word or two, of at most 30 letters and digits", field="category")
        return self


@dataclass(frozen=True, slots=True)
class KnowledgeEntry:
    """One standing note of a project."""

    entry_id: str
    project: str
    category: str
    title: str
    text: str
    author: Author
    create_time: datetime
    update_time: datetime
    shared: bool = False
    source_thread_id: str = ""
    source_item_id: str = ""

    @property
    def wording(self) -> Wording:
        return Wording(self.category, self.title, self.text)

    @property
    def is_protected(self) -> bool:
        """A person wrote it or chose to share it, so no model may change it."""
        return self.author is Author.PERSON or self.shared

    def reworded(self, wording: Wording, author: Author) -> "KnowledgeEntry":
        return replace(self, category=wording.category, title=wording.title, text=wording.text, author=author)


@dataclass(frozen=True, slots=True)
class WordingHistory:
    """The fingerprints of wordings that a project remembers, which tell an edit in a file from a stale copy.

    `retired` were deleted or reworded, oldest first. `filed` are held now and have been in a file. `imported` were the
    edits in the last file that was imported and has not been exported since.
    """

    retired: tuple[str, ...] = ()
    filed: tuple[str, ...] = ()
    imported: tuple[str, ...] = ()


def title_for(text: str) -> str:
    """For an entry that has no title of its own."""
    return one_line(text, MAX_TITLE_CHARS // 2)
