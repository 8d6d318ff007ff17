"""What OpenAI's Responses API demands of a request."""

import re
from math import inf

from handoff_service.formats.wire.common.rules import Rules

RULES = Rules(
    "openai-responses",
    call_id=re.compile(r"[!-~]{1,64}"),
    has_error_flag=False,
    user_after_results=True,
    strict_tools=inf,
    state_stands_alone=True,
    result_media=True,
)
