"""Claude Code: finding its logs, reading them, and starting it."""

from handoff_service.formats.agents.claude_code import find, launch, read, spill
from handoff_service.formats.agents.common.agent import Agent

AGENT = Agent(
    "claude-code",
    "Claude Code",
    read.recognises,
    read.read,
    find.find,
    companions=spill.companions,
    launcher=launch.LAUNCHER,
    overhead=43_000,
)
