"""Letting a person at a terminal choose from a numbered list."""

import sys
from collections.abc import Sequence

from handoff_service.cli.output import say_stderr


def can_ask() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def pick(question: str, choices: Sequence[str]) -> int:
    """The index of the choice. Enter takes the first, and the end of input gives up as Ctrl-C does."""
    say_stderr(question)
    numbers = [str(number) for number in range(1, len(choices) + 1)]
    for number, choice in zip(numbers, choices, strict=True):
        say_stderr(f"{number:>3}  {choice}")
    while True:
        print("Number [1]: ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline()
        if not line:
            raise KeyboardInterrupt
        if (answer := line.decode(errors="replace").strip() or "1") in numbers:
            return numbers.index(answer)
