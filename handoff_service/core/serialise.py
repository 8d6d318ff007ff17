"""Dataclasses to plain JSON values and back. The store, exports and the config file all use this one mapping.

A field that has its default is left out, so a field can be added without touching stored data. A default, once
released, can never change.
"""

import base64
import dataclasses
import types
from collections.abc import Callable
from datetime import datetime
from enum import Enum
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_Loader = Callable[[Any], Any]
_SCALARS = (str, int, float)


class RecordError(ValueError):
    """A value of the wrong shape. `path` leads to it."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def __str__(self) -> str:
        return f"{'.'.join(self.path)} {self.problem}".strip()


@cache
def field_types(cls: type) -> dict[str, Any]:
    """The fields of a dataclass or named tuple, with `X | None` read as `X`."""
    hints = get_type_hints(cls)
    return {name: get_args(hint)[0] if get_origin(hint) is types.UnionType else hint for name, hint in hints.items()}


@cache
def api_fields(cls: type) -> dict[str, Any]:
    """`field_types` without the fields that are marked `internal`, which have no counterpart in a proto message."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    internal = {it.name for it in fields if it.metadata.get("internal")}
    return {name: hint for name, hint in field_types(cls).items() if name not in internal}


@cache
def field_defaults(cls: type) -> dict[str, Any]:
    if not dataclasses.is_dataclass(cls):
        return dict(getattr(cls, "_field_defaults", {}))
    made = {f.name: f.default_factory() for f in dataclasses.fields(cls) if callable(f.default_factory)}
    return made | {f.name: f.default for f in dataclasses.fields(cls) if f.default is not dataclasses.MISSING}


def is_record(cls: Any) -> bool:
    return dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")


def dump(value: Any) -> Any:
    if value is None or isinstance(value, _SCALARS):
        return value
    cls: Any = type(value)
    if (fields := _dumped_fields(cls)) is not None:
        return {name: dump(field) for name, default in fields if (field := getattr(value, name)) != default}
    if isinstance(value, dict):
        return {key: dump(child) for key, child in value.items()}
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return [dump(child) for child in value]


@cache
def _dumped_fields(cls: type) -> list[tuple[str, Any]] | None:
    """Each field's name and its default, or a stand-in that equals no value. None for a class that is no record."""
    if not is_record(cls):
        return None
    return [(name, field_defaults(cls).get(name, dataclasses.MISSING)) for name in field_types(cls)]


def load(cls: type[T], value: object) -> T:
    """Raises `RecordError` for a missing field, an unknown one or a wrong type."""
    loaded: T = _loader(cast(Any, cls))(value)
    return loaded


@cache
def _loader(hint: Any) -> _Loader:
    origin = get_origin(hint)
    if origin is tuple:
        element = _loader(get_args(hint)[0])
        return lambda value: tuple(map(element, _expect(list, value)))
    if origin is dict:
        child = _loader(get_args(hint)[1])
        return lambda value: {key: _at(key, child, item) for key, item in _expect(dict, value).items()}
    if is_record(hint):
        return _record_loader(hint)
    if hint is float:
        return lambda value: float(value if type(value) is int else _expect(float, value))
    if issubclass(hint, Enum):
        return _parsed(hint, f"one of {', '.join(member.value for member in hint)}")
    if hint is datetime:
        return _parsed(datetime.fromisoformat, "a time")
    if hint is bytes:
        return _parsed(base64.b64decode, "base64")
    return lambda value: _expect(hint, value)


def _record_loader(cls: type) -> _Loader:
    loaders = {name: _loader(hint) for name, hint in field_types(cls).items()}
    required = loaders.keys() - field_defaults(cls).keys()
    optional = {name for name, hint in get_type_hints(cls).items() if get_origin(hint) is types.UnionType}
    as_given = {(name, hint) for name, hint in field_types(cls).items() if hint in (str, int, bool)}
    as_given |= {(name, types.NoneType) for name in optional}

    def load_record(value: Any) -> Any:
        given = _expect(dict, value)
        if unknown := given.keys() - loaders.keys():
            raise RecordError(f"has an unknown key {min(unknown)!r} (known: {', '.join(loaders)})")
        if missing := required - given.keys():
            raise RecordError(f"lacks {min(missing)!r}")
        return cls(**{k: v if (k, type(v)) in as_given else _at(k, loaders[k], v) for k, v in given.items()})

    return load_record


def _at(name: str, loader: _Loader, value: Any) -> Any:
    try:
        return loader(value)
    except RecordError as error:
        error.path.insert(0, name)
        raise


def _parsed(parse: Callable[[str], Any], expected: str) -> _Loader:
    def load_text(value: Any) -> Any:
        try:
            return parse(value)
        except (TypeError, ValueError):
            raise RecordError(f"must be {expected}") from None

    return load_text


def _expect(cls: type, value: Any) -> Any:
    if not isinstance(value, cls) or (cls is int and isinstance(value, bool)):
        raise RecordError(f"must be of type {cls.__name__}, not {type(value).__name__}")
    return value
