"""A delta handoff and the record of its delivery, early and late in the life of one native thread."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.recall.strategies import MODEL
from benchmarks.scaling.bench import Bench
from benchmarks.speed import Row, timed
from handoff_service.v1 import handoff_pb2, model_pb2, threads_pb2

_EARLY, _LATE, _SAMPLES = 50, 5_000, 40
_FLAT = 1.5


def measure(bench: Bench) -> Iterator[Row]:
    with bench.serving(bench.new_database()) as served:
        young, old = (bench.small_thread(served.stub) for _ in range(2))
        late = bench.scaled(_LATE)
        for thread_id, turns in ((young, _EARLY), (old, late)):
            for _ in range(turns):
                _turn(served.stub, thread_id)
        samples = [(*_turn(served.stub, young), *_turn(served.stub, old)) for _ in range(_SAMPLES)]
    prepare, record, late_prepare, late_record = map(median, zip(*samples, strict=True))
    yield Row(f"a delta after {late:,} handoffs", late_prepare, f"after {_EARLY}", prepare, _FLAT)
    yield Row("recording its delivery", late_record, f"after {_EARLY}", record, _FLAT)


def _turn(stub: Any, thread_id: str) -> tuple[float, float]:
    """Another provider answers and the user asks again. The times of the handoff and of its record."""
    said = [(model_pb2.ITEM_KIND_ASSISTANT_MESSAGE, "That is done."), (model_pb2.ITEM_KIND_USER_MESSAGE, "Go on.")]
    items = [model_pb2.Item(kind=kind, text=text) for kind, text in said]
    stub.Append(threads_pb2.AppendRequest(thread_id=thread_id, items=items))
    target = handoff_pb2.Target(model=MODEL, format="openai-chat", provider_thread_id="b", context_window=10_000_000)
    request, prepared = handoff_pb2.PrepareHandoffRequest(thread_id=thread_id, target=target), []
    preparing = timed(lambda: prepared.append(stub.PrepareHandoff(request)))
    state = handoff_pb2.DELIVERY_STATE_DELIVERED
    record = handoff_pb2.RecordDeliveryRequest(thread_id=thread_id, handoff_id=prepared[0].handoff_id, state=state)
    return preparing, timed(partial(stub.RecordDelivery, record))
