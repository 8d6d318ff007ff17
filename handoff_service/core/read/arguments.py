"""A tool's arguments as models really send them."""

import json
from collections.abc import Container
from typing import Any

from handoff_service.core.errors import invalid
from handoff_service.core.text import one_line, well_formed

_ABSENT = ("", "null", "none", "undefined")
_LARGEST = 2**31 - 1


class Arguments:
    """The arguments of one tool call. A null or an empty string is one left out, and a number may come as text."""

    def __init__(self, text: str) -> None:
        value: Any = text.strip() or "{}"
        try:
            for _ in range(2):  # some models encode the object twice
                value = json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict):
            raise invalid('the arguments must be one JSON object, such as {"item_id": "#42"}')
        self._values: dict[str, Any] = value

    def text(self, name: str) -> str:
        value = self._values.get(name)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, list | dict | bool):
            raise invalid(f"{name} must be a single string: make one call for each value")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return "" if value is None else well_formed(str(value)).strip()

    def name(self, name: str) -> str:
        """As `text`, but a word such as "null" means that it was left out."""
        text = self.text(name)
        return "" if text.lower() in _ABSENT else text

    def names(self, name: str) -> list[str]:
        """An argument that may hold several names, as a list or between commas, in lower case."""
        value = self._values.get(name)
        text = ",".join(map(str, value)) if isinstance(value, list) else self.name(name)
        return [part.strip() for part in well_formed(text).lower().split(",") if part.strip() not in _ABSENT]

    def count(self, name: str) -> int:
        text = self.name(name).removeprefix("#").replace(",", "").removesuffix(".0") or "0"
        if not (text.isascii() and text.isdigit()):
            raise invalid(f"{name} must be a whole number, 0 or more, not {one_line(text, 40)!r}")
        return min(int(text.lstrip("0")[:11] or "0"), _LARGEST)

    def other_than(self, known: Container[str]) -> list[str]:
        return [name for name, value in self._values.items() if name not in known and value is not None]

    def flag(self, name: str) -> bool:
        return str(self._values.get(name)).lower() in ("true", "1")
