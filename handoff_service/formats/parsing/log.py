"""What an importer returns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.text import one_line, printable, well_formed
from handoff_service.core.thread.items import Item
from handoff_service.core.thread.model import ProviderTurn

SHAPES = (
    "a message list or request body of OpenAI chat, OpenAI Responses, Anthropic, Gemini or Bedrock Converse, "
    "or the messages of LangChain, pydantic-ai or the AI SDK"
)
FORMATS = f"a log of Claude Code, Codex, pi, OpenCode or Gemini CLI, or {SHAPES}"
MAX_SKIPPED_TYPES = 50
MAX_WARNINGS = 20

Event = Item | ProviderTurn


@dataclass
class LogInfo:
    """`format` and `session_id` are set before the first event; the rest is complete after the last.

    `model` is the latest one. `skipped` counts what was not understood, by type.
    """

    format: str
    session_id: str = ""
    title: str = ""
    cwd: str = ""
    model: str = ""
    tools: tuple[ToolDefinition, ...] = ()
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def skip(self, what: str) -> None:
        count_skip(self.skipped, what)

    def warn(self, message: str) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(message)
        elif len(self.warnings) == MAX_WARNINGS:
            self.warnings.append("further warnings are not shown")


@dataclass
class Log:
    info: LogInfo
    events: Iterator[Event]


def count_skip(skipped: Counter[str], what: str) -> None:
    """The type's name comes from the input, so both its length and the number of names are bounded."""
    name = printable(one_line(well_formed(what), 60))
    skipped[name if name in skipped or len(skipped) < MAX_SKIPPED_TYPES else "other"] += 1
