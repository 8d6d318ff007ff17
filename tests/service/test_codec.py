"""The codec matches fields by name when a call is made, so this finds a mismatch before a caller does."""

from enum import Enum
from typing import get_args, get_type_hints

import pytest

from handoff_service.core.serialise import api_fields, is_record
from handoff_service.rpc.codec import enum_numbers
from handoff_service.rpc.dispatch import METHODS


def mismatches(descriptor, cls):
    hints = api_fields(cls)
    yield from (f"{descriptor.name}.{name}" for name in hints.keys() ^ descriptor.fields_by_name.keys())
    for name in hints.keys() & descriptor.fields_by_name.keys():
        field, hint = descriptor.fields_by_name[name], element(hints[name])
        if field.enum_type:
            if not issubclass(hint, Enum) or {member.value for member in hint} != enum_numbers(field.enum_type).keys():
                yield field.enum_type.name
        elif is_record(hint):
            yield from mismatches(field.message_type, hint)


def element(hint):
    return get_args(hint)[0] if get_args(hint) else hint


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_use_case_has_exactly_the_fields_of_its_messages(method):
    found = list(mismatches(method.request_class.DESCRIPTOR, method.route.request_type))
    returned = element(get_type_hints(method.route.use_case)["return"])
    if returned is type(None):
        found += method.response_class.DESCRIPTOR.fields_by_name
    else:
        found += mismatches(method.response_class.DESCRIPTOR, returned)
    assert found == []
