"""How Claude Code is started on a handoff."""

import json

from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.formats.agents.common.launch import (
    ANY_MODEL,
    MCP_PREFIX,
    SERVER_NAME,
    Invocation,
    Launcher,
    Start,
)


def _invoke(start: Start) -> Invocation:
    arguments = [start.prompt, "--add-dir", str(start.folder)]  # each option would take a later prompt for its own
    if not start.server:
        return Invocation(arguments)
    path = start.folder / "mcp.json"
    config = {"mcpServers": {SERVER_NAME: {"command": start.server[0], "args": start.server[1:]}}}
    allowed = f"{MCP_PREFIX}{READ_TOOL},{MCP_PREFIX}{SEARCH_TOOL}"
    return Invocation(
        [*arguments, "--mcp-config", str(path), "--allowedTools", allowed], {}, {path: json.dumps(config)}
    )


LAUNCHER = Launcher("claude", ANY_MODEL, 200_000, _invoke, MCP_PREFIX, cuts_lines=True)
