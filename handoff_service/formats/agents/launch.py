"""How each coding agent is started on a prompt, with tools for that run only. docs/agents.md has the sources."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL

SERVER_NAME = "handoff"
_LONGEST_LINE = 2_000


@dataclass(frozen=True, slots=True)
class Start:
    """The agent must be able to read `folder`. `server` starts the MCP server, and is empty if there is none."""

    prompt: str
    folder: Path
    server: Sequence[str]
    environ: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Invocation:
    """`variables` are set for the agent, and `files` must be written first."""

    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Agent:
    """`model` and `window` stand in when the user names no model.

    `tool_prefix` is what the agent puts before the name of an MCP tool. Without one it takes no server for one run.
    `cuts_lines` says that its file reader drops the end of a long line.
    """

    executable: str
    model: str
    window: int
    invoke: Callable[[Start], Invocation]
    tool_prefix: str = ""
    cuts_lines: bool = False

    def readable(self, text: str) -> str:
        return "\n".join(map(_folded, text.split("\n"))) if self.cuts_lines else text


def toml_value(value: object) -> str:
    """A JSON value on one line of TOML, which has no null."""
    if isinstance(value, dict):
        pairs = (f"{toml_value(key)} = {toml_value(part)}" for key, part in value.items() if part is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _folded(line: str) -> str:
    """Broken after a space where there is one near."""
    width = _LONGEST_LINE if max(line, default="") <= "\uffff" else _LONGEST_LINE // 2  # the readers count UTF-16
    pieces, start = [], 0
    while len(line) - start > width:
        end = line.rfind(" ", start + width // 2, start + width) + 1 or start + width
        pieces.append(line[start:end])
        start = end
    return "\n".join([*pieces, line[start:]])


_DOUBLE_PREFIX = f"mcp__{SERVER_NAME}__"


def _claude_code(start: Start) -> Invocation:
    arguments = [start.prompt, "--add-dir", str(start.folder)]  # each option would take a later prompt for its own
    if not start.server:
        return Invocation(arguments)
    path = start.folder / "mcp.json"
    config = {"mcpServers": {SERVER_NAME: {"command": start.server[0], "args": start.server[1:]}}}
    allowed = f"{_DOUBLE_PREFIX}{READ_TOOL},{_DOUBLE_PREFIX}{SEARCH_TOOL}"
    return Invocation(
        [*arguments, "--mcp-config", str(path), "--allowedTools", allowed], {}, {path: json.dumps(config)}
    )


def _codex(start: Start) -> Invocation:
    """Its sandbox reads any folder already, and `--add-dir` would let it write there."""
    server = {"command": start.server[0], "args": list(start.server[1:])} if start.server else {}
    overrides = (("-c", f"mcp_servers.{SERVER_NAME}.{key}={toml_value(value)}") for key, value in server.items())
    return Invocation([*(word for override in overrides for word in override), start.prompt])


def _gemini_cli(start: Start) -> Invocation:
    return Invocation(["--include-directories", str(start.folder), "--prompt-interactive", start.prompt])


def _opencode(start: Start) -> Invocation:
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


def _pi(start: Start) -> Invocation:
    return Invocation([start.prompt])


# An agent that runs any vendor's model is counted as Claude, whose tokens are the shortest.
_CLAUDE = "claude-opus-4-7"

LAUNCHERS = {
    "claude-code": Agent("claude", _CLAUDE, 200_000, _claude_code, _DOUBLE_PREFIX, cuts_lines=True),
    "codex": Agent("codex", "gpt-5-codex", 272_000, _codex, _DOUBLE_PREFIX),
    "gemini-cli": Agent("gemini", "gemini-2.5-pro", 1_048_576, _gemini_cli, cuts_lines=True),
    "opencode": Agent("opencode", _CLAUDE, 128_000, _opencode, f"{SERVER_NAME}_", cuts_lines=True),
    "pi": Agent("pi", _CLAUDE, 128_000, _pi),
}
