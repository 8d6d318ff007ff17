"""What OpenAI's Chat Completions API demands of a request."""

import re
from typing import Any

from handoff_service.core.budget.profile import ModelTrait
from handoff_service.formats.wire.anthropic.rules import CLAUDE
from handoff_service.formats.wire.common.rules import MISTRAL, Rules
from handoff_service.formats.wire.gemini.rules import SKIP_SIGNATURE
from handoff_service.formats.wire.openai_chat.write import SOUND_FORMATS

RULES = Rules(
    "openai-chat",
    call_id=re.compile(r"[!-~]{1,40}"),
    has_error_flag=False,
    user_after_results=True,
    can_enforce=lambda schemas: True,
    takes_blanks=False,
    has_system_messages=True,
    results_share_message=False,
    pdf_links=(),
    templates_without_pdfs=("mistral", "strict"),  # Mistral's validator knows no part of the type `file`
)

_NEEDS_REASONING = {"unsigned_reply": {"reasoning_content": " "}, "issues_unnamed_state": True}


def _signed(signature: object) -> dict[str, Any]:
    return {"extra_content": {"google": {"thought_signature": signature}}}


MODEL_RULES: dict[str, dict[str, Any]] = {
    "openai": {"takes_blanks": True, "takes_repeated_ids": True, "takes_later_system": True},
    ModelTrait.LEGACY_FUNCTIONS: {"takes_functions": True},
    ModelTrait.HEARS: {"sound_types": frozenset(SOUND_FORMATS)},
    # With thinking on, these refuse a call whose reasoning is missing or empty.
    "deepseek": _NEEDS_REASONING,
    "kimi": _NEEDS_REASONING,
    # Gateways such as OpenRouter and LiteLLM pass Claude's marks and thinking blocks on.
    "claude": CLAUDE
    | {
        "cache_mark": "cache_control",
        "needs_cache_marks": True,
        "foreign_state": ("anthropic",),
        "issues_unnamed_state": True,
    },
    "gemini": {
        "unsigned_call": _signed(SKIP_SIGNATURE),
        "gemini_signature": _signed,
        "sound_types": frozenset(SOUND_FORMATS),
        "foreign_state": ("gemini",),
        "issues_unnamed_state": True,
    },
    "mistral": MISTRAL,
}
