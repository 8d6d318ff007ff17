"""What OpenAI's Responses API demands of a request."""

import re

from handoff_service.formats.wire.common.rules import Rules

RULES = Rules(
    "openai-responses",
    call_id=re.compile(r"[!-~]{1,64}"),
    has_error_flag=False,
    user_after_results=True,
    has_strict_tools=True,
    state_stands_alone=True,
)
