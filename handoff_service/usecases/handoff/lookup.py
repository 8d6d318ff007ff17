"""Looking up the handoffs that were prepared for a thread."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.formula import Budget
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.handoff.delivery import Delivery, DeliveryMode, DeliveryState
from handoff_service.core.handoff.explain import ItemGroup, explain, inferred_marks
from handoff_service.core.handoff.native import DeliveryTotals, NativeHistory
from handoff_service.core.selection import Policy
from handoff_service.core.thread.items import Kind
from handoff_service.core.thread.meta import StoredItemMeta
from handoff_service.models.catalog import resolve_model
from handoff_service.models.tokens import count_tokens
from handoff_service.redaction.thread import Filter
from handoff_service.store import Tx, bulk
from handoff_service.store.record_types import DELIVERIES
from handoff_service.store.tables.threads import ThreadRow
from handoff_service.usecases.common.paging import cursor_in, page_size, page_token
from handoff_service.usecases.common.redaction import load_filter, redacting
from handoff_service.usecases.common.service import Caller, Service

_PAGE_POSITIONS = 100_000
"""A page of handoffs ends early once it has accounted for this many positions."""


@dataclass(frozen=True, slots=True)
class GetHandoff:
    """The request of `GetHandoff`."""

    thread_id: str
    handoff_id: str


@dataclass(frozen=True, slots=True)
class ListHandoffs:
    """The request of `ListHandoffs`."""

    thread_id: str
    page_size: int = 0
    page_token: str = ""


@dataclass(frozen=True, slots=True)
class HandoffRecord:
    """A handoff as its record tells it. The proto documents each field."""

    thread_id: str
    handoff_id: str
    state: DeliveryState
    mode: DeliveryMode
    create_time: datetime | None
    model: str
    format: str
    provider_thread_id: str
    run_id: str
    policy: Policy | None
    redacted: bool
    budget: Budget | None
    last_position: int
    selected: tuple[ItemGroup, ...]
    omitted: tuple[ItemGroup, ...]
    not_considered: tuple[ItemGroup, ...]
    also_sent: tuple[int, ...]
    unhidden: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class FoundHandoff:
    """The response of `GetHandoff`."""

    handoff: HandoffRecord


@dataclass(frozen=True, slots=True)
class HandoffPage:
    """The response of `ListHandoffs`."""

    handoffs: tuple[HandoffRecord, ...]
    next_page_token: str = ""


class _Loaded(NamedTuple):
    """What explaining some handoffs needs of their thread.

    `delivered` is loaded only for records with no account, and the filter `hide` only for those that hid a secret.
    """

    row: ThreadRow
    metas: Sequence[StoredItemMeta]
    removed: Mapping[int, tuple[Kind, int, bool]]
    delivered: Sequence[Delivery]
    hide: Filter


async def get_handoff(service: Service, caller: Caller, request: GetHandoff) -> FoundHandoff:
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        delivery = await tx.records.get(DELIVERIES, row.key, request.handoff_id)
        if delivery is None:
            message = f"no handoff {request.handoff_id!r} in this thread: list its handoffs to find the id"
            raise HandoffError(Reason.HANDOFF_NOT_FOUND, message, handoff_id=request.handoff_id)
        thread = await _load(service, tx, caller, row, [delivery])
    return FoundHandoff(await bulk.run(_handoff, service, thread, delivery))


async def list_handoffs(service: Service, caller: Caller, request: ListHandoffs) -> HandoffPage:
    query = ("handoffs", request.thread_id)
    before = cursor_in(request.page_token, *query)
    async with service.store.read() as tx:
        row = await tx.threads.get(caller.tenant, request.thread_id)
        size = min(page_size(request.page_size, 20, 100), _PAGE_POSITIONS // (row.thread.last_position + 1) or 1)
        found = await tx.records.latest(DELIVERIES, row.key, size + 1, before)
        deliveries = [delivery for _, delivery in found[:size]]
        if not deliveries:
            return HandoffPage(())
        thread = await _load(service, tx, caller, row, deliveries)
    handoffs = [await bulk.run(_handoff, service, thread, delivery) for delivery in deliveries]
    return HandoffPage(tuple(handoffs), page_token(found[size - 1][0], *query) if len(found) > size else "")


async def _load(service: Service, tx: Tx, caller: Caller, row: ThreadRow, deliveries: Sequence[Delivery]) -> _Loaded:
    delivered: list[Delivery] = []
    for provider in {it.provider_thread_id for it in deliveries if it.predecessors and it.account is None}:
        records = await tx.records.all(DELIVERIES, row.key, provider)
        delivered += (it for it in records if it.state is DeliveryState.DELIVERED)
    hide = Filter()
    if any(it.account and it.account.secrets for it in deliveries):
        hide = await load_filter(service, tx, redacting(service, caller, True), row)
    return _Loaded(row, await service.cache.metas(tx, row), await tx.items.removed(row.key), delivered, hide)


def _handoff(service: Service, thread: _Loaded, delivery: Delivery) -> HandoffRecord:
    account, last = delivery.account, max(0, min(delivery.last_position, thread.row.thread.last_position))
    metas = thread.metas[: bisect_right(thread.metas, last, key=attrgetter("position"))]
    removed = {position: it for position, it in thread.removed.items() if position <= last}
    budget = counter = None
    unhidden = []
    if account and account.secrets:
        metas, today = thread.hide.metas(metas), thread.hide.secret_counts()
        then = account.secret_counts(last)
        unhidden = [at for at, count in then.items() if today.get(at, 0) < count and at not in removed]
    if account:
        budget, marks = account.budget, account.marks_to(last)
        profile = resolve_model(account.model, service.settings.models)
        counter = TokenCounter(profile, count_tokens, accounting=budget.accounting)
    else:
        marks = inferred_marks(delivery, _seen_before(delivery, metas, thread.delivered), removed, last)
    selected, omitted, not_considered = explain(delivery, marks, metas, removed, counter)
    return HandoffRecord(
        thread_id=thread.row.thread.thread_id,
        handoff_id=delivery.handoff_id,
        state=delivery.state,
        mode=delivery.mode,
        create_time=account.create_time if account else None,
        model=account.model if account else "",
        format=account.format if account else "",
        provider_thread_id=delivery.provider_thread_id,
        run_id=delivery.run_id,
        policy=account.policy if account else None,
        redacted=bool(account and account.redacted),
        budget=budget,
        last_position=delivery.last_position,
        selected=selected,
        omitted=omitted,
        not_considered=not_considered,
        also_sent=delivery.also_sent,
        unhidden=tuple(unhidden),
    )


def _seen_before(delivery: Delivery, metas: Sequence[StoredItemMeta], delivered: Sequence[Delivery]) -> NativeHistory:
    if not delivery.provider_thread_id:
        return NativeHistory([], list(metas), [])
    native = delivery.provider_thread_id, delivery.epoch
    earlier = (
        it
        for it in delivered
        if (it.provider_thread_id, it.epoch) == native and it.predecessors < delivery.predecessors
    )
    return reduce(DeliveryTotals.after, earlier, DeliveryTotals(*native)).history(metas)
