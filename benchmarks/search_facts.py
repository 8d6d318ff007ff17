"""How often searching for a fact returns an item that holds it in the top five.

    python -m benchmarks.search_facts FOLDER

FOLDER holds agent logs or case files, as for the recall benchmark. Each fact is searched for in the history before the
cut at which it was needed. Exits with 1 under the target.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.recall.cases import Case, Message, load_cases
from handoff_service.config import Settings
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.v1.read_pb2 import Hit, ThreadReadRequest, ThreadSearchRequest
from handoff_service.v1.threads_pb2 import ImportLogRequest

TOP = 5
TARGET = 0.99


class Outcome(NamedTuple):
    """`rank` is of the first hit whose snippet holds the fact, or 0. If `readable`, a read from its offset does too."""

    fact: str
    rank: int = 0
    readable: bool = False


async def outcomes_of(case: Case) -> list[Outcome]:
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        async with open_backend(Settings(db=f"{folder}/search.db")) as backend:
            for cut in sorted(case.cuts):
                thread_id = await import_messages(backend, case.messages[: cut.at])
                outcomes += [await _search(backend, thread_id, fact) for fact in sorted(cut.facts)]
    return outcomes


async def import_messages(backend: Backend, messages: list[Message]) -> str:
    async def chunks() -> AsyncIterator[ImportLogRequest]:
        yield ImportLogRequest(chunk=json.dumps(messages).encode())

    return str([result async for result in backend.stream("ImportLog", chunks())][-1].thread_id)


async def _search(backend: Backend, thread_id: str, fact: str) -> Outcome:
    hits = await backend.call("ThreadSearch", ThreadSearchRequest(thread_id=thread_id, query=fact, limit=TOP))
    for rank, hit in enumerate(hits.items, 1):
        if fact in hit.snippet:
            return Outcome(fact, rank, fact in await _read_on(backend, hit))
    return Outcome(fact)


async def _read_on(backend: Backend, hit: Hit) -> str:
    request = ThreadReadRequest(thread_id=hit.thread_id, item_id=hit.item_id, text_offset=hit.text_offset)
    return str((await backend.call("ThreadRead", request)).items[0].text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    cases = load_cases(parser.parse_args().folder)
    outcomes = [outcome for case in cases for outcome in asyncio.run(outcomes_of(case))]
    if not outcomes:
        sys.exit("no facts: give a folder of long logs or of case files")
    for fact in sorted({outcome.fact for outcome in outcomes if not outcome.readable}):
        print(f"not read back: {fact}", file=sys.stderr)
    found = sum(outcome.rank > 0 for outcome in outcomes) / len(outcomes)
    first = sum(outcome.rank == 1 for outcome in outcomes) / len(outcomes)
    readable = sum(outcome.readable for outcome in outcomes) / len(outcomes)
    print("| logs | facts | in a snippet of the top five | in the first | and in the text read from that offset |")
    print("|---|---|---|---|---|")
    print(f"| {len(cases)} | {len(outcomes):,} | {found:.1%} | {first:.1%} | {readable:.1%} |")
    sys.exit(readable < TARGET)


if __name__ == "__main__":
    main()
