"""Redacting a framework's own messages, whatever their classes, since an adapter sends those and not ours."""

import base64
from collections.abc import Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from handoff_service.core.thread.items import Attachment
from handoff_service.models.media import data_url_type, decoded
from handoff_service.redaction.redactor import Redactor, may_be_text

T = TypeVar("T")

_JSON_KEYS = frozenset({"arguments", "args"})
_BASE64_KEYS = frozenset({"data", "base64", "file_data", "bytes"})
_TYPE_KEYS = ("media_type", "mime_type", "mimeType")
_SEALS = ("signature", "encrypted_content")


class MessageRedactor:
    """Copies what holds a secret, in lists, mappings, dataclasses and pydantic models. Nothing is changed in place.

    A signed block cannot be changed, so one that holds a secret is left out of its list, and counted in `dropped`.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self.dropped = 0

    def value(self, value: Any, key: str = "", media_type: str = "") -> Any:
        """`key` and `media_type` are of the record that holds `value`."""
        if isinstance(value, str):
            return self._string(value, key, media_type)
        if isinstance(value, bytes):
            return self._content(value, media_type)
        if isinstance(value, list | tuple):
            pairs = [(it, self.value(it)) for it in value]
            if all(new is old for old, new in pairs):
                return value
            kept = [new for old, new in pairs if new is old or not _is_signed(old)]
            self.dropped += len(pairs) - len(kept)
            return kept if isinstance(value, list) else tuple(kept)
        parts = _parts(value)
        media_type = next((parts[name] for name in _TYPE_KEYS if isinstance(parts.get(name), str)), "")
        hidden = ((name, self.value(part, str(name), media_type)) for name, part in parts.items())
        changes = {name: part for name, part in hidden if part is not parts[name]}
        return _with(value, changes) if changes else value

    def _string(self, text: str, key: str, media_type: str) -> str:
        header = ""
        if text.startswith("data:") and ";base64," in text[:200]:
            media_type = data_url_type(text)
            header = f"data:{media_type};base64,"
        if header or (key in _BASE64_KEYS and not any(space in text for space in " \n")):
            if not may_be_text(Attachment(media_type=media_type)):
                return text
            if (data := decoded(text)) and (hidden := self._redactor.content(data)) is not data:
                return header + base64.b64encode(hidden).decode()
        return self._redactor.json_text(text) if key in _JSON_KEYS else self._redactor.text(text, key)

    def _content(self, data: bytes, media_type: str) -> bytes:
        return self._redactor.content(data) if data and may_be_text(Attachment(media_type=media_type)) else data


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return {}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return {**vars(value), **(value.model_extra or {})} if hasattr(value, "model_copy") else {}


def _with(value: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(value, Mapping):
        return {**value, **changes}
    if hasattr(value, "model_copy"):
        return value.model_copy(update=changes)
    changed = copy(value)
    for name, part in changes.items():
        object.__setattr__(changed, name, part)  # it may be frozen
    return changed


def _is_signed(block: object) -> bool:
    """Whether it is thinking with a signature, in a provider's shape or one that a framework wraps it in."""
    parts = _parts(block)
    layers = (parts, *(_parts(parts.get(name)) for name in ("extras", "value", "reasoning_content")))
    kinds = (str(layer.get("type") or layer.get("part_kind")) for layer in layers)
    is_thinking = any("thinking" in kind or "reasoning" in kind for kind in kinds)
    return is_thinking and any(layer.get(seal) for layer in layers for seal in _SEALS)
