"""A model of Claude's prompt cache, by its documented rules, to tell what share of a request it would serve.

Entries never expire here, so the figures hold for requests that come within the cache's life of each other.
"""

import hashlib
import json
from collections.abc import Callable
from itertools import accumulate
from typing import Any

MARK = "cache_control"
MOST_MARKS = 4
LOOK_BACK = 20
LEAST_TOKENS = 4_096
"""The largest of the models' minimums: a shorter prefix is not cached."""


class PromptCache:
    """Remembers the prefix up to each mark, and finds one only within `LOOK_BACK` blocks of a later mark."""

    def __init__(self, tokens_of: Callable[[Any], float]) -> None:
        self._tokens_of = tokens_of
        self._written: set[bytes] = set()

    def send(self, payload: dict[str, Any]) -> tuple[float, float]:
        """The tokens of the request that are read from the cache, and all of its tokens."""
        sections = [("tools", payload.get("tools", [])), ("system", payload.get("system", []))]
        sections += [(message["role"], message["content"]) for message in payload["messages"]]
        blocks = [(role, block) for role, content in sections for block in _blocks(content)]
        marks = [n for n, (_, block) in enumerate(blocks) if MARK in block]
        if len(marks) > MOST_MARKS:
            raise ValueError(f"a request with {len(marks)} cache marks is refused")
        digest, prefixes = hashlib.sha256(), []
        for role, block in blocks:
            digest.update(json.dumps([role, _without_mark(block)]).encode())
            prefixes.append(digest.digest())
        sizes = list(accumulate(self._tokens_of(_without_mark(block)) for _, block in blocks))
        looked_at = (n for mark in marks for n in range(max(0, mark - LOOK_BACK + 1), mark + 1))
        read = max((sizes[n] for n in looked_at if prefixes[n] in self._written), default=0)
        self._written.update(prefixes[mark] for mark in marks if sizes[mark] >= LEAST_TOKENS)
        return read, sizes[-1]


def unmarked(payload: dict[str, Any]) -> dict[str, Any]:
    """The request as it would be with no marks, where a lone text is a string."""

    def plain(content: Any) -> Any:
        blocks = [_without_mark(block) for block in _blocks(content)]
        return blocks[0]["text"] if len(blocks) == 1 and blocks[0]["type"] == "text" else blocks

    messages = [message | {"content": plain(message["content"])} for message in payload["messages"]]
    return payload | {"messages": messages} | ({"system": plain(payload["system"])} if "system" in payload else {})


def _blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _without_mark(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key != MARK}
