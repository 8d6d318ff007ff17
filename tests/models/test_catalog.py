from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handoff_service.core.budget.profile import ModelOverride
from handoff_service.models.catalog import resolve_model
from handoff_service.models.families import GENERATIONS, UNKNOWN
from handoff_service.models.names import ModelName, parse_name
from handoff_service.models.windows import TABLE, Listing, find_listing
from scripts import refresh_models

SONNET = [
    "claude-sonnet-4-5",
    " Claude-Sonnet-4.5 ",
    "claude-4.5-sonnet",
    "claude-sonnet-4-5-20250929",
    "claude-sonnet-4-5-latest",
    "anthropic/claude-sonnet-4-5",
    "anthropic:claude-sonnet-4-5",
    "openrouter/anthropic/claude-sonnet-4.5:thinking",
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "bedrock/converse/global.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "arn:aws:bedrock:us-east-1:123456789012:inference-profile/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "vertex_ai/claude-sonnet-4-5@20250929",
    "projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-5@20250929",
]


@pytest.mark.parametrize("model", SONNET)
def test_every_spelling_finds_the_model(model):
    profile = resolve_model(model)
    assert (profile.model, profile.family, profile.context_window) == (model, "claude", 200_000)
    assert profile.safety_factor == resolve_model("claude-opus-4-6").safety_factor


@pytest.mark.parametrize("key", SONNET)
def test_an_override_matches_by_any_spelling(key):
    overrides = {key: ModelOverride(context_window=50_000, accepts_pdfs=False)}
    for model in ("claude-sonnet-4-5", "claude-sonnet-4.5-20250929"):
        profile = resolve_model(model, overrides)
        assert (profile.context_window, profile.accepts_pdfs, profile.max_output_tokens) == (50_000, False, 64_000)
    assert resolve_model("claude-sonnet-4", overrides).context_window == 200_000


@pytest.mark.parametrize(
    ("model", "family", "window", "template"),
    [
        ("gpt-4", "openai", 8_192, ""),
        ("gpt-4.1", "openai", 1_047_576, ""),
        ("gpt-5-codex", "openai", 272_000, ""),
        ("gpt-5.1-codex-max", "openai", 272_000, ""),
        ("gpt-5-high", "openai", 272_000, ""),
        ("gpt-3.5-turbo-instruct", "openai", 4_096, ""),
        ("ft:gpt-4o-mini-2024-07-18:acme::a1b2", "openai", 128_000, ""),
        ("claude-sonnet-4-0", "claude", 200_000, ""),
        ("claude-sonnet-4-5[1m]", "claude", 1_000_000, ""),
        ("claude-3-5-sonnet-v2@20241022", "claude", 200_000, ""),
        ("anthropic.claude-3-sonnet-20240229-v1:0:28k", "claude", 28_000, ""),
        ("github_copilot/claude-sonnet-4.6", "claude", 128_000, ""),
        ("models/gemini-2.5-pro", "gemini", 1_048_576, ""),
        ("mistral-large-2402", "mistral", 32_000, "mistral"),
        ("gemma2:9b", "gemma", 8_192, "gemma"),
        ("llama3.2", "llama", 128_000, ""),
        ("ollama/llama3:8b-instruct-q4_K_M", "llama", 8_192, ""),
        ("C:\\models\\Qwen2.5-Coder-7B-Instruct-Q4_K_M.gguf", "qwen", 32_768, "qwen"),
        ("us.deepseek.r1-v1:0", "deepseek", 65_536, ""),
        ("gpt-4o-of-my-own", "openai", None, ""),
        ("claude-opus-9", "claude", None, ""),
        ("acme/qwen-for-invoices", "qwen", None, "qwen"),
        ("ollama/smol", "unknown", None, ""),
        ("auto", "unknown", None, ""),
        ("", "unknown", None, ""),
    ],
)
def test_family_window_and_template(model, family, window, template):
    profile = resolve_model(model)
    assert (profile.family, profile.context_window, profile.template) == (family, window, template)


def test_an_unlisted_snapshot_gets_the_smallest_known_window():
    assert resolve_model("gpt-3.5-turbo-0228").context_window < 4_100 < resolve_model("gpt-3.5-turbo").context_window


