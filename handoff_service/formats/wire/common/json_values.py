"""JSON that every provider's parser takes."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from handoff_service.core.text import compact_json, well_formed
from handoff_service.formats.wire.common.turns import Json

WRAPPER_KEY = "input"
MAX_ARGUMENT_DEPTH = 30  # protobuf, which Gemini parses into, stops at 100 levels and spends three on each object
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _deeper_than(limit: int, value: object) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return any(isinstance(child, dict | list) for child in level)


def parse(text: str, max_depth: int) -> tuple[Any, str]:
    """The value and its text, both free of lone surrogates. Raises ValueError for anything but plain, shallow JSON."""
    text = well_formed(text)
    try:
        value = _DECODER.decode(text)
        too_deep = text.count("{") + text.count("[") > max_depth and _deeper_than(max_depth, value)
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"it nests more than {max_depth} levels deep")
    if _SURROGATE_ESCAPE.search(text) and (mended := well_formed(written := compact_json(value))) != written:
        return json.loads(mended), mended
    return value, text


def arguments_object(text: str, keys: Mapping[str, str] | None = None) -> tuple[Json, str]:
    """A call's arguments as an object and as its text. What is not a JSON object is wrapped in one, as a string.

    `keys` gives stand-ins for the keys that the target refuses.
    """
    if not text.strip():
        return {}, "{}"
    try:
        value, written = parse(text, MAX_ARGUMENT_DEPTH)
    except ValueError:
        pass
    else:
        if isinstance(value, dict):
            return (renamed := _renamed(value, keys), compact_json(renamed)) if keys else (value, written)
    wrapped = {WRAPPER_KEY: well_formed(text)}
    return wrapped, compact_json(wrapped)


def _renamed(value: Any, keys: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {keys.get(key, key): _renamed(child, keys) for key, child in value.items()}
    return [_renamed(child, keys) for child in value] if isinstance(value, list) else value
