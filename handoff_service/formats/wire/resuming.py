"""A conversation's next request repeats its last one, so a reader can go on from where it stopped."""

import marshal
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from handoff_service.core.limits import MIB
from handoff_service.formats.wire.common.messages import Messages

_CAPACITY = 64 * MIB
_READER_BYTES, _MESSAGE_BYTES = 8_000, 1_000
_KEY_MESSAGES = 3
_LIST_HEADER = 5


class Reading(NamedTuple):
    """A reader that has taken in the first `done` messages of a history."""

    messages: Messages
    done: int = 0


class _Paused(NamedTuple):
    """A reading, a snapshot of the messages that it took in, and about how many bytes both take in memory."""

    reading: Reading
    snapshot: bytes
    weight: int


class PausedReaders:
    """A bounded cache of readers, safe to share between threads. It saves time, and never changes a result.

    Callers may change their messages in place, so a reader goes on only if a snapshot shows that they are the same.
    """

    def __init__(self) -> None:
        self._paused: LRUCache[bytes, _Paused] = LRUCache(_CAPACITY, lambda paused: paused.weight)
        self._lock = Lock()

    def take(self, settings: object, records: Sequence[object]) -> tuple[Reading | None, Callable[[Messages], None]]:
        """The reading of a start of `records`, if there is one, and a function to leave a reader that has read all.

        `settings` are all else that decides the reading. No one else has a reader from when it is taken until it is
        left.
        """
        try:
            key, snapshot = _snapshot([settings, *records[:_KEY_MESSAGES]]), _snapshot(records)
        except ValueError:  # they hold an SDK's objects
            return None, lambda _: None

        def leave(messages: Messages) -> None:
            weight = _READER_BYTES + _MESSAGE_BYTES * len(records) + 3 * (len(key) + len(snapshot))
            with self._lock, suppress(ValueError):  # which a history that is larger than the whole cache raises
                self._paused[key] = _Paused(Reading(messages, len(records)), snapshot, weight)

        with self._lock:
            paused = self._paused.pop(key, None)
        is_start = paused and snapshot.startswith(memoryview(paused.snapshot)[_LIST_HEADER:], _LIST_HEADER)
        return paused.reading if paused and is_start else None, leave


def _snapshot(values: Sequence[object]) -> bytes:
    """A header, then each value in turn. Unlike `==`, it tells 1 from True, and one order of keys from another."""
    return marshal.dumps(list(values), 2)  # later versions depend on which objects are shared
