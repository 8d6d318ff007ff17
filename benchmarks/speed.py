"""Reads and memory on the longest history: `python -m benchmarks.speed LOGS`. Also what the other timings share."""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.recall.cases import Message, load_cases, texts, tokens
from benchmarks.recall.strategies import MODEL
from handoff_service.models.tokens import count_tokens
from handoff_service.v1 import handoff_pb2, model_pb2, read_pb2, threads_pb2
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from tests.support.service import server_process

LONGER = 10
ROUNDS = 9
_CHUNK = 1 << 20
_THREAD_IDS = (f"speed-{number}" for number in count())


class Row(NamedTuple):
    what: str
    seconds: float
    against: str
    against_seconds: float
    most: float

    def __str__(self) -> str:
        ratio = self.seconds / self.against_seconds
        ours, theirs = (
            f"{1000 * time:,.{2 if time < 0.01 else 0}f} ms" for time in (self.seconds, self.against_seconds)
        )
        target = f"{self.most:.3g}{'' if ratio <= self.most else ', missed'}"
        return f"| {self.what} | {ours} | {self.against} | {theirs} | {ratio:.{3 if ratio < 0.1 else 2}f} | {target} |"


def timed(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def in_turns(rounds: int, *samplers: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that a busy moment falls on all alike."""
    return [median(samples) for samples in zip(*([take() for take in samplers] for _ in range(rounds)), strict=True)]


def langchain_approximate(history: list[Message], user_text: str, budget: int) -> object:
    from langchain_core.messages import trim_messages

    messages = [*history, {"role": "user", "content": user_text}]
    return trim_messages(messages, max_tokens=budget, strategy="last", token_counter="approximate")


def store(stub: Any, data: bytes) -> str:
    thread_id = next(_THREAD_IDS)
    stub.CreateThread(threads_pb2.CreateThreadRequest(thread_id=thread_id))
    chunks = (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))
    list(stub.ImportLog(threads_pb2.ImportLogRequest(thread_id=thread_id, chunk=chunk) for chunk in chunks))
    return thread_id


def prepare_after_append(stub: Any, thread_id: str, user_text: str) -> float:
    reply = model_pb2.Item(kind=model_pb2.ITEM_KIND_ASSISTANT_MESSAGE, text=f"Step {perf_counter()} is done.")
    stub.Append(threads_pb2.AppendRequest(thread_id=thread_id, items=[reply]))
    target = handoff_pb2.Target(model=MODEL, format="openai-chat")
    request = handoff_pb2.PrepareHandoffRequest(thread_id=thread_id, target=target, user_text=user_text)
    return timed(lambda: stub.PrepareHandoff(request))


def reader(stub: Any, thread_id: str) -> Callable[[], float]:
    """Each call times the read of another item."""
    last = stub.GetThread(threads_pb2.GetThreadRequest(thread_id=thread_id)).thread.last_position
    requests = (read_pb2.ThreadReadRequest(thread_id=thread_id, item_id=f"#{n * 7919 % last + 1}") for n in count())
    return lambda: timed(partial(stub.ThreadRead, next(requests)))


def parse_and_tokenise(data: bytes) -> None:
    """The least that an import has to do: decode the JSON and count the tokens of its strings."""
    try:
        records = [json.loads(data)]
    except ValueError:
        records = list(_whole_lines(data))
    count_tokens("\n".join(_strings(records)))


def _whole_lines(data: bytes) -> Iterator[object]:
    for line in data.splitlines():
        try:
            yield json.loads(line)
        except ValueError:
            continue


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


def repeated(history: list[Message], times: int) -> bytes:
    text = json.dumps(history)[1:-1]
    copies = (text.replace('"id": "', f'"id": "{n}').replace('_call_id": "', f'_call_id": "{n}') for n in range(times))
    return f"[{','.join(copies)}]".encode()


def served(channel: grpc.Channel, history: list[Message]) -> Iterator[Row]:
    stub, health = HandoffServiceStub(channel), health_pb2_grpc.HealthStub(channel)
    logs = repeated(history, 1), repeated(history, LONGER)
    check = partial(timed, partial(health.Check, health_pb2.HealthCheckRequest()))
    *reads, checked = in_turns(500, *(reader(stub, store(stub, data)) for data in logs), check)
    yield Row("`ThreadRead` of one item", reads[0], "a health check", checked, 3)
    yield Row(f"the same, {LONGER} times as long", reads[1], "a health check", checked, 3)
    once, longer = in_turns(3, *(partial(timed, partial(store, stub, data)) for data in logs))
    yield Row(f"import, {LONGER} times as long", longer, f"{LONGER} times the shorter", LONGER * once, 1.25)


def memory(address: str, pid: int, history: list[Message], user_text: str, threads: int) -> float:
    """The most megabytes that the server holds while that many threads are stored, and each handed off twice."""
    with grpc.insecure_channel(address) as channel:
        stub, data, server = HandoffServiceStub(channel), repeated(history, 1), psutil.Process(pid)
        peak = 0
        for thread_id in [store(stub, data) for _ in range(threads)] * 2:
            prepare_after_append(stub, thread_id, user_text)
            peak = max(peak, server.memory_info().rss)
    return peak / 1e6


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of agent logs or message lists")
    parser.add_argument("--threads", type=int, default=200, help="threads for the memory figure")
    arguments = parser.parse_args(argv)
    cases = load_cases(arguments.logs)
    if not cases:
        parser.error(f"no long log under {arguments.logs}")
    size, case = max(((sum(map(tokens, texts(case.messages))), case) for case in cases), key=lambda pair: pair[0])
    history, user_text = case.messages, case.messages[case.cuts[-1].at]["content"]
    print(f"{case.path.name}: {len(history):,} messages, {size:,} tokens\n")
    print("| what | time | against | time | ratio | at most |\n|---|---|---|---|---|---|")

    with tempfile.TemporaryDirectory() as folder:
        with server_process(f"{folder}/speed.db") as server, grpc.insecure_channel(server.address) as channel:
            for row in served(channel, history):
                print(row, flush=True)
        with server_process(f"{folder}/memory.db") as server:
            megabytes = memory(server.address, server.pid, history, user_text, arguments.threads)
    print(f"\nServer memory with {arguments.threads} such threads in use: {megabytes:.0f} MB\n")


if __name__ == "__main__":
    main()
