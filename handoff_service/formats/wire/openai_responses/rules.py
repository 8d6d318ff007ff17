"""What OpenAI's Responses API demands of a request."""

import re

from handoff_service.formats.wire.common.rules import Rules

RULES = Rules(
    "openai-responses",
    call_id=re.compile(r"[!-~]{1,64}"),
    has_error_flag=False,
    user_after_results=True,
    can_enforce=lambda schemas: True,
    has_phases=True,
    takes_later_system=True,
    has_system_messages=True,
    results_share_message=False,
    state_stands_alone=True,
    result_media=True,
)

MODEL_RULES = {"openai": {"issues_unnamed_state": True}}
