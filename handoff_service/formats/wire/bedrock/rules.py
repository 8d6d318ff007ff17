"""What Amazon Bedrock's Converse API demands of a request."""

import re
from typing import Any

from handoff_service.core.budget.media_limits import MB, MediaLimits
from handoff_service.core.budget.profile import ModelTrait
from handoff_service.formats.wire.anthropic.rules import CLAUDE, CLAUDE_TRAITS
from handoff_service.formats.wire.anthropic.rules import RULES as ANTHROPIC
from handoff_service.formats.wire.common.rules import IMAGES, MISTRAL, Mixing, Rules
from handoff_service.models.media import type_by_extension

DOCUMENT_FORMATS = {type_by_extension(name): name for name in ("pdf", "doc", "docx", "xls", "xlsx")}

RULES = Rules(
    "bedrock",
    call_id=re.compile(r"[a-zA-Z0-9_.:-]{1,64}"),
    has_error_flag=False,
    text_with_calls=Mixing.WHEN_SIGNED,
    calls_need_tools=True,
    takes_any_order=False,
    takes_blanks=False,
    state_opens_turn=True,
    media_types=IMAGES.union(DOCUMENT_FORMATS),
    media_limits=MediaLimits(20 * MB, 20, 3_750_000, 8_000, documents=5, document_bytes=4_500_000),
    image_links=("s3://",),
    pdf_links=("s3://",),
)

MODEL_RULES: dict[str, dict[str, Any]] = {
    "mistral": MISTRAL,
    "unknown": {"cache_mark": "cachePoint"},  # such as Claude behind an inference profile's ARN
    "claude": CLAUDE
    | {"issues_unnamed_state": True, "has_error_flag": True, "result_media": True, "call_id": ANTHROPIC.call_id},
    "nova": {"has_error_flag": True, "result_media": True, "marks_tool_traffic": False},
    **CLAUDE_TRAITS,
    ModelTrait.CACHE_MARKS: {"cache_mark": "cachePoint", "needs_cache_marks": True},
}
