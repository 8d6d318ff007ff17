"""The wire format of OpenAI's Chat Completions API."""

from handoff_service.formats.wire.common.format import WireFormat
from handoff_service.formats.wire.common.messages import Reader
from handoff_service.formats.wire.openai_chat import read, rules, write

FORMAT = WireFormat(
    rules.RULES,
    write,
    Reader(read.message, spells=read.spells),
    read.response,
    read.usage,
    rules.MODEL_RULES,
    owns_tool=read.owns_tool,
)
