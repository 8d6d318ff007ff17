"""How much each agent is sent."""

import json
import re

import pytest

from handoff_service.formats.agents import LAUNCHERS
from tests.agents.sessions import long_history, put, write_session

pytestmark = pytest.mark.usefixtures("project")
PI_MODELS = {"providers": {"local": {"models": [{"id": "small", "contextWindow": 40_000}]}}}
OPENCODE_CONFIG = """{ // a comment, and a URL: "http://localhost"
  "model": "local/org/small", "provider": {"local": {"options": {"baseURL": "http://localhost/v1"},
  "models": {"org/small": {"limit": {"context": 80000, "output": 32000,},},},},}}"""


@pytest.mark.parametrize(
    ("agent", "options", "settings", "tokens"),
    [
        ("codex", [], {}, 64_000),
        ("gemini-cli", [], {}, 64_000),
        ("opencode", [], {}, 32_000),
        ("pi", [], {}, 32_000),
        ("claude-code", ["--via=session"], {}, 50_000),
        ("codex", ["--model=gpt-4o"], {}, 32_000),
        ("codex", ["--token-cap=90000"], {}, 90_000),
        ("codex", ["--context-window=100000"], {}, 25_000),
        ("codex", [], {".codex/config.toml": 'profile = "p"\nprofiles.p.model_context_window = 80000'}, 20_000),
        ("codex", [], {".codex/config.toml": "not TOML"}, 64_000),
        ("pi", ["--model=small"], {".pi/agent/models.json": PI_MODELS}, 10_000),
        (
            "pi",
            [],
            {".pi/agent/models.json": PI_MODELS, ".pi/agent/settings.json": {"defaultModel": "small"}},
            10_000,
        ),
    ],
)
def test_the_default_is_a_quarter_of_the_window(agent, options, settings, tokens, home, project, switch):
    for name, content in settings.items():
        put(home / name, content)
    source = write_session("claude-code", home, project, "Build the shop.", "Begun.")
    assert switch(source, "--with", agent, *options)["budget_tokens"] == tokens


@pytest.mark.parametrize(
    ("agent", "options", "settings", "room"),
    [
        ("gemini-cli", ["--context-window=64000"], {}, 32_000 - 20_000),
        ("gemini-cli", ["--token-cap=900000"], {}, 524_288 - 20_000),
        ("pi", ["--context-window=26000"], {}, 26_000 - 16_384 - 5_000),
        ("codex", [], {".codex/config.toml": "model_auto_compact_token_limit = 30000"}, 30_000 - 14_000),
        ("opencode", [], {".config/opencode/opencode.jsonc": OPENCODE_CONFIG}, 80_000 - 32_000 - 34_000),
    ],
)
def test_it_stays_under_the_agents_own_compaction(agent, options, settings, room, home, project, switch):
    """`room` is where the agent compacts, less its own prompt."""
    for name, content in settings.items():
        put(home / name, content)
    source = write_session("claude-code", home, project, "Build the shop.", "Begun.")
    assert room / 2 < switch(source, "--with", agent, *options)["budget_tokens"] < room


def test_a_model_too_small_for_the_agents_own_prompt_is_named_as_the_cause(home, project, cli):
    source = write_session("pi", home, project, "Build the shop.", "Begun.")
    printed = cli("continue", source, "--with", "opencode", "--model", "acme-7b-32768", status=1)
    assert "opencode's own prompt takes about 34,000 tokens" in printed.err


CAPS = {"claude-code": 64_000, "codex": 40_000, "gemini-cli": 40_000, "opencode": 51_200, "pi": 51_200}


@pytest.mark.parametrize("line", ["ok", "internationalisation notwithstanding, responsibilities " * 3])
@pytest.mark.parametrize("agent", LAUNCHERS)
def test_a_file_fits_one_call_in_bytes_and_in_lines(agent, line, tmp_path, switch):
    pad = f"{line}\n" * (3000 // len(line) // 4)
    put(tmp_path / "chat.json", [{"role": ("user", "assistant")[n % 2], "content": f"{n} {pad}"} for n in range(160)])
    launch = switch(tmp_path / "chat.json", "--with", agent, "--via=file")
    size, lines = len(launch["text"].encode()), launch["text"].count("\n")
    assert launch["omitted"] and size <= CAPS[agent] and (lines <= 2000 or agent == "codex")
    assert size > CAPS[agent] / 2 or lines > 1000


def test_a_file_made_larger_on_purpose_comes_with_the_parts_to_read(tmp_path, switch):
    launch = switch(long_history(tmp_path / "long.json", 80), "--with", "codex", "--via=file", "--token-cap=60000")
    spans = re.findall(r"(\d+)-(\d+)", re.search(r"one call each: (.*?)\.", launch["argv"][-1])[1])
    lines = launch["text"].splitlines(keepends=True)
    parts = ["".join(lines[int(first) - 1 : int(last)]) for first, last in spans]
    assert len(parts) > 2 and "".join(parts) == launch["text"] and max(len(part.encode()) for part in parts) <= 40_000


def test_a_request_too_large_for_one_call_does_not_cost_the_history(tmp_path, switch):
    messages = json.loads(long_history(tmp_path / "long.json", 5).read_text())
    put(tmp_path / "long.json", [*messages, {"role": "user", "content": "Explain this line.\n" * 3000}])
    launch = switch(tmp_path / "long.json", "--with", "gemini-cli", "--via=file")
    assert len(launch["sent"]) == 15 and "one call each: 1-" in launch["argv"][-1]


def test_codexs_own_cap_on_output_is_kept_to(tmp_path, home, switch):
    put(home / ".codex/config.toml", "tool_output_token_limit = 3000")
    launch = switch(long_history(tmp_path / "long.json", 20), "--with", "codex", "--via=file")
    assert len(launch["text"].encode()) <= 12_000 and "tool_output_token_limit" not in launch["command"]


def test_a_long_line_is_folded_for_a_reader_that_would_cut_it(home, project, switch):
    words = [f"w{n}" for n in range(1500)]
    text = switch(write_session("codex", home, project, " ".join(words), "Begun."), "--with", "claude-code")["text"]
    assert max(map(len, text.split("\n"))) <= 2000 and re.findall(r"\bw\d+", text) == words
