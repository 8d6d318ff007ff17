"""The tags in which agents wrap the text that they inject."""

import re

_OPENING = re.compile(r"\s{0,20}<([A-Za-z][\w-]{0,40})[ >]")


def opening_tag(text: str) -> str:
    """The name of the tag that `text` starts with, if it also closes it."""
    match = _OPENING.match(text)
    return match[1] if match and f"</{match[1]}>" in text else ""


def inside(text: str, tag: str) -> str:
    _, _, rest = text.partition(f"<{tag}>")
    return rest.rpartition(f"</{tag}>")[0]


def without_leading(text: str, tags: frozenset[str]) -> str:
    """`text` after any elements at its start that are named in `tags`."""
    start = 0
    while (match := _OPENING.match(text, start)) and match[1] in tags:
        end = text.find(f"</{match[1]}>", start)
        if end < 0:
            break
        start = end + len(match[1]) + 3
    return text[start:].lstrip() if start else text


def without_trailing(text: str, tag: str) -> str:
    """`text` before any `tag` elements that are appended to it on lines of their own."""
    end = len(text)
    while text.endswith((f"</{tag}>", f"</{tag}>\n"), 0, end) and (start := text.rfind(f"\n<{tag}>", 0, end)) > 0:
        end = start - 1 if text[start - 1] == "\n" else start
    return text[:end]
