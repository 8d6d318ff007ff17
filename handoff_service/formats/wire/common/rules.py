"""What a target demands of a request, as data, and the rules of the chat templates that any format may carry."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from handoff_service.core.budget.media_limits import NO_LIMITS, MediaLimits
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.errors import invalid

PDF = "application/pdf"
ANY_IMAGE = "image/*"
"""The media type of a link that is only known to lead to an image."""
IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
TIMED = ("audio/", "video/")
"""How the media types begin that no tool's result can hold."""
WEB = ("https://", "http://")


class Mixing(Enum):
    """When one assistant turn may hold both text and calls."""

    ALWAYS = auto()
    WHEN_SIGNED = auto()  # the target wrote that very turn, and its signature covers all of it
    NEVER = auto()


@dataclass(frozen=True, slots=True)
class Rules:
    """What one target demands of a request. The defaults suit most formats."""

    format: str
    model: str = ""
    has_roles: bool = True
    has_system: bool = True
    has_tools: bool = True
    has_error_flag: bool = True
    call_id: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    tool_name: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    text_with_calls: Mixing = Mixing.ALWAYS
    user_after_results: bool = False
    calls_need_tools: bool = False
    has_call_ids: bool = True
    has_phases: bool = False  # and namespaces
    # What recorded messages may keep, though we would not write it: neighbours of one role, the assistant first, blank
    # text, a call id that an earlier reply used, calls with no id, and system messages other than one at the start.
    takes_any_order: bool = True
    takes_assistant_first: bool = True
    takes_blanks: bool = True
    takes_repeated_ids: bool = False
    pairs_by_name: bool = False
    takes_later_system: bool = False
    # Whether the model is known to take the chat format's older form of tools: `functions` and `function_call`.
    takes_functions: bool = False
    # Whether the system prompt may be messages among the others, and whether a reply's results are one message.
    has_system_messages: bool = False
    results_share_message: bool = True
    # Tool definitions: whether tools with these schemas may all be strict in one request, and legal property keys.
    can_enforce: Callable[[Sequence[dict[str, Any]]], bool] = lambda schemas: False
    property_key: re.Pattern[str] | None = None
    # Prompt caching: the key of a mark that the target takes, whether we may set one, and whether beside tool traffic.
    cache_mark: str = ""
    needs_cache_marks: bool = False
    marks_tool_traffic: bool = True
    # Provider state: must it open its turn, may it be an item outside any turn, and what stands in for it.
    state_opens_turn: bool = False
    state_stands_alone: bool = False
    manual_thinking: bool = False
    # Whether state stored without a model's name is taken to be this target's, and how it spells Gemini's signatures.
    issues_unnamed_state: bool = False
    foreign_state: tuple[str, ...] = ()  # other formats whose state it may be sent inside its own messages
    thought_tag: str = ""  # in which the model writes reasoning into its text, so that such unnamed state is its own
    gemini_signature: Callable[[Any], dict[str, Any]] | None = None
    unsigned_call: Mapping[str, Any] = field(default_factory=dict)
    unsigned_reply: Mapping[str, Any] = field(default_factory=dict)
    # Attachments: the media types taken, and how the links that the provider can fetch begin.
    media_types: frozenset[str] = IMAGES | {ANY_IMAGE, PDF}
    sound_types: frozenset[str] = frozenset()  # beside those, where only some of a format's models hear
    image_links: tuple[str, ...] = WEB
    pdf_links: tuple[str, ...] = WEB
    templates_without_pdfs: tuple[str, ...] = ()
    media_limits: MediaLimits = NO_LIMITS
    # Whether a tool's result can hold media, and links among them. What it cannot hold follows in a user's message.
    result_media: bool = False
    result_links: bool = True


_ALTERNATING: dict[str, Any] = {
    "text_with_calls": Mixing.NEVER,
    "user_after_results": False,
    "takes_any_order": False,
    "takes_blanks": False,
    "takes_later_system": False,
}
MISTRAL = _ALTERNATING | {"call_id": re.compile(r"[a-zA-Z0-9]{9}")}
_GEMMA = _ALTERNATING | {"has_system": False, "has_tools": False}

_THOUGHT_TAGS = {
    **dict.fromkeys(("qwen", "deepseek", "kimi"), "<think>"),
    **dict.fromkeys(("claude", "nova"), "<thinking>"),
}

_TEMPLATES: dict[str, dict[str, Any]] = {
    "": {},
    "mistral": MISTRAL,
    "gemma": _GEMMA,
    "qwen": {"takes_later_system": False},
    "strict": MISTRAL | _GEMMA,
}


def narrowed(base: Rules, model_rules: Mapping[str, Mapping[str, Any]], profile: ModelProfile) -> Rules:
    """A format's rules, narrowed by the model's family and traits, its chat template and the media that it takes."""
    if profile.template not in _TEMPLATES:
        known = ", ".join(filter(None, _TEMPLATES))
        raise invalid(f"unknown template {profile.template!r}: use one of {known}", template=profile.template)
    changes: dict[str, Any] = {"thought_tag": _THOUGHT_TAGS.get(profile.family, "")}
    for key in (profile.family, *profile.traits):
        changes |= model_rules.get(key, {})
    takes_pdfs = profile.accepts_pdfs and profile.template not in base.templates_without_pdfs
    media = frozenset(
        kind for kind in base.media_types if (profile.accepts_images if kind.startswith("image/") else takes_pdfs)
    )
    return replace(base, model=profile.model, media_types=media, **changes | _TEMPLATES[profile.template])
