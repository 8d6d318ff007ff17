"""The wire format of OpenAI's Responses API."""

from handoff_service.formats.wire.common.format import WireFormat
from handoff_service.formats.wire.common.messages import Reader
from handoff_service.formats.wire.openai_responses import read, rules, write

FORMAT = WireFormat(
    rules.RULES,
    write,
    Reader(read.message, read.block, read.recognises, spells=read.spells),
    read.response,
    read.usage,
    rules.MODEL_RULES,
    system_keys=("instructions",),
    owns_tool=read.owns_tool,
)
