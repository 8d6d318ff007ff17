"""What OpenAI's Chat Completions API demands of a request."""

import re
from typing import Any

from handoff_service.formats.wire.common.rules import MISTRAL, Rules
from handoff_service.formats.wire.gemini.rules import SKIP_SIGNATURE

RULES = Rules(
    "openai-chat",
    call_id=re.compile(r"[!-~]{1,40}"),
    has_error_flag=False,
    user_after_results=True,
    has_strict_tools=True,
    pdf_links=(),
)

VENDORS: dict[str, dict[str, Any]] = {
    "deepseek": {"unsigned_reply": {"reasoning_content": ""}},
    "gemini": {"unsigned_call": {"extra_content": {"google": {"thought_signature": SKIP_SIGNATURE}}}},
    "mistral": MISTRAL,
}
