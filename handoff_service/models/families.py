"""What a model's name tells about it. docs/benchmarks.md says where each figure comes from.

A safety factor is at or above the 95th percentile of the measured ratios. Image prices are the providers' published
formulas: OpenAI's for its highest detail, and Gemini's for its default. The text of a PDF page is an allowance for a
dense page, and for Claude the top of Anthropic's range.
"""

import re
from dataclasses import dataclass, replace

from handoff_service.core.budget.attachments import MediaPricing
from handoff_service.core.budget.profile import ModelTrait


@dataclass(frozen=True, slots=True)
class Generation:
    """Models of one family that count and price alike. `pattern` is searched for in a `ModelName.base`."""

    label: str
    family: str
    pattern: str
    safety_factor: float
    media: MediaPricing | None = None
    template: str = ""
    wide_text_tokens: float = 0.0


_PAGE_TEXT = 1_500
_CLAUDE_PAGE_TEXT = 3_000


def _tiles(base: int, each: int) -> MediaPricing:
    page = _PAGE_TEXT + base + 6 * each  # An A4 page takes six tiles.
    return MediaPricing(base, 512, each, max_long_side=2_048, max_short_side=768, page_tokens=page)


def _patches(most: int, each: float) -> MediaPricing:
    page = _PAGE_TEXT + round(min(most or 2_500, 2_500) * each)
    return MediaPricing(cell_pixels=32, cell_tokens=each, max_cells=most, page_tokens=page)


def _claude(most: int, long_side: int) -> MediaPricing:
    return MediaPricing(cell_pixels=28, max_cells=most, max_long_side=long_side, page_tokens=_CLAUDE_PAGE_TEXT + most)


_GPT_4O = _tiles(85, 170)
_O200K = Generation("OpenAI o200k", "openai", "", 1.0)
_MISTRAL = "mistral|mixtral|ministral|codestral|devstral|magistral|pixtral|voxtral"

_SMALL_VOCABULARY = 0.9

UNKNOWN = Generation("Unknown", "unknown", "", 1.7, wide_text_tokens=_SMALL_VOCABULARY)

# The first match wins. Each family ends with its newest generation, which a name not seen before most likely is.
GENERATIONS = (
    Generation("OpenAI cl100k", "openai", r"\bgpt-(?:3|35|4(?!-[15]\b))\b", 1.1, _GPT_4O),
    replace(_O200K, pattern=r"\bgpt-(?:4-1|5(?:-\d)?(?:-codex)?)-mini\b", media=_patches(1_536, 1.62)),
    replace(_O200K, pattern=r"\bgpt-(?:4-1|5(?:-\d)?)-nano\b", media=_patches(1_536, 2.46)),
    replace(_O200K, pattern=r"^o4-mini\b|^codex-mini\b", media=_patches(1_536, 1.72)),
    replace(_O200K, pattern=r"gpt-4o\b|\bgpt-4-[15]\b", media=_GPT_4O),
    replace(_O200K, pattern=r"^o[13]\b", media=_tiles(75, 150)),
    replace(_O200K, pattern=r"\bgpt-5-[23]\b", media=_patches(1_536, 1.2)),
    replace(_O200K, pattern=r"\bgpt-5-[45]\b", media=_patches(10_000, 1.2)),
    replace(_O200K, pattern=r"\bgpt-5\b(?!-\d)|\bgpt-5-1\b", media=_tiles(70, 140)),
    replace(_O200K, pattern=r"\bgpt-(?:[5-9]|oss)\b", media=_patches(0, 1.2)),
    # Distilled models are named for their teacher and count like the model that they were made from.
    Generation("Qwen", "qwen", r"qwen|\bqwq\b|\bqvq\b", 1.25, template="qwen"),
    Generation("Llama 2", "llama", r"\bllama-2\b|code-?llama|tinyllama", 1.6, wide_text_tokens=_SMALL_VOCABULARY),
    Generation("Llama", "llama", r"(?<!o)llama", 1.1),
    Generation("Gemma to 3", "gemma", r"(?<!function)gemma(?!-[4-9]\b)", 1.4, template="gemma"),
    Generation("Gemma from 4, and FunctionGemma", "gemma", r"gemma", 1.4),
    Generation(
        "Claude to 4.6",
        "claude",
        r"\bclaude-(?:(?:opus|sonnet|haiku)-(?:3|4(?!-(?:[7-9]|\d\d)\b))|instant|v?[12])\b",
        1.5,
        _claude(1_568, 1_568),
    ),
    Generation(
        "Claude from 4.7", "claude", r"\bclaude\b|^(?:opus|opusplan|sonnet|haiku)$", 1.85, _claude(4_784, 2_576)
    ),
    Generation("Gemini", "gemini", r"\bgemini-[12]\b", 1.4, MediaPricing(2_048, page_tokens=_PAGE_TEXT + 258)),
    Generation("Gemini", "gemini", r"\bgemini\b", 1.4, MediaPricing(1_120, page_tokens=_PAGE_TEXT + 560)),
    Generation(
        "Mistral SentencePiece",
        "mistral",
        r"mixtral|mistral-(?:7b|tiny)|codestral-22b",
        1.6,
        None,
        "mistral",
        _SMALL_VOCABULARY,
    ),
    Generation("Mistral", "mistral", _MISTRAL, 1.3, template="mistral"),
    Generation("DeepSeek", "deepseek", r"deepseek", 1.2),
    replace(UNKNOWN, family="kimi", pattern=r"\bkimi\b"),
    replace(UNKNOWN, family="nova", pattern=r"^nova-"),
)

_CLAUDE = r"\bclaude-(?:opus|sonnet|haiku)"

# Each pattern is searched for in a `ModelName.base`.
_TRAITS = {
    ModelTrait.NO_CALL_IDS: r"\bgemini-[12]\b",
    ModelTrait.MANUAL_THINKING: rf"{_CLAUDE}-(?:3-7|4(?!-(?:[6-9]|\d\d)\b))\b",
    ModelTrait.HEARS: r"gpt-(?:4o-(?:mini-)?)?audio",
    ModelTrait.LEGACY_FUNCTIONS: r"\bgpt-(?:35?|4o?)\b",
    ModelTrait.REASONS: (
        r"\bgpt-(?:[5-9]|oss)\b(?!.*chat)|^o\d\b|\bgemini-(?:2-5|[3-9])\b|\bclaude-[a-z]+-[5-9]\b"
        r"|deepseek-(?:r\d|reasoner|v[4-9])|\bqwq\b|magistral|thinking"
    ),
    ModelTrait.STRICT_TOOLS: rf"{_CLAUDE}-4-(?:[5-9]|\d\d)\b|\bclaude-[a-z]+-[5-9]\b",
    ModelTrait.CACHE_MARKS: (
        r"\bclaude-(?!instant|v?[12]\b|[a-z]+-3$|sonnet-3-5)|^nova-(?:\d-)?(?:micro|lite|pro|premier)"
    ),
}


def generation_of(base: str) -> Generation:
    return next((row for row in GENERATIONS if re.search(row.pattern, base)), UNKNOWN)


def traits_of(base: str) -> tuple[ModelTrait, ...]:
    return tuple(trait for trait, pattern in _TRAITS.items() if re.search(pattern, base))
