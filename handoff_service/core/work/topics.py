"""The terms in which the work is recorded. They are stored with each item's features."""

from enum import IntEnum, StrEnum
from typing import NamedTuple


class Outcome(IntEnum):
    """How a call ended. `OK` means that no error showed. The numbers are stored."""

    OK = 0
    FAILED = 1
    REFUSED = 2
    UNFINISHED = 3


class Topic(StrEnum):
    """What a fact is about. The letters are stored."""

    CREATED = "c"
    WRITTEN = "w"
    """A whole file was written, and the call does not say whether it existed."""
    CHANGED = "e"
    DELETED = "d"
    READ = "r"
    RUN = "x"
    """A program that does more than look at or move files."""
    COMMIT = "g"
    BRANCH = "b"
    """Any other step in version control, such as a new branch, a push or a pull request."""
    LOOKUP = "l"
    ACTION = "a"
    """A call of any other tool that may have changed something."""
    STARTED = "s"
    """A command that may still run, and whose result then comes to a `POLL`."""
    POLL = "p"
    ERROR = "!"


class Fact(NamedTuple):
    """One thing that a tool call shows about the work, such as a changed file or an error.

    `key` is one line: a path, an error, a session's id, or a call's name, a tab and a hash of its arguments.
    """

    topic: Topic
    key: str
