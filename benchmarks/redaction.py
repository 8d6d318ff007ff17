"""What redaction adds to a stored prepare, on the longest log: `python -m benchmarks.redaction LOGS`."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from benchmarks.recall.cases import Message, load_cases, texts
from benchmarks.speed import in_turns, repeated, store, timed
from handoff_service.v1 import context_pb2, handoff_pb2, model_pb2, threads_pb2
from handoff_service.v1.service_pb2_grpc import HandoffServiceStub
from tests.support.secrets import made_up_secrets
from tests.support.service import handoff_command, server_process

MODEL = "gpt-5.5"
_REQUESTS = {"PrepareHandoff": handoff_pb2.PrepareHandoffRequest, "PrepareContext": context_pb2.PrepareContextRequest}


def with_secrets(history: list[Message], seed: int) -> list[Message]:
    """A copy with 50 secrets, whose tool results no cache has met."""
    copy: list[Message] = json.loads(json.dumps(history))
    results = [it for it in copy if it["role"] == "tool" and isinstance(it["content"], str)]
    for result in results:
        result["content"] += f"\n{seed}"
    secrets = made_up_secrets(seed)
    for n, secret in enumerate(secrets):
        results[n * len(results) // len(secrets)]["content"] += f"\n{secret.line}"
    return copy


def after_append(stub: Any, rpc: str, thread_id: str, redact: bool) -> float:
    reply = model_pb2.Item(kind=model_pb2.ITEM_KIND_ASSISTANT_MESSAGE, text="One more step is done.")
    stub.Append(threads_pb2.AppendRequest(thread_id=thread_id, items=[reply]))
    target = handoff_pb2.Target(model=MODEL, format="openai-chat", context_window=128_000, redact=redact)
    return timed(partial(getattr(stub, rpc), _REQUESTS[rpc](thread_id=thread_id, target=target, user_text="Go on.")))


def show(name: str, plain: float, redacted: float) -> None:
    print(f"| {name} | {1000 * plain:.0f} ms | {1000 * redacted:.0f} ms | {redacted / plain:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.redaction", description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of agent logs or message lists")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    history = max((case.messages for case in load_cases(arguments.logs)), key=lambda it: sum(map(len, texts(it))))
    few, seeds = max(arguments.rounds // 7, 1), iter(range(1_000))
    print("| Call | Plain | Redacted | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        with server_process(f"{folder}/db") as server, grpc.insecure_channel(server.address) as channel:
            stub = HandoffServiceStub(channel)

            def new_thread() -> str:
                return store(stub, repeated(with_secrets(history, next(seeds)), 1))

            def first_call(redact: bool) -> float:
                return after_append(stub, "PrepareHandoff", new_thread(), redact)

            thread_id = new_thread()
            for rpc in _REQUESTS:
                calls = (partial(after_append, stub, rpc, thread_id, redact) for redact in (False, True))
                show(f"`{rpc}` after an append", *in_turns(arguments.rounds, *calls))
            firsts = partial(first_call, False), partial(first_call, True)
            show("A thread's first `PrepareHandoff`", *in_turns(few, *firsts))
        prepare = partial(handoff_command, "prepare", thread_id, "--db", f"{folder}/db", "--model", MODEL, "--to=text")
        commands = partial(timed, prepare), partial(timed, partial(prepare, "--redact"))
        show("`handoff prepare THREAD`", *in_turns(few, *commands))


if __name__ == "__main__":
    main()
