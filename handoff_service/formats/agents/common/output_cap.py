"""Fitting a file to what an agent's tools return in one call."""

from collections.abc import Iterator
from dataclasses import dataclass

_LINE_NUMBER_BYTES = 8


@dataclass(frozen=True, slots=True)
class OutputCap:
    """The most that an agent passes from a tool to its model: in all, in lines, and in characters of one line."""

    bytes: int
    lines: int = 2_000
    line_chars: int = 2_000

    def folded(self, text: str) -> str:
        """`text` with each line that is too long broken, after a space where there is one near."""
        return "\n".join(piece for line in text.split("\n") for piece in self._pieces(line))

    def share(self, text: str) -> float:
        """How much of the cap a folded text takes. Above 1, it needs more than one call."""
        lines = text.split("\n")
        return max(sum(map(_size, lines)) / self.bytes, len(lines) / self.lines)

    def parts(self, text: str) -> list[tuple[int, int]]:
        """The first and last line number of each call that it takes to read a folded text."""
        lines, parts, first, size = text.split("\n"), [], 1, 0
        for number, line in enumerate(lines, 1):
            size += _size(line)
            if number > first and (size > self.bytes or number - first == self.lines):
                parts.append((first, number - 1))
                first, size = number, _size(line)
        return [*parts, (first, len(lines))]

    def _pieces(self, line: str) -> Iterator[str]:
        width = self.line_chars if max(line, default="") <= "\uffff" else self.line_chars // 2  # agents count UTF-16
        width, start = max(2, min(width, self.bytes // 4)), 0
        while len(line) - start > width:
            end = line.rfind(" ", start + width // 2, start + width) + 1 or start + width
            yield line[start:end]
            start = end
        yield line[start:]


def _size(line: str) -> int:
    return len(line.encode()) + _LINE_NUMBER_BYTES
