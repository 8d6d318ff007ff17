"""The providers' limits on attachments. docs/attachments.md says where each figure comes from.

Bedrock states its counts for one message, and Handoff holds the whole request to them.
"""

from dataclasses import replace

from handoff_service.core.budget.media_limits import MB, MediaLimits
from handoff_service.core.budget.profile import ModelTrait

_OPENAI = MediaLimits(50 * MB, images=500)
"""These also stand in for a provider whose limits are not known."""

_CLAUDE = MediaLimits(32 * MB, 600, 7_500_000, 8_000, many_images=20, many_image_pixels=2_000, pages=600)
_CLAUDE_HOSTS = {
    "bedrock": MediaLimits(20 * MB, image_bytes=3_750_000),
    "vertex": MediaLimits(30 * MB, image_bytes=3_750_000),
}
_GEMINI = MediaLimits(20 * MB, images=3_000)


def host_traits(family: str, host: str) -> tuple[ModelTrait, ...]:
    return (ModelTrait.NO_LINKS,) if family == "claude" and host in _CLAUDE_HOSTS else ()


def media_limits(family: str, host: str, window: int | None) -> MediaLimits:
    if family != "claude":
        return _GEMINI if family == "gemini" else _OPENAI
    limits = _CLAUDE if (window or 0) > 200_000 else replace(_CLAUDE, images=100, pages=100)
    return limits.within(_CLAUDE_HOSTS.get(host, limits))
