"""Gemini's dialect of OpenAPI, in which its older tool definitions give their parameters."""

from typing import Any

from handoff_service.formats.parsing.values import label, mapping, text

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_SPELLINGS = {
    "any_of": "anyOf",
    "additional_properties": "additionalProperties",
    "property_ordering": "propertyOrdering",
    "ref": "$ref",
    "defs": "$defs",
    **{f"{key[:3]}_{key[3:].lower()}": key for key in _COUNTS},
}


def json_schema(schema: Any) -> Any:
    """Gemini's dialect of OpenAPI as JSON Schema. Only keywords change, never the names of properties."""
    if isinstance(schema, list):
        return [json_schema(option) for option in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {_SPELLINGS.get(key, key): value for key, value in schema.items()}
    converted.pop("propertyOrdering", None)
    for key, value in converted.items():
        if key in ("properties", "$defs"):
            converted[key] = {name: json_schema(child) for name, child in mapping(value).items()}
        elif key in ("items", "anyOf", "additionalProperties"):
            converted[key] = json_schema(value)
        elif key == "$ref":
            converted[key] = text(value).replace("#/defs/", "#/$defs/")
        elif key in _COUNTS and isinstance(value, str) and value.isdecimal() and len(value) < 20:
            converted[key] = int(value)
    nullable = converted.pop("nullable", False)
    if kind := label(converted.get("type")).lower():
        converted["type"] = [kind, "null"] if nullable else kind
        if kind == "type_unspecified":
            del converted["type"]
    elif nullable and isinstance(converted.get("anyOf"), list):
        converted["anyOf"].append({"type": "null"})
    return converted
