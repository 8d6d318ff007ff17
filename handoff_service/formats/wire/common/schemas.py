"""A tool's JSON Schema in the form that all the providers take: a plain object at the top, and today's keywords."""

import re
from collections.abc import Iterator
from typing import Any

from handoff_service.core.errors import invalid
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.formats.wire.common.json_values import WRAPPER_KEY, parse
from handoff_service.formats.wire.common.names import tool_name
from handoff_service.formats.wire.common.turns import Json

_MAX_DEPTH = 100
_DEFINITIONS = ("$defs", "definitions")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_TOP = (*_COMBINERS, "not", "enum", "const", "$ref")
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", *_DEFINITIONS})
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalProperties", "contains", "not", "if", "then", "else", *_COMBINERS}
)


def parameters(tool: ToolDefinition) -> tuple[Json, bool]:
    """The schema, and whether it had to be loosened."""
    try:
        given = parse(tool.parameters_json.strip() or "{}", _MAX_DEPTH)[0]
    except ValueError as error:
        raise invalid(f"the parameters of tool {tool.name!r} are not usable JSON ({error}): fix its schema") from None
    if not isinstance(given, dict | None):
        raise invalid(f"the parameters of tool {tool.name!r} must be a JSON Schema object")
    schema: Json = _modernised(given or {})
    schema = _resolved(schema, schema)
    kind = schema.get("type", "object")
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        shared = {key: schema.pop(key) for key in _DEFINITIONS if key in schema}
        return {"type": "object", "properties": {WRAPPER_KEY: schema}, "required": [WRAPPER_KEY], **shared}, False
    return _flattened(schema), any(key in schema for key in _REFUSED_AT_TOP)


def rename_properties(schema: Json, legal: re.Pattern[str]) -> dict[str, str]:
    """Give each illegal property key a stand-in, in place and at every level. Returns the stand-ins by key."""
    objects = [it for it in levels(schema) if properties(it)]
    taken = {key for it in objects for key in it["properties"]}
    keys = {key: tool_name(key, legal, taken) for key in sorted(taken) if not legal.fullmatch(key)}
    for it in objects if keys else ():
        it["properties"] = {keys.get(key, key): value for key, value in it["properties"].items()}
        if "required" in it:
            it["required"] = [keys.get(key, key) for key in required(it)]
    return keys


def properties(schema: Json) -> Json:
    return _mapping(schema, "properties")


def required(schema: Json) -> list[str]:
    return [name for name in schema.get("required", ()) if isinstance(name, str)]


def definitions(schema: Json) -> Json:
    """A schema's definitions, each under the reference that leads to it."""
    return {f"#/{key}/{name}": each for key in _DEFINITIONS for name, each in _mapping(schema, key).items()}


def levels(schema: object) -> Iterator[Json]:
    """A schema and every schema within it."""
    if isinstance(schema, list):
        for each in schema:
            yield from levels(each)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                yield from levels(list(value.values()))
            elif key in _HOLD_SCHEMAS:
                yield from levels(value)


def _modernised(schema: Any) -> Any:
    """Older drafts' and OpenAPI's spellings rewritten at every level. Defaults and examples are data, and stay."""
    if isinstance(schema, list):
        return [_modernised(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    new: Json = {}
    for key, value in schema.items():
        if key == "$schema" or (value is None and key not in ("default", "const")):
            continue
        if key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            value = {name: _modernised(each) for name, each in value.items()}
        elif key in _HOLD_SCHEMAS:
            value = _modernised(value)
        new[key] = value
    if not isinstance(new.get("required", []), list):
        del new["required"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(new.get(exclusive), bool) and new.pop(exclusive) and bound in new:
            new[exclusive] = new.pop(bound)
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
    if isinstance(kind := new.get("type"), str):
        new["type"] = kind = kind.lower()
    if "array" in (kind if isinstance(kind, list) else [kind]):
        new.setdefault("items", {})
    return new


def _resolved(schema: Json, root: Json) -> Json:
    """`schema` with its reference to one of `root`'s definitions written out."""
    match str(schema.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(target := _mapping(root, section).get(name), dict):
            return target | {key: value for key, value in schema.items() if key != "$ref"}
    return schema


def _flattened(schema: Json) -> Json:
    """One object with the properties of all the top-level alternatives, requiring what all of them require."""
    choices = {name: [each] for name, each in properties(schema).items()}
    names = required(schema)
    for combiner in _COMBINERS:
        listed = schema.get(combiner)
        branches = [_resolved(b, schema) for b in listed if isinstance(b, dict)] if isinstance(listed, list) else []
        needed = all if combiner != "allOf" else any
        for branch in branches:
            names += [name for name in required(branch) if needed(name in required(other) for other in branches)]
            for name, each in properties(branch).items():
                if each not in choices.setdefault(name, []):
                    choices[name].append(each)
    flat = {key: value for key, value in schema.items() if key not in _REFUSED_AT_TOP}
    flat["type"] = "object"
    flat["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    if names:
        flat["required"] = list(dict.fromkeys(names))
    return flat


def _mapping(schema: Json, key: str) -> Json:
    value = schema.get(key)
    return value if isinstance(value, dict) else {}
