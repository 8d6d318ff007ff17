"""OpenCode: finding its logs, reading them, and starting it."""

from handoff_service.formats.agents.common.agent import Agent
from handoff_service.formats.agents.opencode import find, launch, read

AGENT = Agent(
    "opencode",
    "OpenCode",
    read.recognises,
    read.read,
    find.find,
    export=find.export,
    launcher=launch.LAUNCHER,
    overhead=34_000,
)
