"""Expected values computed with T3 Code's implementation of the same rules (see NOTICE)."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from handoff_service.core.budget.counter import Accounting, TokenCounter
from handoff_service.core.budget.formula import Caps, FixedParts, NativeSize, compute_budget
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.budget.usage import UsageReport, carry_over, native_usage
from handoff_service.core.thread.items import Attachment
from handoff_service.core.thread.model import Attempt, ModelSelection, ProviderThread, ProviderTurn, Run, Usage


def vectors(name):
    return [json.loads(line) for line in (Path(__file__).parent / "vectors" / name).read_bytes().splitlines()]


def usage(value):
    return value and Usage(value["used_tokens"], value.get("max_tokens"), value.get("auto_compact_threshold"))


@pytest.mark.parametrize("case", vectors("native-usage.jsonl"))
def test_native_usage(case):
    turns = [
        ProviderTurn(
            provider_thread_id=turn["provider_thread_id"],
            attempt_id=turn["attempt_id"] or "",
            node_id=turn["node_id"],
            usage=usage(turn["usage"]),
            report_time=turn["usage"] and datetime.fromisoformat(turn["usage"]["updated_at"]),
        )
        for turn in case["turns"]
    ]
    attempts = {
        it["id"]: Attempt(it["id"], it["run_id"], it["provider_thread_id"], it["native_thread_id"], it["root_node_id"])
        for it in case["attempts"]
    }
    runs = {run["id"]: Run(run["id"], selection=ModelSelection(run["model"])) for run in case["runs"]}
    provider = ProviderThread(case["provider_thread"]["id"], case["provider_thread"]["native_id"])
    latest = case["latest"]
    expected = latest and UsageReport(
        usage(latest), ModelSelection(latest["model"]), datetime.fromisoformat(latest["reported_at"])
    )
    assert native_usage(provider, turns, attempts, runs) == expected


@pytest.mark.parametrize("case", vectors("carry-over.jsonl"))
def test_carry_over(case):
    flags = {key: case[key] for key in ("same_native_thread", "same_selection", "reuse_telemetry", "known_window")}
    assert carry_over(usage(case["previous"]), **flags) == usage(case["usage"])


@pytest.mark.parametrize("case", vectors("budget.jsonl"))
def test_worst_case_budget(case):
    counter = TokenCounter(
        ModelProfile("m", context_window=case["model_window"]), len, accounting=Accounting.WORST_CASE
    )
    attachments = [Attachment(media_type="image/png")] * case["images"] + [Attachment()] * case["files"]
    current = FixedParts(case["user_text"] * case["user_text_repeat"], tuple(attachments))
    native = NativeSize(usage(case["usage"]), case["native_estimate"])
    assert compute_budget(counter, Caps(case["token_cap"]), native, current).tokens == case["budget"]