def test_generations_count_differently_and_a_new_one_like_the_latest():
    old, new, unseen = (resolve_model(f"claude-opus-{v}").safety_factor for v in ("4-1-20250805", "4-7", "9"))
    assert resolve_model("gpt-5.5").safety_factor == 1 < old < new == unseen
    assert UNKNOWN.safety_factor >= max(row.safety_factor for row in GENERATIONS if row.family != "claude")


def test_a_text_only_model_takes_no_media():
    assert [(p.accepts_images, p.accepts_pdfs) for p in map(resolve_model, ("gpt-4", "gpt-4o"))] == [
        (False, False),
        (True, True),
    ]


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("ollama/llama3.1:8b", 1),
        ("ollama_chat/llama3.1:8b-instruct-q8_0", 1),
        ("groq/llama-3.1-8b", 2),
        ("Meta-Llama-3.1-8B-Instruct", 2),
        ("gpt-4o-2024-05-13", 3),
        ("gpt-4o-2024-08-06", 128_000),
        ("ft:gpt-4o-mini:acme::one", 4),
        ("gpt-4o-mini", 128_000),
        ("My_Model", 5),
    ],
)
def test_the_closest_override_wins_and_stays_with_its_host_and_snapshot(model, window):
    keys = ["ollama/llama3.1:8b", "llama-3.1-8b", "gpt-4o-2024-05-13", "ft:gpt-4o-mini:acme::one", "my-model"]
    overrides = {key: ModelOverride(context_window=number) for number, key in enumerate(keys, 1)}
    assert resolve_model(model, overrides).context_window == window


def test_a_changed_override_is_not_hidden_by_the_cache():
    assert [resolve_model("x", {"x": ModelOverride(context_window=n)}).context_window for n in (1, 2)] == [1, 2]


@given(st.text() | st.text("gpt-45o.:/@[]mk1", max_size=30))
def test_any_text_resolves(model):
    assert resolve_model(model).model == model


def test_a_huge_id_is_unknown():
    assert resolve_model("-q4" * 400_000).context_window is None


def test_every_line_of_the_table_is_found():
    rows = {line: Listing.from_line(line) for line in TABLE.read_text(encoding="utf-8").splitlines()[1:]}
    flags = {}
    for row in rows.values():
        flags.setdefault(row.base, set()).add(row.images)
    for line, row in rows.items():
        found = find_listing(ModelName(row.base, row.snapshot, row.host))
        if row.images is None and flags[row.base] == {None, False}:
            line = replace(row, images=False, pdfs=bool(row.pdfs)).to_line()
        assert found.to_line() == line


def test_the_table_is_spelled_as_ids_are_parsed():
    names = [parse_name(model) for model in ("Llama-3.3-70B-Instruct", "qwen3:32b", "gemini-2.0-flash-001", "o3")]
    assert all(find_listing(name) for name in names)


def test_a_refresh_trusts_the_maker_and_lets_a_host_only_lower_the_window():
    def entry(provider, window):
        return {"mode": "chat", "litellm_provider": provider, "max_input_tokens": window, "max_output_tokens": 900}

    litellm = {
        "gpt-8": entry("openai", 400_000),
        "azure/gpt-8": entry("azure", 64_000),
        "openrouter/openai/gpt-8": entry("openrouter", 1_000_000),
        "text-embedding-9": {"mode": "embedding", "max_input_tokens": 8_000},
    }
    model = {"limit": {"context": 400_000, "input": 272_000}, "modalities": {"input": ["text"], "output": ["text"]}}
    claims = [
        *refresh_models.from_litellm(litellm),
        *refresh_models.from_models_dev({"openai": {"models": {"gpt-8": model}}}),
    ]
    assert refresh_models.table_text(claims).splitlines()[1:] == [
        "gpt-8\t-\t-\t272000\t900\tno\tno",
        "gpt-8\t-\tazure\t64000\t900\tno\tno",
    ]


def test_what_a_listing_lacks_comes_from_its_siblings_or_the_name():
    assert not resolve_model("gpt-4-0613").accepts_images
    assert [resolve_model(it).context_window for it in ("acme-7b-16k", "acme-7b-32768")] == [16_000, 32_768]
