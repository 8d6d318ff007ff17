"""What a stored thread's items are once redacted, worked out once so that a clean item costs next to nothing."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from handoff_service.core.knowledge.block import ProjectNotes
from handoff_service.core.knowledge.entry import KnowledgeEntry
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.thread.digest import digest
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.core.thread.redact import Redaction
from handoff_service.models.tokens import count_tokens
from handoff_service.redaction.redactor import Redactor, account, dropped_note
from handoff_service.redaction.scanner import KnownSecrets

_POSITION = attrgetter("position")
_ENTRY_BYTES = 120
_HOLDER_BYTES = 2_000


class Holder(NamedTuple):
    """An item that holds secrets, as it is redacted, with its metadata, its search terms and what is `hidden`."""

    item: Item
    meta: StoredItemMeta
    terms: frozenset[int]
    hidden: Mapping[str, str]
    lost_state: bool

    @property
    def weight(self) -> int:
        return _HOLDER_BYTES + 8 * self.meta.chars + sum(len(it.data) for it in self.item.attachments)


@dataclass(slots=True)
class ThreadSecrets:
    """The secrets in a thread at one `version`. By position, `hashes` has the hash of each item that was scanned."""

    known: KnownSecrets
    version: int = 0
    hashes: dict[int, int] = field(default_factory=dict)
    holders: dict[int, Holder] = field(default_factory=dict)

    @property
    def weight(self) -> int:
        """About how many bytes this takes in memory."""
        held = sum(holder.weight for holder in self.holders.values())
        return _ENTRY_BYTES * (1 + len(self.hashes) + len(self.known.kinds)) + held

    def scan(self, redactor: Redactor, items: Iterable[tuple[StoredItemMeta, Item]]) -> None:
        """Note what `items` hold, in this and in `redactor.hidden`."""
        for meta, item in items:
            own = Redactor(redactor.scanner, redactor.known)
            hidden = own.item(item)
            self.hashes[meta.position] = hash(item)
            self.holders.pop(meta.position, None)
            if hidden is not item:
                made = digest(hidden, count_tokens)
                files = tuple(map(own.attachment, meta.attachments))
                meta = meta._replace(chars=made.chars, size=made.size, features=made.features, attachments=files)
                lost_state = bool(item.state and not hidden.state)
                self.holders[meta.position] = Holder(hidden, meta, frozenset(made.terms), own.hidden, lost_state)
                for value, kind in own.hidden.items():
                    redactor.hidden.setdefault(value, kind)


class Filter:
    """What one call passes a thread's content through on its way to a model. This one lets everything pass.

    `known` stays the same object for as long as the thread shows no new secret.
    """

    holders: Mapping[int, Holder] = {}
    known: KnownSecrets | None = None

    def text(self, text: str) -> str:
        return text

    def json_text(self, text: str) -> str:
        return text

    def item(self, item: Item) -> Item:
        return item

    def target(self, target: ResolvedTarget) -> ResolvedTarget:
        return replace(target, tools=self.tools(target.tools))

    def tools(self, tools: tuple[ToolDefinition, ...]) -> tuple[ToolDefinition, ...]:
        return tools

    def account(self, user_text: str) -> Redaction | None:
        return None

    def items(self, items: Mapping[int, Item]) -> dict[int, Item]:
        return {position: self.item(item) for position, item in items.items()}

    def metas(self, metas: Sequence[StoredItemMeta]) -> Sequence[StoredItemMeta]:
        """`metas`, which are in order, with the sizes and features of what is sent."""
        if not self.holders:
            return metas
        shown = list(metas)
        for position, holder in self.holders.items():
            index = bisect_left(shown, position, key=_POSITION)
            if index < len(shown) and shown[index].position == position:
                shown[index] = holder.meta
        return shown

    def entry(self, entry: KnowledgeEntry) -> KnowledgeEntry:
        return replace(entry, title=self.text(entry.title), text=self.text(entry.text))

    def notes(self, notes: ProjectNotes | None) -> ProjectNotes | None:
        return notes and replace(notes, entries=list(map(self.entry, notes.entries)))

    def blocks(self, blocks: Mapping[str, ExtraBlock]) -> dict[str, ExtraBlock]:
        return {name: replace(block, text=self.text(block.text)) for name, block in blocks.items()}

    def secret_counts(self) -> dict[int, int]:
        """By position, how many different secrets an item holds."""
        return {position: len(holder.hidden) for position, holder in self.holders.items()}

    def not_carried(self, since: int = 0) -> tuple[str, ...]:
        return dropped_note(sorted(at for at, it in self.holders.items() if it.lost_state and at >= since))


class SecretFilter(Filter):
    """The filter that redacts. An item that is not exactly as it was when scanned is scanned again."""

    def __init__(self, redactor: Redactor, secrets: ThreadSecrets) -> None:
        self.redactor = redactor
        self.holders, self.known = secrets.holders, secrets.known
        self._hashes = secrets.hashes

    def text(self, text: str) -> str:
        return self.redactor.text(text)

    def json_text(self, text: str) -> str:
        return self.redactor.json_text(text)

    def item(self, item: Item) -> Item:
        if self._hashes.get(item.position) != hash(item):
            return self.redactor.item(item)
        return holder.item if (holder := self.holders.get(item.position)) else item

    def tools(self, tools: tuple[ToolDefinition, ...]) -> tuple[ToolDefinition, ...]:
        return tuple(map(self.redactor.tool, tools))

    def account(self, user_text: str) -> Redaction:
        sent = self.text(user_text)
        hidden = {value: kind for holder in self.holders.values() for value, kind in holder.hidden.items()}
        return account(self.redactor.hidden | hidden, tuple(sorted(self.holders)), "" if sent is user_text else sent)
