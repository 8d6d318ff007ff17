"""A session for the OpenAI Agents SDK, kept in a thread. It needs the `agents` extra.

Each batch of the SDK's items is stored twice in one write: exactly, as a provider-state item that no model sees, and
as the ordinary items that handoffs and search use.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agents import SessionSettings, TResponseInputItem
from agents.memory import SessionABC
from agents.memory.session import await_session_mutation
from agents.memory.session_settings import resolve_session_limit

from handoff_client._client import AsyncClient
from handoff_client._providers import to_json
from handoff_client.errors import HandoffError, NotFoundError
from handoff_client.v1 import model_pb2 as model

__all__ = ["HandoffSession"]

_OWNER = "openai-agents"
_ROLES = {model.ITEM_KIND_USER_MESSAGE: "user", model.ITEM_KIND_ASSISTANT_MESSAGE: "assistant"}


@dataclass(frozen=True, slots=True)
class _Batch:
    """Items that were added together. The batch starts at position `first`, and its latest exact copy is at `copy`."""

    first: int
    copy: int
    items: list[Any]


class HandoffSession(SessionABC):
    """An Agents SDK session that is kept in the thread `session_id`, which the first write creates in `project`."""

    def __init__(
        self,
        session_id: str,
        client: AsyncClient,
        *,
        project: str = "",
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = session_settings
        self._client = client
        self._project = project
        self._writing = asyncio.Lock()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Messages that others added to the thread are among them, so an agent sees what was said after a handoff."""
        limit = resolve_session_limit(limit, self.session_settings)
        async with self._writing:
            items = [item for batch in await self._batches() for item in batch.items]
        return items if limit is None else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if not items:
            return
        async with self._writing:
            try:
                await self._store(items)
            except NotFoundError:
                await self._create_thread()
                await self._store(items)

    async def pop_item(self) -> TResponseInputItem | None:
        async with self._writing:
            return await await_session_mutation(self._pop())

    async def clear_session(self) -> None:
        """Rolls the thread back. Only `delete_thread` erases it."""
        async with self._writing:
            with suppress(NotFoundError):
                await self._client.roll_back(self.session_id, position=0)

    async def _pop(self) -> TResponseInputItem | None:
        """A thread cannot be edited, so the last batch is rolled back and stored again without its last item.

        Its exact copy is kept until the new one replaces it, in case the second step fails.
        """
        batches = _self_contained_tail(await self._batches())
        if not batches:
            return None
        *kept, popped = (item for batch in batches for item in batch.items)
        head = batches[0]
        await self._client.roll_back(self.session_id, position=head.copy if kept else head.first - 1)
        if kept:
            await self._store(kept, replaces=True)
        last: TResponseInputItem = popped
        return last

    async def _store(self, items: list[TResponseInputItem], replaces: bool = False) -> None:
        state = model.ProviderState(format=_OWNER, data_json=to_json({"items": items, "replaces": replaces}))

        async def append(messages_json: str) -> None:
            await self._client.append(
                self.session_id,
                provider_thread_id=_OWNER,
                items=[model.Item(kind=model.ITEM_KIND_PROVIDER_STATE, state=state)],
                messages_json=messages_json,
            )

        try:
            await append(to_json(items))
        except HandoffError as error:
            if error.reason != "UNREADABLE_LOG":
                raise
            await append("")  # only bookkeeping, such as an approval, which says nothing to another model

    async def _create_thread(self) -> None:
        try:
            await self._client.create_thread(thread_id=self.session_id, project=self._project)
        except HandoffError as error:
            if error.reason != "THREAD_EXISTS":
                raise

    async def _batches(self) -> list[_Batch]:
        batches: list[_Batch] = []
        with suppress(NotFoundError):
            async for item in self._client.list_items(self.session_id, page_size=1000):
                if item.state.format == _OWNER:
                    stored = json.loads(item.state.data_json)
                    first = batches.pop().first if stored["replaces"] and batches else item.position
                    batches.append(_Batch(first, item.position, stored["items"]))
                elif item.provider_thread_id != _OWNER and item.kind in _ROLES and item.text:
                    message = {"role": _ROLES[item.kind], "content": item.text}
                    batches.append(_Batch(item.position, item.position, [message]))
        return batches


def _self_contained_tail(batches: list[_Batch]) -> list[_Batch]:
    """The last batch, and those back to any call that it answers: the thread holds a result inside its call's item."""
    unmatched: set[str] = set()
    for start in reversed(range(len(batches))):
        for item in reversed(batches[start].items):
            if call_id := item.get("call_id"):
                answers = str(item.get("type")).endswith("_output")
                (unmatched.add if answers else unmatched.discard)(call_id)
        if not unmatched:
            return batches[start:]
    return batches[-1:]
