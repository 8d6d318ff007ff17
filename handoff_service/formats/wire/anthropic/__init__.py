"""The wire format of Anthropic's Messages API."""

from handoff_service.formats.wire.anthropic import read, rules, write
from handoff_service.formats.wire.common.format import WireFormat
from handoff_service.formats.wire.common.messages import Reader

FORMAT = WireFormat(
    rules.RULES,
    write,
    Reader(block=read.block, spells=read.spells),
    read.response,
    read.usage,
    rules.MODEL_RULES,
    system_keys=("system",),
    owns_tool=read.owns_tool,
)
