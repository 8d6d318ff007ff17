"""Codex: finding its logs, reading them, and starting it."""

from handoff_service.formats.agents.codex import find, history, launch, read
from handoff_service.formats.agents.common.agent import Agent

AGENT = Agent(
    "codex",
    "Codex",
    read.recognises,
    read.read,
    find.find,
    companions=history.companions,
    launcher=launch.LAUNCHER,
    overhead=14_000,
)
