"""A started agent's access to its thread: the one file that says what it may read, and how.

The MCP server and the shell commands that the agent is given take everything from that file, and nothing from options
or variables. So they can run without approval: no added argument opens another thread or store, or turns
redaction off.
"""

import shlex
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.serialise import dump, load
from handoff_service.formats.agents.common.launch import toml_value
from handoff_service.usecases.agents.files import absolute_path, database_of
from handoff_service.usecases.common.target import Target

# -P keeps a project's own modules from standing in for ours.
_READ_BACK = (sys.executable, "-P", "-m", "handoff_service.cli.read_back")
_SETTINGS_NEEDED = ("server", "insecure", "limits", "models", "knowledge", "redaction")


@dataclass(frozen=True, slots=True)
class Grant:
    """The right to read one thread, of the store in `settings`, with results made for `target`."""

    thread_id: str
    target: Target
    settings: Settings


def grant_text(grant: Grant, read_token: str) -> str:
    """The file, as TOML: a config file with a `grant` table. It holds `read_token`, if given, and not the API key."""
    settings = grant.settings
    values = {key: value for key, value in dump(settings).items() if key in _SETTINGS_NEEDED}
    values |= {"db": database_of(settings), "api_key": read_token or settings.api_key}
    values["tls"] = {"ca_file": settings.tls.ca_file and absolute_path(settings.tls.ca_file)}
    values["grant"] = {"thread_id": grant.thread_id, "target": dump(grant.target)}
    return "".join(f"{key} = {toml_value(value)}\n" for key, value in values.items())


def read_grant(path: Path) -> Grant:
    try:
        values = tomllib.loads(path.read_text("utf-8"))
        return load(Grant, values.pop("grant", {}) | {"settings": values})
    except (OSError, ValueError):
        message = f"{path} is gone or changed, so the thread is closed: run `handoff continue` again"
        raise HandoffError(Reason.BAD_CONFIG, message) from None


def server_command(path: Path) -> list[str]:
    """Starts the MCP server for the grant at `path`."""
    return [*_READ_BACK, str(path), "mcp"]


def shell_commands(path: Path) -> tuple[str, str]:
    """How the commands that search and read start, for the grant at `path`."""
    return shlex.join([*_READ_BACK, str(path), "search"]), shlex.join([*_READ_BACK, str(path), "read"])
