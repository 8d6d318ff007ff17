"""What OpenAI's Chat Completions API demands of a request."""

import re
from math import inf
from typing import Any

from handoff_service.formats.wire.anthropic.rules import CLAUDE
from handoff_service.formats.wire.common.rules import MISTRAL, Rules
from handoff_service.formats.wire.gemini.rules import SKIP_SIGNATURE

RULES = Rules(
    "openai-chat",
    call_id=re.compile(r"[!-~]{1,40}"),
    has_error_flag=False,
    user_after_results=True,
    strict_tools=inf,
    pdf_links=(),
)

_NEEDS_REASONING = {"unsigned_reply": {"reasoning_content": " "}}  # an empty one is refused too

MODEL_RULES: dict[str, dict[str, Any]] = {
    "deepseek": _NEEDS_REASONING,
    "kimi": _NEEDS_REASONING,
    # Gateways such as OpenRouter and LiteLLM pass Claude's marks on.
    "claude": CLAUDE | {"cache_mark": "cache_control", "needs_cache_marks": True},
    "gemini": {"unsigned_call": {"extra_content": {"google": {"thought_signature": SKIP_SIGNATURE}}}},
    "mistral": MISTRAL,
}
