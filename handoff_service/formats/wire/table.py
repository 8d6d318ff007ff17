"""The table of wire formats. A new format is one package beside this module, and one line here."""

from functools import lru_cache

from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.errors import invalid
from handoff_service.formats.wire import anthropic, bedrock, gemini, openai_chat, openai_responses, text
from handoff_service.formats.wire.common.format import WireFormat
from handoff_service.formats.wire.common.rules import Rules, narrowed

WIRE_FORMATS = {
    format.name: format
    for format in (
        openai_responses.FORMAT,
        openai_chat.FORMAT,
        anthropic.FORMAT,
        gemini.FORMAT,
        bedrock.FORMAT,
        text.FORMAT,
    )
}


def wire_format(name: str) -> WireFormat:
    if name not in WIRE_FORMATS:
        raise invalid(f"unknown format {name!r}: use one of {', '.join(WIRE_FORMATS)}", format=name)
    return WIRE_FORMATS[name]


@lru_cache(maxsize=256)
def rules_for(name: str, profile: ModelProfile) -> Rules:
    """What this model demands of a request in the format `name`."""
    format = wire_format(name)
    return narrowed(format.rules, format.model_rules, profile)
