"""What Anthropic's Messages API demands of a request, and what Claude demands in any format."""

import re
from typing import Any

from handoff_service.core.budget.profile import ModelTrait
from handoff_service.formats.wire.anthropic.strict import can_enforce
from handoff_service.formats.wire.common.rules import Rules

CLAUDE: dict[str, Any] = {"property_key": re.compile(r"[a-zA-Z0-9_.-]{1,64}")}
CLAUDE_TRAITS: dict[str, dict[str, Any]] = {
    ModelTrait.MANUAL_THINKING: {"manual_thinking": True},
    ModelTrait.CACHE_MARKS: {"needs_cache_marks": True},
    ModelTrait.STRICT_TOOLS: {"can_enforce": can_enforce},
}

RULES = Rules("anthropic", state_opens_turn=True, cache_mark="cache_control", result_media=True)

MODEL_RULES: dict[str, dict[str, Any]] = {
    ModelTrait.NO_LINKS: {"image_links": (), "pdf_links": ()},
    "claude": CLAUDE | {"issues_unnamed_state": True},
    **CLAUDE_TRAITS,
}
