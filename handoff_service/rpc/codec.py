"""Proto messages to the use cases' dataclasses and back, matched by field name."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import Enum
from functools import cache, partial
from typing import Any, TypeVar, get_args

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from handoff_service.core.errors import invalid
from handoff_service.core.identifiers import check_identifier, is_identifier_field
from handoff_service.core.serialise import api_fields, field_defaults

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_INT32_MAX = 2**31 - 1


def decode(cls: type[T], message: Message, path: str = "") -> T:
    """A field that is unset keeps the dataclass's default, and is required if there is none."""
    record: Any = cls
    hints = api_fields(record)
    values: dict[str, Any] = {}
    for field, value in message.ListFields():
        hint, name = hints[field.name], path + field.name
        if _is_map(field):
            values[field.name] = dict(sorted(value.items()))
        elif field.is_repeated:
            element = get_args(hint)[0]
            values[field.name] = tuple(_decoded(element, field, item, f"{name}[{n}]") for n, item in enumerate(value))
        else:
            values[field.name] = _decoded(hint, field, value, name)
    if missing := hints.keys() - values.keys() - field_defaults(record).keys():
        raise invalid(f"{path}{min(missing)} is required", field=path + min(missing))
    return cls(**values)


def encode(cls: type[M], value: object) -> M:
    return cls() if value is None else cls(**_fields(cls.DESCRIPTOR, value))


@cache
def enum_names(descriptor: Any) -> dict[int, str]:
    """By number, each value's name in lower case and without its enum's prefix. Unspecified is left out."""
    prefix = descriptor.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in descriptor.values if value.number}


@cache
def enum_numbers(descriptor: Any) -> dict[str, int]:
    return {name: number for number, name in enum_names(descriptor).items()}


def _is_map(field: Any) -> bool:
    return bool(field.is_repeated and field.message_type and field.message_type.GetOptions().map_entry)


def _decoded(hint: Any, field: Any, value: Any, name: str) -> Any:
    if hint is str:
        if is_identifier_field(field.name):
            check_identifier(name, value)
    elif field.enum_type:
        if value not in enum_names(field.enum_type):
            raise invalid(f"{name} is not a value that this release knows", field=name)
        return hint(enum_names(field.enum_type)[value])
    elif hint is datetime:
        try:
            return value.ToDatetime(UTC)
        except ValueError:
            raise invalid(f"{name} is not a valid time", field=name) from None
    elif field.message_type:
        return decode(hint, value, f"{name}.")
    elif field.type == FieldDescriptor.TYPE_INT32 and value < 0:
        raise invalid(f"{name} must not be negative", field=name)
    return value


def _fields(descriptor: Any, record: Any) -> dict[str, Any]:
    cls: Any = type(record)
    encoders = _encoders(descriptor, cls)
    return {name: encoder(value) for name, encoder in encoders if (value := getattr(record, name)) is not None}


@cache
def _encoders(descriptor: Any, cls: type) -> list[tuple[str, Callable[[Any], Any]]]:
    """For each field, how its value is made ready for the message. Asking a descriptor each time is slow."""
    fields = (descriptor.fields_by_name[name] for name in api_fields(cls))
    return [(it.name, partial(_each, _encoder(it)) if it.is_repeated else _encoder(it)) for it in fields]


def _encoder(field: Any) -> Callable[[Any], Any]:
    if field.enum_type:
        numbers = enum_numbers(field.enum_type)
        return lambda value: numbers[value.value] if isinstance(value, Enum) else value
    if field.type == FieldDescriptor.TYPE_INT32:
        return lambda value: max(-_INT32_MAX, min(value, _INT32_MAX))  # a log may report any number
    if message_type := field.message_type:
        return lambda value: value if isinstance(value, dict | datetime) else _fields(message_type, value)
    return lambda value: value


def _each(encoder: Callable[[Any], Any], values: Any) -> Any:
    return values if isinstance(values, dict) else list(map(encoder, values))
