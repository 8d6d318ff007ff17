"""A message's outline: all of it but its content. Messages with one outline have the same templates."""

from collections.abc import Hashable
from enum import Enum
from typing import Any

_STATE_TYPES = ("thinking", "redacted_thinking", "reasoning")
_MOST_TOKENS = 200


class Gap(Enum):
    """Stands in an outline for a piece of content. Its value lists the kinds of hole that a template has for that."""

    TEXT = ("text", "output")
    ID = ("id",)
    ARGUMENTS = ("arguments", "input")
    STATE = ("state", "signature")

    __hash__ = object.__hash__  # an enum's own is slow


_STRING_GAPS = {
    **dict.fromkeys(("text", "content", "output"), Gap.TEXT),
    **dict.fromkeys(("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"), Gap.ID),
    "arguments": Gap.ARGUMENTS,
    "thoughtSignature": Gap.STATE,
}


def is_general(shape: tuple[Hashable, ...], holes: list[str]) -> bool:
    """Whether templates with these holes suit every message of that outline: one whole hole for each gap."""
    gaps = [next((gap for gap in Gap if hole in gap.value), None) for hole in holes if hole != "name"]
    return None not in gaps and all(gaps.count(gap) == shape.count(gap) for gap in Gap)


def outline(message: dict[str, Any]) -> tuple[Hashable, ...] | None:
    """None for a message that is large, holds long text of another kind, or is not made of JSON's own types."""
    tokens: list[Hashable] = []
    pending: list[Any] = [message]
    for value in pending:
        if type(value) is not dict or len(tokens) > _MOST_TOKENS:
            return None
        if value.get("type") in _STATE_TYPES:
            tokens += (value["type"], Gap.STATE, None)
            continue
        for key, child in value.items():
            kind = type(child)
            if kind is str:
                if key in _STRING_GAPS and child and not child.isspace() and not child.startswith('{"output":'):
                    child = _STRING_GAPS[key]
                elif len(child) > 100:
                    return None
            elif kind is list:
                pending += child
                child = (list, len(child))
            elif kind is dict:
                if key in ("input", "args"):
                    child = Gap.ARGUMENTS
                else:
                    pending.append(child)
                    child = dict
            elif child is not None:
                if kind is not bool and kind is not int:
                    return None
                child = (kind, child)
            tokens += (key, child)
        tokens.append(None)
    return tuple(tokens)
