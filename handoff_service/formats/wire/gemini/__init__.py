"""The wire format of Gemini's `generateContent`."""

from handoff_service.formats.wire.common.format import WireFormat
from handoff_service.formats.wire.common.messages import Reader
from handoff_service.formats.wire.gemini import read, rules, write

FORMAT = WireFormat(
    rules.RULES,
    write,
    Reader(read.message, read.block, read.recognises, spells=read.spells),
    read.response,
    read.usage,
    rules.MODEL_RULES,
    system_keys=("systemInstruction", "system_instruction"),
    owns_tool=read.owns_tool,
)
