"""What Gemini's `generateContent` demands of a request."""

import re
from typing import Any

from handoff_service.core.budget.profile import ModelTrait
from handoff_service.formats.wire.common.rules import PDF, WEB, Rules

SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's documented stand-in for a call that Gemini did not make
_AUDIO = [f"audio/{name}" for name in ("aac", "aiff", "flac", "mp3", "mpeg", "ogg", "opus", "wav", "webm")]
_VIDEO = [f"video/{name}" for name in ("3gpp", "mov", "mp4", "mpeg", "mpg", "quicktime", "webm", "wmv", "x-flv")]

RULES = Rules(
    "gemini",
    tool_name=re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"),
    takes_assistant_first=False,
    pairs_by_name=True,
    unsigned_call={"thoughtSignature": SKIP_SIGNATURE},
    media_types=frozenset({"image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", PDF, *_AUDIO, *_VIDEO}),
    image_links=(*WEB, "gs://"),
    pdf_links=(*WEB, "gs://"),
    result_media=True,
    result_links=False,
)

MODEL_RULES: dict[str, dict[str, Any]] = {
    "gemini": {"issues_unnamed_state": True},
    ModelTrait.NO_CALL_IDS: {"has_call_ids": False, "result_media": False},
}
