"""What a native thread has been given, so that a later handoff to it sends only the rest."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.handoff.delivery import Delivery, DeliveryState, Rewind
from handoff_service.core.request.layout import MARKERS
from handoff_service.core.thread.meta import Range, StoredItemMeta, ranges_of

_REMEMBERED_RUNS = 16


class NativeHistory(NamedTuple):
    """A thread's items, sorted by what one native thread knows of them.

    It has those that are `held`. The `unseen` came after its last handoff, and earlier handoffs omitted `never_given`.
    """

    held: list[StoredItemMeta]
    unseen: list[StoredItemMeta]
    never_given: list[Range]


@dataclass(frozen=True, slots=True)
class DeliveryTotals:
    """All handoffs to one native thread, added up, so that the next one need not read them.

    `pending` is the id of the handoff whose outcome is not known. `delivered` counts those that arrived; the newest
    spoke for the thread at `version`, and used `marker`. `selected` and `also_sent` are sets of positions, each as a
    hexadecimal bit mask. `notes` is a hash of the newest project notes that arrived. `refused_runs` had a handoff fail
    and none arrive, and `delivered_runs` are the last few that had one arrive.
    """

    provider_thread_id: str
    epoch: int
    pending: str = ""
    delivered: int = 0
    version: int = 0
    marker: str = ""
    selected: str = "0"
    also_sent: str = "0"
    notes: str = ""
    notes_version: int = 0
    refused_runs: tuple[str, ...] = ()
    delivered_runs: tuple[str, ...] = ()

    @property
    def selected_count(self) -> int:
        return int(self.selected, 16).bit_count()

    def was_sent(self, position: int) -> bool:
        return bool(self._sent >> position & 1)

    def after(self, delivery: Delivery) -> "DeliveryTotals":
        """The totals once a handoff to this native thread has reached the state that `delivery` has."""
        if delivery.state is DeliveryState.PENDING:
            return replace(self, pending=delivery.handoff_id)
        totals = replace(self, pending="") if self.pending == delivery.handoff_id else self
        run_id = delivery.run_id
        if delivery.state is DeliveryState.FAILED and run_id not in ("", *self.refused_runs, *self.delivered_runs):
            return replace(totals, refused_runs=(*self.refused_runs, run_id))
        if delivery.state is not DeliveryState.DELIVERED:
            return totals
        if delivery.notes and delivery.version >= self.notes_version:
            totals = replace(totals, notes=delivery.notes, notes_version=delivery.version)
        return replace(
            totals,
            delivered=self.delivered + 1,
            version=max(self.version, delivery.version),
            marker=delivery.marker or self.marker or (MARKERS[0] if delivery.selected else ""),
            selected=_with_bits(self.selected, delivery.sent_whole),
            also_sent=_with_bits(self.also_sent, delivery.also_sent),
            refused_runs=tuple(other for other in self.refused_runs if other != run_id),
            delivered_runs=(*self.delivered_runs, run_id)[-_REMEMBERED_RUNS:],
        )

    def history(self, metas: Sequence[StoredItemMeta]) -> NativeHistory:
        """Fails while a handoff is pending, since sending its items again might double them."""
        self._check_settled()
        provider, epoch, version = self.provider_thread_id, self.epoch, self.version
        refused = set(self.refused_runs)  # their items are recorded for a provider that never saw them
        sent = f"{self._sent:b}"[::-1].ljust(metas[-1].position + 1 if metas else 0)
        held, unseen, missed = [], [], set()
        for meta in metas:
            if meta.provider_thread_id == provider and meta.epoch == epoch and meta.run_id not in refused:
                held.append(meta)
            elif meta.revision > version:
                unseen.append(meta)
            elif sent[meta.position] == "1":
                held.append(meta)
            else:
                missed.add(meta.position)
        through = bisect_right(metas, max(missed, default=0), key=lambda meta: meta.position)
        return NativeHistory(held, unseen, ranges_of(metas[:through], missed.__contains__))

    def check_send(self, delivery: Delivery) -> None:
        """Refuse a send that would give this native thread anything twice."""
        self._check_settled()
        if (delivery.epoch, delivery.predecessors) != (self.epoch, self.delivered):
            message = (
                f"the native thread has changed since handoff {delivery.handoff_id} was prepared: prepare a new one"
            )
            raise HandoffError(Reason.INVALID_TRANSITION, message)

    def rewind_warnings(self, rewind: Rewind | None) -> list[str]:
        """Only the caller can rewind a native thread. A handoff delivered since shows that it has."""
        if rewind is None or rewind.epoch != self.epoch or self.version >= rewind.version:
            return []
        return [
            "this native thread was given turns or handoffs that were then rolled back, and this handoff assumes that"
            " they are gone: remove them from it, or prepare again with replace_native_thread"
        ]

    @property
    def _sent(self) -> int:
        return int(self.selected, 16) | int(self.also_sent, 16)

    def _check_settled(self) -> None:
        if self.pending:
            raise HandoffError(
                Reason.DELIVERY_UNCERTAIN,
                f"handoff {self.pending} is pending, so the target may or may not have it:"
                " record its outcome, or replace the native thread (replace_native_thread)",
                handoff_id=self.pending,
            )


def _with_bits(mask: str, positions: Iterable[int]) -> str:
    return f"{int(mask, 16) | sum(1 << position for position in set(positions)):x}"
