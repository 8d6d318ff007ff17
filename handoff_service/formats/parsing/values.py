"""Typed access to untrusted JSON, and to the SDK objects that stand for it.

Content is read strictly: a wrong type raises `Malformed`, which is counted as a skip. Metadata is read leniently,
so that a strange timestamp never costs a message.
"""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from handoff_service.core.limits import Limits
from handoff_service.core.text import compact_json, well_formed

Record = dict[str, Any]

DEFAULT_LIMITS = Limits()
_MAX_COUNT = 2**31 - 1
_MAX_DIGITS = len(str(_MAX_COUNT))
_decode = json.JSONDecoder().raw_decode


class Malformed(Exception):
    """A record or block does not have the shape that its type promises."""


def text(value: object) -> str:
    if type(value) is str:
        return value if value.isascii() else well_formed(value)
    if value is None:
        return ""
    if isinstance(value, Enum):
        return text(value.value)
    if isinstance(value, str):
        return well_formed(str(value))
    raise Malformed


def mapping(value: object) -> Record:
    if type(value) is dict:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    dump = getattr(value, "model_dump", None)
    if callable(dump) and not isinstance(value, type):
        try:
            return mapping(dump(exclude_none=True, by_alias=True, warnings=False))
        except (TypeError, ValueError) as error:
            raise Malformed from error
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    raise Malformed


def sequence(value: object) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    if value is None:
        return ()
    raise Malformed


def label(value: object) -> str:
    """A name or an id, or "" for anything else."""
    return text(value) if isinstance(value, str) else ""


def section(value: object) -> Record:
    """An object of metadata, or an empty one for anything else."""
    try:
        return {} if value is None else mapping(value)
    except Malformed:
        return {}


def integer(value: object) -> int | None:
    if (isinstance(value, float) and value.is_integer()) or (
        isinstance(value, str) and len(value) <= _MAX_DIGITS and value.isdecimal()
    ):
        value = int(value)
    return value if type(value) is int and abs(value) <= _MAX_COUNT else None


def total(record: Record, *keys: str) -> int:
    """The sum of the token counts under `keys`."""
    counts = (integer(record.get(key)) for key in keys)
    return min(_MAX_COUNT, sum(count for count in counts if count and count > 0))


def first(record: Record, *keys: str) -> Any:
    """The first of `keys` that has a value: the same field goes by several names."""
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return None


def moment(value: object) -> datetime | None:
    """A time given as ISO 8601, or as seconds or milliseconds since 1970."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
        if isinstance(value, int | float) and value > 0:
            return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    return None


def plain(value: object, limits: Limits, depth: int = 1) -> Any:
    """A copy of `value` in JSON's own types. Bytes become base64, as they do on the wire."""
    if isinstance(value, Enum):
        return plain(value.value, limits, depth)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    limits.check("json_depth", depth, "JSON nesting")
    if isinstance(value, list | tuple):
        return [plain(child, limits, depth + 1) for child in value]
    try:
        record = mapping(value)
    except Malformed:
        return str(value)  # a date, a Decimal or a path in a tool's result
    return {str(key): plain(child, limits, depth + 1) for key, child in record.items()}


def to_json(value: object, limits: Limits) -> str:
    try:
        return well_formed(compact_json(plain(value, limits)))
    except (ValueError, RecursionError) as error:
        raise Malformed from error


def parse_json(source: str, limits: Limits) -> Any:
    """The value of JSON that was held in a string, or None if the string is something else."""
    source = source.strip()
    try:
        value, end = _decode(source)
    except RecursionError:
        refuse_depth(limits)
        return None
    except ValueError:
        return None
    return value if end == len(source) else None


def is_flat_ascii(value: object) -> bool:
    """Whether `value` is an object of ASCII strings and numbers, as most calls' arguments are, and needs no check."""
    if type(value) is not dict:
        return False
    for key, child in value.items():
        kind = type(child)
        if (not child.isascii() if kind is str else kind is dict or kind is list) or not key.isascii():
            return False
    return True


def check_depth(value: object, limits: Limits) -> None:
    """Refuse parsed JSON that is nested past the limit."""
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.json_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    refuse_depth(limits)


def refuse_depth(limits: Limits) -> None:
    limits.check("json_depth", limits.json_depth + 1, "JSON nesting")
