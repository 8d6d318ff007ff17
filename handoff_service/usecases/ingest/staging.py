"""A log read, counted and packed into a scratch file, so that the transaction that stores it only has to write."""

import pickle
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path
from typing import Self

import anyio

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.handoff.unnest import Unnester
from handoff_service.core.limits import MIB, Limits
from handoff_service.core.text import one_line, printable
from handoff_service.core.thread.erasure import TITLE_CHARS
from handoff_service.core.thread.items import Item, Kind
from handoff_service.core.thread.model import ProviderTurn
from handoff_service.formats.importers import Log, LogInfo, read_upload
from handoff_service.store import bulk
from handoff_service.store.claims import BATCH_BYTES, BATCH_ROWS
from handoff_service.store.packing import PackedItem
from handoff_service.store.record_types import TURNS
from handoff_service.store.tables.records import RawRecord
from handoff_service.usecases.ingest.redaction import StoringFilter
from handoff_service.usecases.ingest.writer import packed

_SPOOLED_BYTES = 8 * MIB


@dataclass
class ImportProgress:
    """Shared with the reading thread, which stops at its next check or report once the `with` block ends."""

    done: float = 0.0
    cancelled: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancelled = True

    def check(self) -> None:
        bulk.pause()
        if self.cancelled:
            raise HandoffError(Reason.CANCELLED, "the call was cancelled")

    def stage(self, start: float, end: float) -> Callable[[float], None]:
        def report(share: float) -> None:
            self.check()
            self.done = start + (end - start) * share

        return report


@dataclass
class Page:
    """A batch of a log's items and records, packed and ready to store.

    `echoes` maps the id of each item that repeats a handoff to the thread that the handoff came from.
    """

    items: list[PackedItem] = field(default_factory=list)
    echoes: dict[str, str] = field(default_factory=dict)
    records: list[RawRecord] = field(default_factory=list)
    size: int = 0


class Spool:
    """Pages in an unnamed file of our own, which is why pickle is safe here."""

    def __init__(self, limits: Limits, progress: ImportProgress) -> None:
        self.item_count = 0
        self._limits = limits
        self._progress = progress
        self._file = tempfile.SpooledTemporaryFile(_SPOOLED_BYTES)  # noqa: SIM115 - closed by `close`
        self._page = Page()
        self._page_count = 0

    def add_item(self, item: PackedItem, echo_of: str = "") -> None:
        self._progress.check()
        self.item_count += 1
        self._limits.check("thread_items", self.item_count, "the number of items in the log")
        self._page.items.append(item)
        if echo_of:
            self._page.echoes[item.item_id] = echo_of
        self._grew(item.size)

    def add_record(self, record: RawRecord) -> None:
        self._page.records.append(record)
        self._grew(len(record.body))

    async def pages(self, report: Callable[[float], None] = lambda _: None) -> AsyncIterator[Page]:
        self._file.seek(0)
        for number in range(self._page_count):
            yield await anyio.to_thread.run_sync(pickle.load, self._file)
            report((number + 1) / (self._page_count + 1))
        yield self._page

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._page, self._page_count, self.item_count = Page(), 0, 0

    def close(self) -> None:
        self._file.close()

    def _grew(self, size: int) -> None:
        page = self._page
        page.size += size
        if page.size > BATCH_BYTES or len(page.items) + len(page.records) >= BATCH_ROWS:
            pickle.dump(page, self._file, pickle.HIGHEST_PROTOCOL)
            self._page, self._page_count = Page(), self._page_count + 1


@dataclass
class Staged:
    """What is known of a log besides its pages.

    An item's id is `prefix` and a hash of all that was said and called up to it. So a log that has grown repeats its
    old ids, and one that was rewound parts from them where it branched. `opening_id` is the first user message's id,
    and `content` hashes the results as well. The log `continues` a thread if it starts from a proven handoff of it.
    """

    info: LogInfo
    provider_thread_id: str
    prefix: str
    opening_id: str = ""
    tip_id: str = ""
    content: str = ""
    first_words: str = ""
    last_turn: ProviderTurn | None = None
    continues: str = ""


def stage_log(
    path: Path,
    unnester: Unnester,
    spool: Spool,
    limits: Limits,
    report: Callable[[float], None],
    conversation: str,
    hide: StoringFilter,
) -> Staged:
    if hide.is_on:
        events = read_upload(path, limits, lambda _: report(0), conversation).events
        hide.learn(event for event in events if isinstance(event, Item))
    log = read_upload(path, limits, report, conversation)
    session = one_line(printable(log.info.session_id), 150)
    provider_id = f"{log.info.format}:{session}" if session else ""
    chain, content = blake2b(provider_id.encode(), digest_size=8), blake2b(digest_size=8)
    staged = Staged(log.info, provider_id, f"i{chain.hexdigest()[:6]}-")
    for item, echo_of in unnester.all(_items(log, staged, spool)):
        said = (item.call.name, item.call.arguments) if item.call else (item.kind, item.text, item.command)
        chain.update("".join(f"{len(part)}:{part}" for part in said).encode())
        staged.tip_id = staged.prefix + chain.hexdigest()
        item = hide.item(item)
        row = packed(item, limits)._replace(item_id=staged.tip_id, provider_thread_id=provider_id)
        content.update(row.fingerprint.encode())
        spool.add_item(row, echo_of)
        if unnester.claims and not echo_of and len(next_ids := unnester.claims[-1].next_ids) < 2:
            next_ids.append(staged.tip_id)
        if item.kind is Kind.USER_MESSAGE and not staged.opening_id:
            staged.opening_id, staged.first_words = staged.tip_id, one_line(item.text, TITLE_CHARS)
    staged.content, staged.continues = content.hexdigest(), unnester.continues
    staged.info.title = hide.text(staged.info.title)
    return staged


def _items(log: Log, staged: Staged, spool: Spool) -> Iterator[Item]:
    for event in log.events:
        if isinstance(event, Item):
            yield event
            continue
        turn_id = staged.prefix + blake2b(event.turn_id.encode(), digest_size=8).hexdigest()
        turn = replace(event, turn_id=turn_id, provider_thread_id=staged.provider_thread_id)
        spool.add_record(TURNS.raw(turn))
        staged.last_turn = turn if turn.usage else staged.last_turn
