"""Prometheus metrics, read off the responses. No label holds a tenant, a key or a thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cachetools import TTLCache

from handoff_service.config.listen import Address
from handoff_service.core.errors import HandoffError, Reason, missing_extra
from handoff_service.usecases.common.service import Caller

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1)
_COUNTS = (0, 1, 10, 100, 1_000, 10_000, 100_000)
_READS = frozenset({"ThreadRead", "ThreadSearch", "AnswerToolCall"})
_REMEMBERED_THREADS = 20_000
_AFTER_A_HANDOFF_SECONDS = 3_600


class Metrics:
    """The server's Prometheus metrics."""

    def __init__(self, store_works: Callable[[], bool]) -> None:
        try:
            from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
        except ImportError:
            raise missing_extra("metrics", "serving metrics") from None
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        ours: dict[str, Any] = {"namespace": "handoff", "registry": self._registry}
        Gauge("store_up", "Whether the store's last check passed.", **ours).set_function(store_works)
        self._seconds = Histogram("call_seconds", "A call's time.", ["method", "result"], buckets=_SECONDS, **ours)
        self._used = Histogram("budget_used_ratio", "Tokens used over the budget.", ["view"], buckets=_SHARES, **ours)
        self._omitted = Histogram("omitted_items", "Items left out of a view.", ["view"], buckets=_COUNTS, **ours)
        self._reads = Counter("reads_after_handoff", "Reads of a thread that was handed off.", ["method"], **ours)
        self._handed_off: TTLCache[tuple[str, str], bool] = TTLCache(_REMEMBERED_THREADS, _AFTER_A_HANDOFF_SECONDS)

    @contextmanager
    def exposed(self, address: Address) -> Iterator[Address]:
        from prometheus_client import start_http_server

        try:
            server, _ = start_http_server(address.port, address.host, self._registry)
        except OSError as error:
            raise HandoffError(Reason.BAD_CONFIG, f"cannot serve metrics on {address}: {error.strerror}") from None
        try:
            yield replace(address, port=server.server_port)
        finally:
            server.shutdown()
            server.server_close()

    def ended(self, method: str, result: str, seconds: float) -> None:
        self._seconds.labels(method, result).observe(seconds)

    def answered(self, method: str, caller: Caller, request: Any, response: Any) -> None:
        if method in _READS:
            if caller.thread_id or (caller.tenant, request.thread_id) in self._handed_off:
                self._reads.labels(method).inc()
        elif method == "PrepareHandoff":
            self._handed_off[caller.tenant, request.thread_id] = True
            self._viewed("handoff", response, response.budget.tokens)
        elif method == "PrepareContext":
            self._viewed("context", response, response.budget.window)

    def _viewed(self, view: str, response: Any, budget: int) -> None:
        self._used.labels(view).observe(response.budget.used_tokens / max(budget, 1))
        self._omitted.labels(view).observe(sum(part.item_count for part in response.omitted))
