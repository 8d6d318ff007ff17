"""Tool definitions as a target takes them.

`strict` is kept, in the tools' order, for as many as the target can enforce. Built-in tools and namespaces are kept in
their own format; elsewhere a namespace's functions stand alone.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import one_line, printable, well_formed
from handoff_service.formats.wire.common import names, schemas
from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.common.turns import Json, Tool

FUNCTIONS = "openai-functions"
"""The `format` of a definition that a chat request lists under `functions`."""

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_PORTABLE_KEYS = frozenset({"type", "name", "description", "strict", "function", "toolSpec", *_SCHEMA_KEYS})


def declare(
    definitions: Sequence[ToolDefinition], rules: Rules, as_recorded: bool = False
) -> tuple[list[Tool], list[str]]:
    """The tools as the target takes them, and a note on each that had to change.

    With `as_recorded`, a definition in the target's own format that needs no change keeps its spelling.
    """
    if not rules.has_tools:
        return [], ["tool definitions: the target takes none"] if definitions else []
    declared = {definition.name for definition in definitions}
    tools: dict[object, Tool] = {}
    notes: list[str] = []
    enforced: list[Json] = []
    for definition in definitions:
        is_own = definition.format == rules.format
        original: Json = json.loads(definition.original_json or "{}")
        if definition.builtin:
            if is_own and ("cachePoint" not in original or (rules.cache_mark and rules.marks_tool_traffic)):
                tools[len(tools)] = Tool(definition.name, "", {}, original=original, builtin=True)
            else:
                notes.append(
                    f"tool definition with no portable schema: tool {printable(one_line(definition.name, 60))}"
                )
            continue
        if definition.nested and is_own:
            continue
        tool, changes = _function(definition, rules, declared, enforced)
        if tool.name in tools:
            notes.append(f"a second definition of tool {definition.name!r}")
            continue
        if tool.strict:
            enforced.append(tool.schema)
        extra = {key: value for key, value in original.items() if key not in _PORTABLE_KEYS and value is not None}
        lost = [key for key in extra if key != rules.cache_mark and (key == "cache_control" or not is_own)]
        notes += changes + [f"the field {one_line(key, 60)!r} of tool definitions" for key in lost]
        tool = replace(tool, extra={key: value for key, value in extra.items() if key not in lost})
        if as_recorded and is_own and not (changes or lost) and tool.schema == json.loads(definition.parameters_json):
            tool = replace(tool, original=original)
        tools[tool.name] = tool
    return list(tools.values()), notes


def _function(
    definition: ToolDefinition, rules: Rules, declared: set[str], enforced: Sequence[Json]
) -> tuple[Tool, list[str]]:
    name = names.tool_name(definition.name, rules.tool_name, declared)
    schema, loosened = schemas.parameters(definition)
    keys = schemas.rename_properties(schema, rules.property_key) if rules.property_key else {}
    strict = definition.strict and not loosened and rules.can_enforce([*enforced, schema])
    notes = [
        f"the property {old!r} of tool {definition.name!r}: the target knows it as {new!r}" for old, new in keys.items()
    ]
    if definition.strict and not strict:
        notes.append(f"strict mode of tool {definition.name!r}: check its arguments yourself")
    if name != definition.name:
        notes.append(f"the name of tool {definition.name!r}: the target knows it as {name!r}")
    if loosened:
        notes.append(f"top-level conditions in the schema of tool {definition.name!r}: it is sent as one object")
    return Tool(name, well_formed(definition.description), schema, strict, property_keys=keys), notes
