"""Starting a coding agent on a handoff: the private files of one run, and its command."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from handoff_service.config import Settings, data_folder
from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.core.serialise import dump
from handoff_service.core.text import printable
from handoff_service.core.thread.unnest import launch_prompt
from handoff_service.formats.agents import AGENT_OVERHEAD, LAUNCHERS
from handoff_service.formats.agents.common.launch import Start, toml_value
from handoff_service.models.catalog import resolve_model
from handoff_service.usecases.common.service import new_id
from handoff_service.usecases.common.target import Target

LAUNCHABLE = tuple(LAUNCHERS)

# -P keeps a project's own modules from standing in for ours.
_HANDOFF = (sys.executable, "-P", "-m", "handoff_service")
_FOR_THE_TOOLS = ("server", "insecure", "limits", "models", "knowledge")


@dataclass(frozen=True, slots=True)
class Launch:
    """`variables` are added to the environment, and those in `unset` are taken from it."""

    file: Path
    arguments: list[str]
    variables: dict[str, str]
    unset: list[str]

    @property
    def shell_line(self) -> str:
        changes = [word for name in self.unset for word in ("-u", name)]
        changes += (f"{name}={value}" for name, value in self.variables.items())
        return shlex.join([*(["env", *changes] if changes else []), *self.arguments])

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in environ.items() if name not in self.unset} | self.variables


@dataclass(frozen=True, slots=True)
class Receiver:
    """The agent that takes over. `model` is empty for its own default."""

    name: str
    model: str = ""
    settings: Settings = field(default_factory=Settings)

    @property
    def executable(self) -> str:
        return LAUNCHERS[self.name].executable

    @property
    def overhead(self) -> int:
        return AGENT_OVERHEAD[self.name]

    @property
    def tool_prefix(self) -> str:
        """Empty when the agent reads with commands instead."""
        return LAUNCHERS[self.name].tool_prefix if find_spec("mcp") else ""

    @property
    def target(self) -> Target:
        """Each run is a new session, so its provider thread is one to which nothing is ever delivered."""
        agent = LAUNCHERS[self.name]
        known_window = self.model and resolve_model(self.model, self.settings.models).context_window
        return Target(
            model=self.model or agent.model,
            format="text",
            provider_thread_id=f"{self.name}:new",
            context_window=known_window or agent.window,
            read_tool_name=self.tool_prefix and self.tool_prefix + READ_TOOL,
        )


def write_launch(receiver: Receiver, thread_id: str, text: str, user_text: str, read_token: str = "") -> Launch:
    """Write the handoff `text` and the run's config. The tools use `read_token`, if given, in place of the API key."""
    agent, settings, run_id = LAUNCHERS[receiver.name], receiver.settings, new_id("h")
    threads_folder = _folder_of(thread_id)
    folder, config = threads_folder / run_id, threads_folder / f"{run_id}.toml"  # the agent is given the folder alone
    file, text = folder / f"handoff-{run_id}.txt", agent.readable(text) + "\n"
    target, options = receiver.target, ["--config", str(config)]

    advice = f"It has {text.count(chr(10)):,} lines: if your tool cuts them short, read it in parts. "
    server = []
    if prefix := receiver.tool_prefix:
        sizing = [f"--model={target.model}", f"--context-window={target.context_window}"]
        server = [*_HANDOFF, "mcp", *options, f"--thread={thread_id}", *sizing]
        advice += f"If you need what it leaves out, call {prefix}{SEARCH_TOOL} and {prefix}{READ_TOOL}."
    else:
        search = shlex.join([*_HANDOFF, "search", *options, "--", thread_id, "WORDS"])
        read = shlex.join([*_HANDOFF, "read", *options, "--max-chars=16000", "--item=N", "--", thread_id])
        advice += f"If you need what it leaves out, run `{search}`, and `{read}` for item #N."
    prompt = printable(launch_prompt(thread_id, str(file), user_text.replace("\r\n", "\n"), advice))
    invocation = agent.invoke(Start(prompt, folder, server, os.environ))

    for private in (data_folder(), threads_folder.parent, threads_folder, folder):
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path, content in {file: text, config: _config_text(settings, read_token), **invocation.files}.items():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as opened:
            opened.write(content.encode())
    model = ["--model", receiver.model] if receiver.model else []
    # A variable outranks a config file, so one that an option has overruled must not reach the tools.
    chosen = {"HANDOFF_DB": _database(settings), "HANDOFF_SERVER": settings.server}
    unset = [name for name, value in chosen.items() if os.environ.get(name, value) != value]
    return Launch(file, [agent.executable, *model, *invocation.arguments], invocation.variables, unset)


def remove_handoff_files(thread_id: str) -> None:
    """Delete all that `write_launch` wrote on this machine for a thread."""
    if os.path.isdir(folder := _folder_of(thread_id)):
        shutil.rmtree(folder)


def _folder_of(thread_id: str) -> Path:
    """Named by a hash, since an id may hold anything that a path must not."""
    return data_folder().absolute() / "handoffs" / sha256(thread_id.encode()).hexdigest()[:16]


def _database(settings: Settings) -> str:
    if settings.server:
        return ""
    return settings.database if "://" in settings.database else _absolute(settings.database)


def _absolute(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())


def _config_text(settings: Settings, read_token: str) -> str:
    """The settings in force. An agent passes few variables to its tools, and a command line is no place for secrets."""
    values = {key: value for key, value in dump(settings).items() if key in _FOR_THE_TOOLS}
    values |= {"db": _database(settings), "api_key": read_token or settings.api_key}
    values["tls"] = {"ca_file": settings.tls.ca_file and _absolute(settings.tls.ca_file)}
    return "".join(f"{key} = {toml_value(value)}\n" for key, value in values.items())
