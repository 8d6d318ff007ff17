"""Reading an agent's own settings. They only refine a default, so a file that cannot be read counts as empty."""

import json
import re
import tomllib
from pathlib import Path

from handoff_service.formats.parsing.values import Record, section

_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


def read_settings(*paths: Path) -> Record:
    """TOML files, or JSON files with comments, merged. A later one overrides an earlier one."""
    merged: Record = {}
    for path in paths:
        try:
            text = path.read_text("utf-8-sig")
            merged = merge(merged, tomllib.loads(text) if path.suffix == ".toml" else parse_json(text))
        except (OSError, ValueError, RecursionError):
            continue
    return merged


def parse_json(text: str) -> Record:
    try:
        return section(json.loads(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))))
    except (ValueError, RecursionError):
        return {}


def merge(base: Record, layer: Record) -> Record:
    return base | {
        key: merge(section(base.get(key)), value) if isinstance(value, dict) else value for key, value in layer.items()
    }


def setting(settings: Record, *keys: str) -> object:
    """The value under nested keys, or None."""
    value: object = settings
    for key in keys:
        value = section(value).get(key)
    return value


def size_setting(settings: Record, *keys: str) -> int:
    """As `setting`, for a number of tokens. Anything else is 0."""
    value = setting(settings, *keys)
    return value if type(value) is int and 0 < value < 2**31 else 0
