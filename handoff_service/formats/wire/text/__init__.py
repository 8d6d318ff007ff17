"""Plain text, for a target that takes one prompt and nothing else. It is written but never read."""

from handoff_service.formats.wire.common.format import WireFormat
from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.text import write

FORMAT = WireFormat(Rules("text", has_roles=False, has_system=False, has_tools=False, media_types=frozenset()), write)
