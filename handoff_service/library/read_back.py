"""Reading back what a view left out, in the caller's own process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.read.memory import MemoryReader
from handoff_service.core.read.readable import readable
from handoff_service.core.read.slices import position_in, slice_of
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.thread.items import PRIVATE_KINDS, Item
from handoff_service.core.thread.projection import describe
from handoff_service.core.thread.redact import Redaction
from handoff_service.core.work.text import RECORD_ID
from handoff_service.library.arguments import THREAD_ID, check_counts


@dataclass(frozen=True)
class ReadBack:
    """The part of a result that gives the history back. `omitted` lists the items that were not sent whole.

    `redaction` says what was hidden, and is None unless that was asked for.
    """

    omitted: tuple[str, ...] = field(repr=False)
    redaction: Redaction | None = field(default=None, kw_only=True)
    _items: Sequence[Item] = field(repr=False, compare=False)
    _target: ResolvedTarget = field(repr=False, compare=False)
    _window: int = field(repr=False, compare=False)

    def read(
        self, item_id: str | int | None = None, text_offset: int = 0, max_chars_per_item: int | None = None
    ) -> str:
        """The text of one item (`"#42"`, `"42"` or `42`), whole by default; with no id, of every omitted item.

        `"work"` is the whole record of the work.
        """
        if item_id is None:
            headed = ((name, self._item(name)) for name in self.omitted)
            return "\n\n".join(f"{name} {describe(it.kind, it.status)}\n{readable(it).text}" for name, it in headed)
        check_counts(text_offset=text_offset, max_chars_per_item=max_chars_per_item)
        text = readable(self._item(str(item_id))).text
        return slice_of(text, text_offset or 0, max_chars_per_item or len(text)).text

    def answer(self, tool_name: str, arguments: str | Mapping[str, object] | None) -> str:
        """The result of the model's call to `thread_read` or `thread_search`. A wrong call gets advice."""
        return self._reader.answer(tool_name, arguments).text

    @cached_property
    def _reader(self) -> MemoryReader:
        return MemoryReader(self._items, THREAD_ID, self._target.counter, self._window)

    def _item(self, item_id: str) -> Item:
        if item_id == RECORD_ID:
            return self._reader.item(item_id)
        position = position_in(item_id) or 0
        if not 1 <= position <= len(self._items) or self._items[position - 1].kind in PRIVATE_KINDS:
            message = f"no item {item_id!r}: use a reference from the request, #1 to #{len(self._items)}"
            raise HandoffError(Reason.ITEM_NOT_FOUND, message)
        return self._items[position - 1]
