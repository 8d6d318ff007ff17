"""How Codex is started on a handoff."""

from handoff_service.formats.agents.common.launch import (
    MCP_PREFIX,
    SERVER_NAME,
    Invocation,
    Launcher,
    Start,
    toml_value,
)


def _invoke(start: Start) -> Invocation:
    """Its sandbox reads any folder already, and `--add-dir` would let it write there."""
    server = {"command": start.server[0], "args": list(start.server[1:])} if start.server else {}
    overrides = (("-c", f"mcp_servers.{SERVER_NAME}.{key}={toml_value(value)}") for key, value in server.items())
    return Invocation([*(word for override in overrides for word in override), start.prompt])


LAUNCHER = Launcher("codex", "gpt-5-codex", 272_000, _invoke, MCP_PREFIX)
