"""The short form of benchmarks/context_replay.py, and the command on imported logs."""

import json

import pytest

from benchmarks.context_replay import TARGETS, items_of, replay
from handoff_service.formats.wire import FORMATS
from tests.context.talk import context
from tests.support import needs
from tests.support.request_rules import faults
from tests.support.service import handoff_command

SAMPLES = sorted((needs.ROOT / "tests/importers/samples").iterdir())
MODELS = {"anthropic": "claude-opus-4-5", "bedrock": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}


@pytest.mark.parametrize(
    ("log", "target", "window"),
    [
        ("claude-code/ccl-image-9e953218.jsonl", TARGETS[1], 8_192),
        ("codex/agentv-3c162d1d8ad4.jsonl", TARGETS[0], 32_768),
    ],
)
async def test_a_replayed_log_fits_keeps_its_requests_and_holds_its_prefix(log, target, window):
    tally = await replay(items_of(needs.shared(f"logs/{log}")), *target, window)
    assert tally.requests > 100 and tally.cuts > 2 and tally.is_sound(window), tally


def own_faults(format, log):
    """Our rules are stricter than the providers, which took these real requests with blank texts or repeated ids."""
    if log in SAMPLES or log.name.startswith("swe-agent"):  # that one is a trajectory, and no request
        return ()
    body = json.loads(log.read_bytes())
    return faults(format, {"messages": body} if isinstance(body, list) else body)


@pytest.mark.parametrize("log", [*(pytest.param(path, id=path.name) for path in SAMPLES), *needs.shared_logs()])
async def test_any_imported_log_has_a_context_in_every_format(api, log):
    imported = await api.import_log(log.read_bytes())
    for format in FORMATS:
        target = {"model": MODELS.get(format, "gpt-5"), "format": format, "context_window": 12_000}
        recorded = own_faults(format, log) if format == imported["format"] else ()
        made = await context(api, imported["thread_id"], target, recorded=recorded)
        assert made["budget"]["used_tokens"] <= made["budget"]["trigger"]


def test_the_command_follows_an_import(tmp_path):
    db = ("--db", tmp_path / "handoff.db")
    thread = json.loads(handoff_command("import", SAMPLES[0], "--json", *db).stdout)["thread_id"]
    command = ("context", thread, "--model", "gpt-4o", "--to", "openai-chat", *db)
    printed = json.loads(handoff_command(*command, "--context-window", "8192", "--json").stdout)
    assert (printed["thread_id"], printed["layer"], printed["budget"]["window"]) == (thread, 0, 8_192)
    assert faults("openai-chat", printed["payload"]) == []
    assert json.loads(handoff_command(*command).stdout) == printed["payload"]
    refused = handoff_command(*command, "--context-window", "20", "--user-text", "word " * 50, check=False)
    assert refused.returncode and "the new user message" in refused.stderr
