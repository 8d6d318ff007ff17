"""Redacting what is about to be stored, where the settings ask for that."""

from collections.abc import Iterable
from dataclasses import replace

from handoff_service.core.thread.items import Attachment, Item
from handoff_service.models.media import with_hashes
from handoff_service.redaction.redactor import Redactor
from handoff_service.store.record_types import StoredCheckpoint
from handoff_service.usecases.common.service import Service


class StoringFilter:
    """What one write passes its content through. Without `redaction.before_storing` it lets everything pass."""

    def __init__(self, service: Service) -> None:
        self._redactor = Redactor(service.scanner) if service.settings.redaction.before_storing else None
        self._files: dict[str, Attachment] = {}

    @property
    def is_on(self) -> bool:
        return self._redactor is not None

    def learn(self, items: Iterable[Item]) -> None:
        """Read all of the write first, so that a secret which one item names is hidden in the others too."""
        if self._redactor:
            for item in items:
                self._redactor.item(with_hashes(item))
            self._redactor = self._redactor.taught() or self._redactor

    def text(self, text: str) -> str:
        return self._redactor.text(text) if self._redactor else text

    def json_text(self, text: str) -> str:
        return self._redactor.json_text(text) if self._redactor else text

    def admits(self, checkpoint: StoredCheckpoint) -> bool:
        """A checkpoint is signed or encrypted, so it cannot be redacted: it is stored as it is, or not at all."""
        return self.json_text(checkpoint.output_json) is checkpoint.output_json

    def item(self, item: Item) -> Item:
        if not self._redactor:
            return item
        item = with_hashes(replace(item, attachments=tuple(map(self._as_redacted, item.attachments))))
        hidden = self._redactor.item(item)
        pairs = zip(item.attachments, hidden.attachments, strict=True)
        self._files |= {old.content_hash: new for old, new in pairs if new.data is not old.data}
        return hidden

    def _as_redacted(self, file: Attachment) -> Attachment:
        """An export holds a file's bytes once, and after that only their hash."""
        earlier = None if file.data else self._files.get(file.content_hash)
        return replace(file, data=earlier.data, content_hash="", size_bytes=0) if earlier else file
