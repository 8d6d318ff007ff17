"""The coding agent that takes a thread over, and the handoff that suits it."""

import os
import shutil
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

from handoff_service.config import Settings
from handoff_service.core.budget.formula import MIN_TOKEN_CAP, scaled_reserve
from handoff_service.core.read.slices import READ_TOOL
from handoff_service.core.request.note import CARRY_ON
from handoff_service.formats.agents import AGENTS, LAUNCHERS
from handoff_service.formats.agents.common.find import LogSearch
from handoff_service.formats.agents.common.launch import Launcher, Preferences
from handoff_service.formats.agents.common.output_cap import OutputCap
from handoff_service.models.catalog import resolve_model
from handoff_service.usecases.common.target import Target
from handoff_service.usecases.handoff.messages import PrepareHandoff

LAUNCHABLE = tuple(LAUNCHERS)
MOST_TOKENS = 64_000
_WINDOW_SHARE = 1 / 4
_HEADROOM_SHARE = 1 / 16  # of where the agent compacts, left for its first steps
_BYTES_PER_TOKEN = 4.2
_TOKEN_LIFE = timedelta(days=7)


class Via(StrEnum):
    """How a handoff reaches an agent: as a session in its own format, or as a file that its prompt says to read."""

    SESSION = "session"
    FILE = "file"


@dataclass(frozen=True, slots=True)
class Receiver:
    """The agent that takes over. `model` is the one that the person named, and is empty for the agent's default."""

    name: str
    route: Via
    model: str
    window: int
    preferences: Preferences
    settings: Settings
    redact: bool = True

    @property
    def launcher(self) -> Launcher:
        return LAUNCHERS[self.name]

    @property
    def title(self) -> str:
        return AGENTS[self.name].title

    @property
    def overhead(self) -> int:
        return AGENTS[self.name].overhead

    @property
    def tool_prefix(self) -> str:
        """Empty when the agent reads back with commands instead."""
        return self.launcher.tool_prefix if find_spec("mcp") else ""

    @property
    def output_cap(self) -> OutputCap:
        cap = self.launcher.output_cap
        return replace(cap, bytes=min(cap.bytes, self.preferences.output_bytes or cap.bytes))

    @property
    def target(self) -> Target:
        """Each run is a new session, so its provider thread is one to which nothing is ever delivered."""
        return Target(
            model=self.preferences.model or self.launcher.model,
            format="openai-chat" if self.route is Via.SESSION else "text",
            provider_thread_id=f"{self.name}:new",
            context_window=self.window,
            read_tool_name=self.tool_prefix and self.tool_prefix + READ_TOOL,
            redact=self.redact,
        )

    @property
    def default_token_cap(self) -> int:
        """A quarter of the window and, for a file, about what one call can read."""
        cap = min(int(self.window * _WINDOW_SHARE), MOST_TOKENS)
        if self.route is Via.FILE:
            cap = min(cap, int(self.output_cap.bytes / _BYTES_PER_TOKEN))
        return max(cap, MIN_TOKEN_CAP)

    def request(self, thread_id: str, user_text: str, token_cap: int) -> PrepareHandoff:
        """What to ask of the service.

        A session always gets a new turn. Without one, a last message that was never answered would follow the history
        unlabelled, and the agent's log would bring it back a second time.
        """
        compacts_at = min(self.launcher.compacts_at(self.window), self.preferences.compacts_at or self.window)
        unusable = self.window - compacts_at + int(compacts_at * _HEADROOM_SHARE)
        return PrepareHandoff(
            thread_id,
            self.target,
            user_text=user_text if user_text.strip() or self.route is Via.FILE else CARRY_ON,
            token_cap=token_cap,
            reserve=max(unusable, scaled_reserve(self.window)),
            native_estimate=self.overhead,
            read_token_seconds=int(_TOKEN_LIFE.total_seconds()) if self.settings.api_key else 0,
        )


def receiver_for(name: str, settings: Settings, route: Via | None, model: str, window: int) -> Receiver:
    """What the person leaves open comes from the agent's own settings, and then from what is usual for it."""
    launcher = LAUNCHERS[name]
    preferences = launcher.preferences(this_user(), Path.cwd(), model)
    known = preferences.model and resolve_model(preferences.model, settings.models).context_window
    route = route or (Via.SESSION if launcher.sessions_tested else Via.FILE)
    return Receiver(name, route, model, window or preferences.window or known or launcher.window, preferences, settings)


def installed_agents() -> list[str]:
    """Those that can be started, and are on PATH."""
    return [name for name, launcher in LAUNCHERS.items() if shutil.which(launcher.executable)]


def this_user() -> LogSearch:
    return LogSearch(Path.home(), frozenset({str(Path.cwd())}), os.environ)
