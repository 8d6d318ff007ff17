"""A request of any format, as labelled stretches of text in the order in which the model reads them."""

import json
import re
from collections.abc import Iterator
from typing import Any

_HOLDERS = ("text", "content", "parts", "output")
_FRAMING = ("role", "type")
_ENCODED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{2000,}+={0,2}")


def request_blocks(payload: str) -> list[tuple[str, str]]:
    """The system prompt and the tools come first, wherever the format puts them."""
    blocks: list[tuple[bool, str, str]] = []
    for key, value in json.loads(payload).items():
        if key in ("messages", "input", "contents") and isinstance(value, list):
            blocks += ((True, it.get("role") or it.get("type") or key, _text(it)) for it in value)
        elif key.startswith("tool"):
            blocks.append((False, key, _json(value)))
        else:
            blocks.append((False, key, _text(value)))
    return [(label, text) for _, label, text in sorted(blocks, key=lambda block: block[0])]


def _text(value: Any) -> str:
    return "\n\n".join(filter(None, _pieces(value)))


def _pieces(value: Any) -> Iterator[str]:
    """Text as it is, and whatever else a message holds as JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        yield from map(_text, value)
    elif isinstance(value, dict):
        if rest := {key: child for key, child in value.items() if key not in (*_HOLDERS, *_FRAMING)}:
            yield _json(rest)
        yield from (_text(value[key]) for key in _HOLDERS if key in value)
    elif value is not None:
        yield _json(value)


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return _ENCODED.sub(lambda data: f"[{len(data[0]):,} characters of base64]", text)
