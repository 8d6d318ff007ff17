"""What each wire format, model family and chat template demands of a request, as data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.errors import invalid

PDF = "application/pdf"
_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_GEMINI_IMAGES = frozenset({"image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"})
_WEB = ("https://", "http://")
_SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's documented stand-in for a call that Gemini did not make


class Mixing(Enum):
    """When one assistant turn may hold both text and calls."""

    ALWAYS = auto()
    WHEN_SIGNED = auto()  # the target wrote that very turn, and its signature covers all of it
    NEVER = auto()


@dataclass(frozen=True, slots=True)
class Rules:
    format: str
    has_roles: bool = True
    has_system: bool = True
    has_tools: bool = True
    has_error_flag: bool = True
    call_id: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    tool_name: re.Pattern[str] = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    text_with_calls: Mixing = Mixing.ALWAYS
    user_after_results: bool = False
    calls_need_tools: bool = False
    has_strict_tools: bool = False
    # Provider state: must it open its turn, may it be an item outside any turn, and what stands in for it.
    state_opens_turn: bool = False
    state_stands_alone: bool = False
    unsigned_call: Mapping[str, Any] = field(default_factory=dict)
    unsigned_reply: Mapping[str, Any] = field(default_factory=dict)
    # Attachments: the media types taken, and how the links that the provider can fetch begin.
    media_types: frozenset[str] = _IMAGES | {PDF}
    image_links: tuple[str, ...] = _WEB
    pdf_links: tuple[str, ...] = _WEB


_FORMATS = {
    rules.format: rules
    for rules in (
        Rules(
            "openai-responses",
            call_id=re.compile(r"[!-~]{1,64}"),
            has_error_flag=False,
            user_after_results=True,
            has_strict_tools=True,
            state_stands_alone=True,
        ),
        Rules(
            "openai-chat",
            call_id=re.compile(r"[!-~]{1,40}"),
            has_error_flag=False,
            user_after_results=True,
            has_strict_tools=True,
            pdf_links=(),
        ),
        Rules("anthropic", state_opens_turn=True),
        Rules(
            "gemini",
            tool_name=re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"),
            unsigned_call={"thoughtSignature": _SKIP_SIGNATURE},
            media_types=_GEMINI_IMAGES | {PDF},
            image_links=(*_WEB, "gs://"),
            pdf_links=(*_WEB, "gs://"),
        ),
        Rules(
            "bedrock",
            call_id=re.compile(r"[a-zA-Z0-9_.:-]{1,64}"),
            has_error_flag=False,
            text_with_calls=Mixing.WHEN_SIGNED,
            calls_need_tools=True,
            state_opens_turn=True,
            image_links=("s3://",),
            pdf_links=("s3://",),
        ),
        Rules("text", has_roles=False, has_system=False, has_tools=False, media_types=frozenset()),
    )
}

_ALTERNATING: dict[str, Any] = {"text_with_calls": Mixing.NEVER, "user_after_results": False}
_MISTRAL = _ALTERNATING | {"call_id": re.compile(r"[a-zA-Z0-9]{9}")}
_GEMMA = _ALTERNATING | {"has_system": False, "has_tools": False}

_TEMPLATES: dict[str, dict[str, Any]] = {
    "": {},
    "mistral": _MISTRAL,
    "gemma": _GEMMA,
    "qwen": {},  # one leading system message and a user turn, which every request has
    "strict": _MISTRAL | _GEMMA,
}

# Keyed by format and vendor, which is a family's first word.
_VENDORS: dict[tuple[str, str], dict[str, Any]] = {
    ("openai-chat", "deepseek"): {"unsigned_reply": {"reasoning_content": ""}},
    ("openai-chat", "gemini"): {"unsigned_call": {"extra_content": {"google": {"thought_signature": _SKIP_SIGNATURE}}}},
    ("openai-chat", "mistral"): _MISTRAL,
    ("bedrock", "mistral"): _MISTRAL,
    ("bedrock", "claude"): {"has_error_flag": True, "call_id": _FORMATS["anthropic"].call_id},
    ("bedrock", "nova"): {"has_error_flag": True},
}

FORMATS = tuple(_FORMATS)


def check_format(format: str) -> None:
    if format not in _FORMATS:
        raise invalid(f"unknown format {format!r}: use one of {', '.join(FORMATS)}", format=format)


def rules_for(format: str, profile: ModelProfile) -> Rules:
    """The format's rules, narrowed by the model's vendor, its chat template and the media that it takes."""
    check_format(format)
    if profile.template not in _TEMPLATES:
        known = ", ".join(filter(None, _TEMPLATES))
        raise invalid(f"unknown template {profile.template!r}: use one of {known}", template=profile.template)
    base = _FORMATS[format]
    vendor = re.split("[^a-z]", profile.family, maxsplit=1)[0]
    media = frozenset(
        kind for kind in base.media_types if (profile.accepts_pdfs if kind == PDF else profile.accepts_images)
    )
    return replace(base, media_types=media, **_VENDORS.get((format, vendor), {}) | _TEMPLATES[profile.template])
