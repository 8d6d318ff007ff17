"""Putting stand-ins in the place of secrets: in text, in JSON, and in whole items."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import compact_json, text_encoding, well_formed
from handoff_service.core.thread.items import PRIVATE_KINDS, Attachment, Item
from handoff_service.core.thread.redact import Redaction, Secret, is_distinctive
from handoff_service.redaction.scanner import KnownSecrets, Scanner

T = TypeVar("T")

_JSON_VALUE = re.compile(r'("(?:[^"\\]++|\\.)*+"|(?<![\d.eE+-])\d{6,}+(?![.eE]))(\s*+:\s*+)?')
_LONGEST_NAMED = 1_000
_OPAQUE_KEY = re.compile(r"(?i)signature$|^encrypted_|^(?:redactedContent|data|bytes|base64|file_data)$")
_OPAQUE = re.compile(r"[\w+/=-]{400,}")
_MEDIA = ("image/", "audio/", "video/", "application/pdf")
_NONE_KNOWN = KnownSecrets({})


def may_be_text(attachment: Attachment) -> bool:
    """Whether an attachment's bytes are scanned. A `.env` or a `.pem` seldom comes with a media type of text."""
    return not attachment.media_type.startswith(_MEDIA)


class Redactor:
    """Hides the secrets that `scanner` finds, and the `known` ones wherever they recur.

    `hidden` collects their kinds by value. Each method returns its very argument if that holds no secret.
    """

    def __init__(self, scanner: Scanner, known: KnownSecrets = _NONE_KNOWN) -> None:
        self.scanner = scanner
        self.known = known
        self.hidden: dict[str, str] = {}

    def taught(self) -> "Redactor | None":
        """A redactor that also knows what this one has hidden, if any of that is new."""
        new = {it: kind for it, kind in self.hidden.items() if it not in self.known.kinds and is_distinctive(it)}
        return Redactor(self.scanner, KnownSecrets({**self.known.kinds, **new})) if new else None

    def text(self, text: str, key: str = "") -> str:
        """`key` is the name of the field that holds `text`, which may be all that shows it to be a secret."""
        if not text or (key and _OPAQUE_KEY.search(key) and _OPAQUE.fullmatch(text)):
            return text
        found = [*self.known(text), *self.scanner(text), *self._named(text, key)]
        pieces, done = [], 0
        for secret in sorted(found, key=lambda it: (it.start, -len(it.value))):
            if secret.start >= done:
                kind = self.hidden.setdefault(secret.value, self.known.kinds.get(secret.value, secret.kind))
                pieces += [text[done : secret.start], Secret(kind, secret.value).stand_in]
            done = max(done, secret.start + len(secret.value))
        return "".join([*pieces, text[done:]]) if pieces else text

    def json_text(self, text: str) -> str:
        """As `text`, but JSON stays valid: each string or long number in it is redacted as what it stands for."""
        if not ("\\" in text or self.known(text) or self.scanner(text)):
            return text
        if not _is_json(text):
            return self.text(text)
        pieces, done, key, value_start = [], 0, "", 0
        for match in _JSON_VALUE.finditer(text):
            value = str(json.loads(match[1]))
            if (hidden := self.text(value, key if match.start() == value_start else "")) is not value:
                pieces += [text[done : match.start()], compact_json(well_formed(hidden))]
                done = match.end(1)
            key, value_start = value, match.end() if match[2] else 0
        return "".join([*pieces, text[done:]]) if pieces else text

    def content(self, data: bytes) -> bytes:
        """A file's bytes. A text in any encoding that holds a secret comes back as UTF-8."""
        text = data.decode(text_encoding(data), errors="replace")
        if "\0" in text[:1_000]:
            return data
        return data if (hidden := self.text(text)) is text else hidden.encode()

    def attachment(self, attachment: Attachment) -> Attachment:
        hidden = _changed(attachment, name=self.text(attachment.name), url=self.text(attachment.url))
        if attachment.data and may_be_text(attachment) and (data := self.content(attachment.data)) is not hidden.data:
            return replace(hidden, data=data, content_hash="", size_bytes=0)  # the hash would fetch the original
        return hidden

    def item(self, item: Item) -> Item:
        """Provider state is signed, so it cannot be changed: if it holds a secret, it is dropped."""
        call, state, original = item.call, item.state, item.original
        hidden = _changed(
            item,
            text=self.text(item.text),
            output=self._output(item.output),
            command=self.text(item.command),
            change=self.text(item.change),
            paths=_each(self.text, item.paths),
            attachments=_each(self.attachment, item.attachments),
            call=call and _changed(call, arguments=self.json_text(call.arguments)),
            original=original and _changed(original, parts=_each(self.json_text, original.parts)),
        )
        is_in_state = state and self.json_text(state.data_json) is not state.data_json
        if is_in_state or (hidden is not item and item.kind in PRIVATE_KINDS):
            return replace(hidden, state=None, original=None)
        return hidden

    def tool(self, tool: ToolDefinition) -> ToolDefinition:
        return _changed(
            tool,
            description=self.text(tool.description),
            parameters_json=self.json_text(tool.parameters_json),
            original_json=self.json_text(tool.original_json),
        )

    def _output(self, text: str) -> str:
        """Some formats send a tool's result as the JSON value that it spells, so that has to stay valid."""
        hidden = self.text(text)
        return hidden if hidden is text or _is_json(hidden) or not _is_json(text) else self.json_text(text)

    def _named(self, text: str, key: str) -> list[Secret]:
        if not key or len(text) > _LONGEST_NAMED or "\n" in text:
            return []
        start = len(key) + len(': "')
        found = self.scanner(f'{key}: "{text}"')
        within = (it for it in found if start <= it.start <= start + len(text) - len(it.value))
        return [it._replace(start=it.start - start) for it in within]


def learning(redactor: Redactor, work: Callable[[Redactor], T]) -> tuple[T, Redactor]:
    """The result of `work`, and the redactor that did it.

    A password is often known only by the name beside it in one place, so `work` is done again if it found a new secret.
    """
    result = work(redactor)
    taught = redactor.taught()
    return (work(taught), taught) if taught else (result, redactor)


def account(hidden: Mapping[str, str], positions: tuple[int, ...], user_text: str = "") -> Redaction:
    """The account of the `hidden` secrets. One that was spelled in two ways counts once."""
    stand_ins = {Secret(kind, value).stand_in: kind for value, kind in hidden.items()}
    return Redaction(len(stand_ins), tuple(sorted(set(stand_ins.values()))), positions, user_text)


def dropped_note(positions: list[int]) -> tuple[str, ...]:
    """The line of `not_carried` for the items whose provider state held a secret."""
    named = ", ".join(f"#{position}" for position in positions[-20:])
    return (f"signed reasoning or state that holds a secret ({len(positions)}): {named}",) if positions else ()


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list | str)
    except (ValueError, RecursionError):
        return False


def _changed(record: T, **fields: object) -> T:
    changes = {name: value for name, value in fields.items() if value is not getattr(record, name)}
    return replace(record, **changes) if changes else record  # type: ignore[type-var]


def _each(hide: Callable[[T], T], values: tuple[T, ...]) -> tuple[T, ...]:
    hidden = tuple(map(hide, values))
    return values if hidden == values else hidden
