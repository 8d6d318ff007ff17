"""How OpenCode is started on a handoff."""

import json

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.formats.agents.common.launch import (
    ANY_MODEL,
    SERVER_NAME,
    Invocation,
    Launcher,
    Start,
)


def _invoke(start: Start) -> Invocation:
    """Either variable adds a layer to the user's own config, so the one that is not in use is taken."""
    config: dict[str, object] = {"permission": {"external_directory": {f"{start.folder}/*": "allow"}}}
    if start.server:
        config["mcp"] = {SERVER_NAME: {"type": "local", "command": start.server}}
    arguments, text, path = ["--prompt", start.prompt], json.dumps(config), start.folder / "opencode.json"
    if not start.environ.get("OPENCODE_CONFIG"):
        return Invocation(arguments, {"OPENCODE_CONFIG": str(path)}, {path: text})
    if not start.environ.get("OPENCODE_CONFIG_CONTENT"):
        return Invocation(arguments, {"OPENCODE_CONFIG_CONTENT": text})
    raise HandoffError(
        Reason.BAD_CONFIG, "unset OPENCODE_CONFIG or OPENCODE_CONFIG_CONTENT: the tools need one of them"
    )


LAUNCHER = Launcher("opencode", ANY_MODEL, 128_000, _invoke, f"{SERVER_NAME}_", cuts_lines=True)
