"""What an id may look like. Ids reach prompts, logs and indexes, so they are short and on one line."""

import re

from handoff_service.core.errors import invalid
from handoff_service.core.serialise import field_types

MAX_ID_CHARS = 200

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_PROVIDERS_OWN = frozenset({"call_id", "reply_id"})
"""Only ever stored inside an item, and of any length."""


def is_identifier_field(name: str) -> bool:
    return name in ("project", "model", "read_tool_name") or (name.endswith("_id") and name not in _PROVIDERS_OWN)


def check_identifier(name: str, value: str) -> None:
    if len(value) > MAX_ID_CHARS or _UNSAFE.search(value):
        raise invalid(f"{name} must be at most {MAX_ID_CHARS} characters, with no control character", field=name)


def check_identifiers(record: object) -> None:
    cls: type = type(record)
    for name in filter(is_identifier_field, field_types(cls)):
        check_identifier(name, getattr(record, name) or "")
