"""What starting an agent on a handoff takes, with tools for that run only. See docs/agents.md."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.core.thread.items import Role
from handoff_service.formats.agents.common.find import LogSearch
from handoff_service.formats.agents.common.output_cap import OutputCap

SERVER_NAME = "handoff"
MCP_PREFIX = f"mcp__{SERVER_NAME}__"
READ_ONLY_TOOLS = (READ_TOOL, SEARCH_TOOL)
SERVER_START_SECONDS = 60  # agents wait 5 to 30 by default, which a busy machine can miss
ANY_MODEL = "claude-opus-4-7"  # an agent that runs any vendor's model is counted as Claude, whose tokens are shortest


class SessionNotWritten(Exception):
    """The agent cannot be given a native session here. The message says why."""


class Image(NamedTuple):
    """An image's media type, and its bytes in Base64."""

    media_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Turn(NamedTuple):
    """One message of a native session. Only the user's have images."""

    role: Role
    text: str
    images: Sequence[Image] = ()


@dataclass(frozen=True, slots=True)
class Preferences:
    """What an agent's own settings say of the model that it will use. A zero or an empty name is not set."""

    model: str = ""
    window: int = 0
    compacts_at: int = 0
    output_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Start:
    """One start of an agent: on a native session of `turns` or, without any, on a `prompt` that names a file."""

    prompt: str
    turns: Sequence[Turn]
    title: str
    folder: Path
    """Holds the handoff's file. The agent may be given access to it."""
    private_folder: Path
    """For what decides the agent's rights, and so must not be in its reach."""
    server: Sequence[str]
    """The command that starts the MCP server, if there is one."""
    commands: Sequence[str]
    """How the shell commands start that read the thread back in its place."""
    preferences: Preferences
    user: LogSearch
    project: Path
    time: datetime


@dataclass(frozen=True, slots=True)
class Session:
    """A native session's file. If the agent must take it in first, `register` does that and `unregister` undoes it."""

    path: Path
    text: str
    name: str = ""
    register: Sequence[str] = ()
    unregister: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Invocation:
    """An agent's arguments and added variables, and the files to write first.

    `to_type` is the request that the person must type, where the agent cannot be started on it.
    """

    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[Path, str] = field(default_factory=dict)
    session: Session | None = None
    to_type: str = ""
    warnings: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Launcher:
    """How one agent is started, and its limits."""

    executable: str
    invoke: Callable[[Start], Invocation]
    model: str
    """Stands in, with `window`, when neither the person nor the agent's settings name one."""
    window: int
    compacts_at: Callable[[int], int]
    """The tokens, for a window, at which the agent summarises its history by itself."""
    output_cap: OutputCap
    tool_prefix: str = ""
    """What the agent puts before an MCP tool's name. Without one it takes no server for one run."""
    preferences: Callable[[LogSearch, Path, str], Preferences] = lambda user, project, model: Preferences(model)
    """Reads the user's and the project's settings, for the model that was named, if any."""
    sessions_tested: bool = True


def json_lines(records: Iterable[object]) -> str:
    return "".join(f"{json.dumps(record, ensure_ascii=False, separators=(',', ':'))}\n" for record in records)


def timestamp(time: datetime) -> str:
    """A time in UTC, as JavaScript writes it."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def toml_value(value: object) -> str:
    """A JSON value on one line of TOML, which has no null."""
    if isinstance(value, dict):
        pairs = (f"{toml_value(key)} = {toml_value(part)}" for key, part in value.items() if part is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
