"""The wire format of Amazon Bedrock's Converse API."""

from handoff_service.formats.wire.bedrock import read, rules, write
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
    tool_key="toolConfig",
    owns_tool=read.owns_tool,
)
