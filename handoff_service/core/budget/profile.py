"""A model described as data, so that no rule has to match on its name."""

from dataclasses import dataclass
from enum import StrEnum

from handoff_service.core.budget.attachments import MediaPricing
from handoff_service.core.budget.media_limits import NO_LIMITS, MediaLimits

TEMPLATES = ("mistral", "gemma", "qwen", "strict")


class ModelTrait(StrEnum):
    """What sets some models of a family apart. Each wire format's `MODEL_RULES` says what it means for a request."""

    NO_CALL_IDS = "no_call_ids"  # pairs calls with results by name, and needs no signature on them
    MANUAL_THINKING = "manual_thinking"  # thinks only on a budget, and then a turn must open with its thinking
    REASONS = "reasons"  # thinks unasked, and that counts against the limit on its reply
    NO_LINKS = "no_links"  # is hosted where no web link is fetched
    HEARS = "hears"  # takes sound, where the rest of its family does not
    LEGACY_FUNCTIONS = "legacy_functions"  # still takes `function_call`, the form that came before tools
    STRICT_TOOLS = "strict_tools"
    CACHE_MARKS = "cache_marks"  # caches a prompt only up to a mark


@dataclass(frozen=True, slots=True)
class ModelProfile:
    """What Handoff knows of one model: its limits, how it counts tokens, and what it accepts.

    `context_window` is the most input that the model takes, and is None for a model that is not known. `safety_factor`
    turns an o200k count into an upper estimate of the model's own, and `wide_text_tokens` is added for each UTF-8
    continuation byte, since a small vocabulary spells other scripts in bytes. `tokenizer` is the path of a
    `tokenizer.json` that counts exactly instead. `template` names a chat template with rules beyond its wire format's:
    "mistral", "gemma", "qwen" or "strict" (all of their rules at once).
    """

    model: str
    family: str = "unknown"
    context_window: int | None = None
    max_output_tokens: int | None = None
    safety_factor: float = 1.0
    wide_text_tokens: float = 0.0
    tokenizer: str = ""
    template: str = ""
    traits: tuple[ModelTrait, ...] = ()
    accepts_images: bool = True
    accepts_pdfs: bool = True
    media: MediaPricing | None = None
    media_limits: MediaLimits = NO_LIMITS


@dataclass(frozen=True, slots=True)
class ModelOverride:
    """An operator's corrections to one model's profile: a `[models."ID"]` table in the config file."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    safety_factor: float | None = None
    tokenizer: str | None = None
    template: str | None = None
    accepts_images: bool | None = None
    accepts_pdfs: bool | None = None
    media_limits: MediaLimits | None = None
