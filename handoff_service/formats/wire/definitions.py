"""Tool definitions in any provider's shape."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from handoff_service.core.errors import invalid
from handoff_service.core.limits import Limits
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.formats.parsing.log import count_skip
from handoff_service.formats.parsing.values import (
    DEFAULT_LIMITS,
    Malformed,
    Record,
    first,
    label,
    mapping,
    plain,
    section,
    sequence,
    text,
    to_json,
)
from handoff_service.formats.wire.gemini.schema import json_schema
from handoff_service.formats.wire.table import WIRE_FORMATS

_JSON_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_NO_TOOL = frozenset({"functionCallingConfig", "function_calling_config"})


def read_tools(
    definitions: object, skipped: Counter[str] | None = None, limits: Limits = DEFAULT_LIMITS
) -> tuple[ToolDefinition, ...]:
    """Convert a list of definitions, a single one, or an object that lists them under `tools`.

    A malformed definition is counted in `skipped`; without `skipped`, it is an error.
    """
    tools: list[ToolDefinition] = []
    listed = section(definitions).get("tools", definitions)
    entries = listed if isinstance(listed, list | tuple) else () if listed is None else (listed,)
    for number, entry in enumerate(entries, 1):
        try:
            tools.extend([entry] if isinstance(entry, ToolDefinition) else _read(mapping(entry), limits))
        except Malformed:
            if skipped is None:
                raise invalid(f"tool definition {number} needs a name, and an object as its schema") from None
            count_skip(skipped, "malformed tool definition")
    return tuple(tools)


def _read(entry: Record, limits: Limits) -> Iterator[ToolDefinition]:
    format = next((name for name, it in WIRE_FORMATS.items() if it.owns_tool(entry)), "")

    def original(definition: ToolDefinition, value: object) -> ToolDefinition:
        return replace(definition, format=format, original_json=to_json(value, limits))

    kind = text(entry.get("type"))
    spec = mapping(first(entry, "function", "toolSpec") or entry)
    has_schema = first(spec, "parameters", *_JSON_SCHEMA_KEYS) is not None
    if kind not in ("", "function") and not has_schema:
        yield original(ToolDefinition(label(spec.get("name")) or kind, builtin=True), entry)
        for member in sequence(entry.get("tools")) if kind == "namespace" else ():
            if mapping(member).get("type") == "function":
                yield replace(_definition(mapping(member), limits), format=format, nested=True)
    elif kind or has_schema or spec is not entry or "name" in spec or "description" in spec:
        yield original(_definition(spec, limits), entry)
    else:
        for key, value in entry.items():
            if key in ("functionDeclarations", "function_declarations"):
                yield from (original(_definition(mapping(it), limits, gemini=True), it) for it in sequence(value))
            elif key not in _NO_TOOL and value is not None:
                yield original(ToolDefinition(key, builtin=True), {key: value})


def _definition(spec: Record, limits: Limits, gemini: bool = False) -> ToolDefinition:
    name, description = text(spec.get("name")), text(spec.get("description"))
    if not name:
        raise Malformed
    schema = mapping(plain(first(spec, *_JSON_SCHEMA_KEYS, "parameters") or {}, limits))
    if schema.keys() == {"json"}:
        schema = mapping(schema["json"])
    if (gemini and spec.get("parameters")) or schema.get("type") == "OBJECT":
        schema = json_schema(schema)
    definition = ToolDefinition(name, description, strict=spec.get("strict") is True)
    return replace(definition, parameters_json=to_json(schema, limits)) if schema else definition
