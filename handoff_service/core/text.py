"""Small rules about text that every layer shares."""

import json
import re
from collections.abc import Iterator

LONG_TEXT_CHARS = 1 << 18

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def text_encoding(data: bytes) -> str:
    """The codec of a file that starts with `data`: UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return json.detect_encoding(data)


def well_formed(text: str) -> str:
    """`text` with each lone surrogate replaced by U+FFFD, so that it can be encoded."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def compact_json(value: object) -> str:
    return _COMPACT.encode(value)


def json_bytes(value: object) -> int:
    """The UTF-8 length of `value` as JSON, with non-ASCII characters unescaped."""
    if type(value) is str and len(value) > LONG_TEXT_CHARS:
        return sum(map(len, json_pieces(value)))
    return len(compact_json(value).encode())


def json_pieces(value: object) -> Iterator[bytes]:
    """`compact_json` as UTF-8, a long string a slice at a time. One emoji makes a copy take four bytes a character."""
    if isinstance(value, dict) and value:
        for number, (key, child) in enumerate(value.items()):
            yield f"{',' if number else '{'}{compact_json(key)}:".encode()
            yield from json_pieces(child)
        yield b"}"
    elif isinstance(value, str):
        yield b'"'
        for start in range(0, len(value), LONG_TEXT_CHARS):
            yield compact_json(value[start : start + LONG_TEXT_CHARS])[1:-1].encode()
        yield b'"'
    else:
        yield compact_json(value).encode()


def one_line(text: str, limit: int) -> str:
    """The start of `text` on a single line of at most `limit` characters."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def printable(text: str) -> str:
    """`text` with the characters that drive a terminal written as JSON-style escapes. Tabs and newlines stay."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
