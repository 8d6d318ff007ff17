"""How often one `thread_search` call returns the evidence that answers a question.

    python -m benchmarks.search_probes CASES PROBES

CASES is a folder of case files and PROBES a file of questions about them, as for the recall benchmark. Each question is
put to the history before its cut, once whole and once as its words without the commonest ones of English. With
`--queries`, a file that has a line for each probe, that line is searched for too.
"""

import argparse
import asyncio
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.search_facts import import_messages
from handoff_service.config import Settings
from handoff_service.models.tokens import count_tokens
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.v1.model_pb2 import ToolCall
from handoff_service.v1.read_pb2 import AnswerToolCallRequest

_COMMON = re.compile(
    r"\b(?:wh\w+|how|the|an?|is|are|was|were|be|been|do|does|did|ha[sd]|have|of|in|on|to|for|from|by|with|and|or|so"
    r"|it|its|this|that|these|there|at|as|about|must|should|user)\b|'s\b|[?,;:()']",
    re.IGNORECASE,
)


def _holds(answer: str, evidence: list[list[str]]) -> bool:
    """Whether it has every string of one set. Spacing aside, and as it is or as JSON would escape it."""

    def has(piece: str) -> bool:
        return any(" ".join(form.split()) in answer for form in (piece, json.dumps(piece, ensure_ascii=False)[1:-1]))

    return any(all(map(has, pieces)) for pieces in evidence)


async def _search(backend: Backend, thread_id: str, query: str) -> str:
    call = ToolCall(name="thread_search", arguments=json.dumps({"query": query}))
    return str((await backend.call("AnswerToolCall", AnswerToolCallRequest(thread_id=thread_id, call=call))).text)


async def _measure(cases: Path, probes: list[dict[str, Any]]) -> dict[str, list[tuple[bool, int]]]:
    """For each way of asking, whether each answer held the evidence, and its tokens."""
    results, threads = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        async with open_backend(Settings(db=f"{folder}/search.db")) as backend:
            for probe in probes:
                if (cut := (probe["case"], probe["at"])) not in threads:
                    messages = json.loads((cases / probe["case"]).read_bytes())["messages"]
                    threads[cut] = await import_messages(backend, messages[: probe["at"]])
                question = probe["question"]
                ways = {"question": question, "keywords": _COMMON.sub(" ", question)}
                for way, query in (ways | ({"given": probe["query"]} if "query" in probe else {})).items():
                    answer = await _search(backend, threads[cut], query)
                    results[way].append((_holds(answer, probe["evidence"]), count_tokens(answer)))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("probes", type=Path)
    parser.add_argument("--queries", type=Path)
    arguments = parser.parse_args()
    probes = json.loads(arguments.probes.read_bytes())
    if arguments.queries:
        queries = arguments.queries.read_text().splitlines()
        probes = [probe | {"query": query} for probe, query in zip(probes, queries, strict=True)]
    results = asyncio.run(_measure(arguments.cases, probes))
    print("| query | probes | evidence in one answer | tokens in an answer |\n|---|---|---|---|")
    for way, outcomes in results.items():
        found, tokens = zip(*outcomes, strict=True)
        print(f"| {way} | {len(outcomes)} | {mean(found):.2f} | {mean(tokens):,.0f} |")


if __name__ == "__main__":
    main()
