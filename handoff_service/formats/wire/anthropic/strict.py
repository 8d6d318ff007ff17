"""Which tools Claude can enforce with `strict`. It compiles their schemas, and refuses a request that is beyond it."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from handoff_service.formats.wire.common.schemas import definitions, levels, properties, required
from handoff_service.formats.wire.common.turns import Json

# Each limit is for all of a request's strict tools together.
_MOST_TOOLS, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16
_REFUSED_KEYWORDS = frozenset(
    """minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength
    maxItems uniqueItems prefixItems contains oneOf not""".split()  # noqa: SIM905
)
_STRING_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_REFUSED_IN_PATTERN = re.compile(r"\(\?<?[=!]|\\[1-9bB]")  # look-arounds, back-references and word boundaries


def can_enforce(schemas: Sequence[Json]) -> bool:
    """Whether tools with these schemas may all be strict in one request."""
    if len(schemas) > _MOST_TOOLS:
        return False
    parts = [part for schema in schemas for part in levels(schema)]
    optional = sum(len(properties(part).keys() - required(part)) for part in parts)
    unions = sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts)
    return (
        optional <= _MOST_OPTIONAL
        and unions <= _MOST_UNIONS
        and all(map(_is_supported, parts))
        and all(map(_has_plain_references, schemas))
    )


def _is_supported(part: Json) -> bool:
    kind, choices = part.get("type"), part.get("enum")
    is_object = "object" in (kind if isinstance(kind, list) else [kind])
    return not (
        _REFUSED_KEYWORDS.intersection(part)
        or (is_object and part.get("additionalProperties") is not False)
        or part.get("minItems", 0) not in (0, 1)
        or ("format" in part and part["format"] not in _STRING_FORMATS)
        or _REFUSED_IN_PATTERN.search(str(part.get("pattern", "")))
        or (isinstance(choices, list) and any(isinstance(choice, list | dict) for choice in choices))
        or ("anyOf" in part and ("type" in part or "properties" in part))
        or ("allOf" in part and _references(part["allOf"]))
    )


def _has_plain_references(schema: Json) -> bool:
    """Whether every reference is to one of the schema's own definitions, and none leads back to itself."""
    graph = {reference: _references(definition) for reference, definition in definitions(schema).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return False
    return _references(schema) <= graph.keys()


def _references(schema: object) -> set[str]:
    return {str(part["$ref"]) for part in levels(schema) if "$ref" in part}
