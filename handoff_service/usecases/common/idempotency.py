"""Making a write safe to repeat: its result is committed with it, under the request's id."""

import json
from collections.abc import Iterator
from hashlib import blake2b
from typing import Protocol, TypeVar

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.serialise import dump, load
from handoff_service.core.text import compact_json
from handoff_service.store import Tx
from handoff_service.store.record_types import SAVED_RESPONSES, SavedResponse

T = TypeVar("T")

_MOST_TRIES = 20


class Repeatable(Protocol):
    """A request that a caller may send again under the same id."""

    @property
    def request_id(self) -> str: ...


class IdempotencyRecord:
    """Saves a write's response under its `request_id`, so that a retry gets the same one.

    It does nothing for a request without an id. Ids are the thread's own, and last as long as it does.
    """

    def __init__(self, request: Repeatable) -> None:
        self._id = request.request_id
        content = json.dumps(dump(request), sort_keys=True) if self._id else ""
        self._fingerprint = blake2b(content.encode(), digest_size=16).hexdigest()

    async def replay(self, tx: Tx, thread_key: int, cls: type[T]) -> T | None:
        kept = await tx.records.get(SAVED_RESPONSES, thread_key, self._id)
        if kept is None:
            return None
        try:
            if kept.fingerprint == self._fingerprint:
                return load(cls, json.loads(kept.response_json))
        except ValueError:  # another RPC's response: its request had the same fields
            pass
        message = f"request_id {self._id!r} was used for a different request: give each request its own id"
        raise HandoffError(Reason.REQUEST_ID_REUSED, message, request_id=self._id)

    async def keep(self, tx: Tx, thread_key: int, response: T) -> T:
        if self._id:
            kept = SavedResponse(self._id, self._fingerprint, compact_json(dump(response)))
            await tx.records.put(SAVED_RESPONSES, thread_key, kept)
        return response


def is_automatic(request_id: str) -> bool:
    """Whether a client made the id up for its own retries, so that no caller can repeat it later."""
    return request_id.startswith("auto:")


def tries() -> Iterator[int]:
    """For a loop that starts again whenever another call has written first. It raises once the tries run out."""
    yield from range(_MOST_TRIES)
    raise HandoffError(Reason.STORE_UNAVAILABLE, "other calls kept changing this thread while this one ran: retry")
