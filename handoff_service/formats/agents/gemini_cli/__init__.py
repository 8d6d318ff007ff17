"""Gemini CLI: finding its logs, reading them, and starting it."""

from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.agents.gemini_cli import find, launch, read

AGENT = Agent(
    "gemini-cli", "Gemini CLI", read.recognises, read.read, find.find, launcher=launch.LAUNCHER, overhead=20_000
)
