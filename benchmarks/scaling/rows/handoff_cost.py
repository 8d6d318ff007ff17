"""A handoff against its peers, with no server and of a stored thread, and how one that meets no cache grows."""

import gc
import json
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import median

from benchmarks.recall.cases import Message
from benchmarks.recall.strategies import handoff, litellm_compress
from benchmarks.scaling.bench import Bench
from benchmarks.speed import ROUNDS, Row, in_turns, langchain_approximate, prepare_after_append, repeated, store, timed
from handoff_service.v1.threads_pb2 import DeleteThreadRequest, ForkThreadRequest

_BUDGET = 16_000
_WARM_UP = Path(__file__).parents[3] / "examples" / "conversation.json"
_STRATEGIES: Sequence[Callable[[list[Message], str, int], object]] = (
    partial(handoff, policy="recent"),
    langchain_approximate,
    handoff,
    litellm_compress,
)


def measure(bench: Bench) -> Iterator[Row]:
    stub, rounds = bench.shared.stub, bench.scaled(ROUNDS)
    user_text = next(it["content"] for it in reversed(bench.history) if it["role"] == "user")
    recent, trim, relevant, compress = _in_process(json.dumps(bench.history), user_text, rounds)
    yield Row("`hand_off`, `recent`", recent, "LangChain `trim_messages`, approximate", trim, 0.7)
    yield Row("`hand_off`, `relevant`", relevant, "`litellm.compress`", compress, 1)

    def cold(thread_id: str) -> float:
        """On a fork, which no cache has met."""
        stub.ForkThread(ForkThreadRequest(thread_id=thread_id, fork_thread_id=(fork_id := bench.new_id())))
        seconds = prepare_after_append(stub, fork_id, user_text)
        stub.DeleteThread(DeleteThreadRequest(thread_id=fork_id))
        return seconds

    threads = store(stub, repeated(bench.history, 1)), bench.large
    short, long = in_turns(3 * rounds, *(partial(prepare_after_append, stub, it, user_text) for it in threads))
    yield Row("`PrepareHandoff` after an append", short, "`litellm.compress`", compress, 1 / 15)
    yield Row("the same on 10×", long, "1×", short, 4)
    short, long = in_turns(rounds, *(partial(cold, it) for it in threads))
    yield Row("the same on 1×, not yet cached", short, "`litellm.compress`", compress, 1)
    yield Row("the same on 10×, not yet cached", long, "1×, not yet cached", short, 3)


@cache  # no store takes part
def _in_process(history_json: str, user_text: str, rounds: int) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        samples = [pool.apply(_sample, (history_json, user_text)) for _ in range(rounds)]
    return [median(times) for times in zip(*samples, strict=True)]


def _sample(history_json: str, user_text: str) -> list[float]:
    """For a new process. Each library is loaded and used on another conversation first, and then meets this one."""
    for strategy in _STRATEGIES:
        strategy(json.loads(_WARM_UP.read_bytes()), "Go on.", 1_024)
    gc.freeze()  # or one unlucky call pays for a collection of everything that the libraries imported
    return [timed(partial(strategy, json.loads(history_json), user_text, _BUDGET)) for strategy in _STRATEGIES]
