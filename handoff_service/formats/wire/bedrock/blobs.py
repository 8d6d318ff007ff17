"""Bedrock's binary fields, which are base64 in JSON and `bytes` for boto3."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from handoff_service.formats.parsing.values import section


def holds_bytes(history: object) -> bool:
    """Whether a message list or a request body is written for boto3."""
    messages = history.get("messages") if isinstance(history, dict) else history
    return any(isinstance(holder[key], bytes | bytearray) for holder, key in _blobs(messages))


def decode_blobs(payload: dict[str, Any]) -> None:
    """Make a rendered request one that boto3 takes. It would encode base64 a second time."""
    for holder, key in _blobs(payload["messages"]):
        if isinstance(holder[key], str):
            holder[key] = base64.b64decode(holder[key], b"-_")


def _blobs(messages: object) -> Iterator[tuple[Any, str]]:
    """Each binary field, as the object that has it and its key."""
    for block in (block for message in _listed(messages) for block in _listed(message.get("content"))):
        yield from _blobs([block["toolResult"]]) if "toolResult" in block else ()
        places = [(section(section(value).get("source")), "bytes") for value in block.values()]
        places.append((section(block.get("reasoningContent")), "redactedContent"))
        yield from ((holder, key) for holder, key in places if key in holder)


def _listed(value: object) -> Iterable[dict[str, Any]]:
    return (it for it in value if isinstance(it, dict)) if isinstance(value, list | tuple) else ()
