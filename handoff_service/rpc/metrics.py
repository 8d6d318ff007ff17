"""Prometheus metrics, read off the responses. No label holds a tenant, a key or a thread."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from hashlib import blake2b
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
_NOT_SUMMED = ("process_start_time_seconds", "process_max_fds")

logger = logging.getLogger(__name__)


class Metrics:
    """The server's Prometheus metrics. `workers` gives their process ids, and `catch_up` runs before each scrape."""

    def __init__(
        self,
        store_works: Callable[[], bool],
        workers: Callable[[], Iterable[int]] = tuple,
        catch_up: Callable[[], None] = lambda: None,
    ) -> None:
        try:
            from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
        except ImportError:
            raise missing_extra("metrics", "serving metrics") from None
        self._registry = CollectorRegistry()
        self._registry.register(_Processes(workers, catch_up))  # first, so that it is collected first
        ours: dict[str, Any] = {"namespace": "handoff", "registry": self._registry}
        Gauge("store_up", "Whether the store's last check passed.", **ours).set_function(store_works)
        self._seconds = Histogram("call_seconds", "A call's time.", ["method", "result"], buckets=_SECONDS, **ours)
        self._used = Histogram("budget_used_ratio", "Tokens used over the budget.", ["view"], buckets=_SHARES, **ours)
        self._omitted = Histogram("omitted_items", "Items left out of a view.", ["view"], buckets=_COUNTS, **ours)
        self._reads = Counter("reads_after_handoff", "Reads of a thread that was handed off.", ["method"], **ours)
        self._handed_off: TTLCache[str, bool] = TTLCache(_REMEMBERED_THREADS, _AFTER_A_HANDOFF_SECONDS)

    @contextmanager
    def exposed(self, address: Address) -> Iterator[None]:
        from prometheus_client import start_http_server

        try:
            server, _ = start_http_server(address.port, address.host, self._registry)
        except OSError as error:
            raise HandoffError(Reason.BAD_CONFIG, f"cannot serve metrics on {address}: {error.strerror}") from None
        logger.info("serving metrics", extra={"address": str(replace(address, port=server.server_port))})
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()

    def record(self, event: str, label: str, *values: Any) -> None:
        """Take in an event from a `MetricsRecorder`."""
        if event == "ended":
            self._seconds.labels(label, values[0]).observe(values[1])
        elif event == "viewed":
            self._used.labels(label).observe(values[0])
            self._omitted.labels(label).observe(values[1])
        elif event == "handed off":
            self._handed_off[label] = True
        elif values[0] is None or values[0] in self._handed_off:
            self._reads.labels(label).inc()


class MetricsRecorder:
    """Turns calls into short events for `Metrics.record`, which may run in another process."""

    def __init__(self, record: Callable[..., None]) -> None:
        self._record = record

    def ended(self, method: str, result: str, seconds: float) -> None:
        self._record("ended", method, result, seconds)

    def answered(self, method: str, caller: Caller, request: Any, response: Any) -> None:
        if method in _READS:  # a read token always comes from a handoff
            self._record("read", method, None if caller.thread_id else _thread_hash(caller, request))
        elif method == "PrepareHandoff":
            self._record("handed off", _thread_hash(caller, request))
            self._viewed("handoff", response, response.budget.tokens)
        elif method == "PrepareContext":
            self._viewed("context", response, response.budget.window)

    def _viewed(self, view: str, response: Any, budget: int) -> None:
        omitted = sum(part.item_count for part in response.omitted)
        self._record("viewed", view, response.budget.used_tokens / max(budget, 1), omitted)


class _Processes:
    """A Prometheus collector of the `process_*` metrics, summed over this process and its workers."""

    def __init__(self, workers: Callable[[], Iterable[int]], catch_up: Callable[[], None]) -> None:
        self._workers, self._catch_up = workers, catch_up

    def collect(self) -> Iterator[Any]:
        from prometheus_client import ProcessCollector

        self._catch_up()
        totals = defaultdict(float, process_cpu_seconds=sum(os.times()[2:4]))  # of the workers that have ended
        for pid in self._workers():
            for family in ProcessCollector(pid=partial(str, pid), registry=None).collect():
                totals[family.name] += family.samples[0].value
        for family in ProcessCollector(registry=None).collect():
            if family.name not in _NOT_SUMMED:
                family.samples = [it._replace(value=it.value + totals[family.name]) for it in family.samples]
            yield family


def _thread_hash(caller: Caller, request: Any) -> str:
    return blake2b(f"{caller.tenant}\0{request.thread_id}".encode(), digest_size=8).hexdigest()
