"""pi: finding its logs, reading them, and starting it."""

from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.agents.pi import find, launch, read

AGENT = Agent("pi", "pi", read.recognises, read.read, find.find, launcher=launch.LAUNCHER, overhead=5_000)
