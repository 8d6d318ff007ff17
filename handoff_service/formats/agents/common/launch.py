"""What starting an agent on a prompt takes, with tools for that run only. docs/agents.md has the sources."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SERVER_NAME = "handoff"
MCP_PREFIX = f"mcp__{SERVER_NAME}__"
ANY_MODEL = "claude-opus-4-7"  # an agent that runs any vendor's model is counted as Claude, whose tokens are shortest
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
class Launcher:
    """How one agent is started. `model` and `window` stand in when the user names no model.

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
