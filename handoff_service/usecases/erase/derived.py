"""What erasing does to the records that were made from items. The store and the archives share these rules."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from handoff_service.core.summaries.coverage import Summary
from handoff_service.core.text import compact_json
from handoff_service.core.thread.erasure import MARKER, Traces
from handoff_service.models.tokens import count_tokens
from handoff_service.store.record_types import CHECKPOINTS, CUTS, REPLIES, SAVED_RESPONSES
from handoff_service.store.tables.records import RawRecord, RecordType

HOLDING_TEXT: tuple[RecordType[Any], ...] = (SAVED_RESPONSES, CUTS, CHECKPOINTS, REPLIES)
"""The types of record, summaries apart, that may hold what an item said."""


class Derived:
    """Removes erased items' text from what was made of them in one thread: its title, summaries and records.

    The items are those at `positions`. If they are `unread`, `traces` lacks their content.
    """

    def __init__(self, traces: Traces, positions: Sequence[int], *, unread: bool = False) -> None:
        self._traces, self._positions, self._unread = traces, sorted(positions), unread

    def title(self, title: str) -> str:
        return MARKER if self._traces.is_in_title(title) else title

    def record(self, record: RawRecord) -> RawRecord | None:
        """The record as it is to be, or None if it is to go. All that goes is made again when it is next needed."""
        if record.shelf == SAVED_RESPONSES.name:
            return self._saved_response(record)
        if not self._positions:
            return record
        if record.shelf == CHECKPOINTS.name:
            return record if CHECKPOINTS.parse(record.body).checkpoint.through_position < self._positions[0] else None
        if record.shelf == REPLIES.name:
            reply = REPLIES.parse(record.body)
            covers = any(reply.first_position <= position <= reply.last_position for position in self._positions)
            return None if covers else record
        return None if record.shelf == CUTS.name else record

    def covers(self, summary: Summary) -> bool:
        return summary.covers_any(self._positions)

    def summary(self, summary: Summary) -> Summary | None:
        """One that could not be made again, as its other items were pruned, loses only the lines that quote these."""
        if not self.covers(summary):
            return summary
        if not summary.is_sole_record:
            return None
        lines = [MARKER] if self._unread else summary.text.split("\n")
        text = "\n".join(MARKER if self._traces.is_quoted_in(line) else line for line in lines)
        return replace(summary, text=text, tokens=count_tokens(text))

    def _saved_response(self, record: RawRecord) -> RawRecord | None:
        """A handoff's goes. Any other must stay, or a retry would repeat its write; of these, some hold a title."""
        saved = SAVED_RESPONSES.parse(record.body)
        response = json.loads(saved.response_json)
        if "payload" in response:
            return None if self._positions else record
        if (title := response.get("thread", {}).get("title")) and self.title(title) != title:
            response["thread"]["title"] = MARKER
            return SAVED_RESPONSES.raw(replace(saved, response_json=compact_json(response)))
        return record
