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
MAX_SKIPPED_TYPES = 50
MAX_WARNINGS = 20

Event = Item | ProviderTurn


@dataclass
class LogInfo:
    """What is known of a log besides its events. `format` and `session_id` are set before the first of those.

    `model` is the latest one. `skipped` counts what was not understood, by type. `lacks_files` says that the log
    refers to a file which was not there, so that an earlier import of it may hold more. `link` has the fields by
    which a Responses request continues a history that its provider holds.
    """

    format: str
    session_id: str = ""
    title: str = ""
    cwd: str = ""
    model: str = ""
    tools: tuple[ToolDefinition, ...] = ()
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    lacks_files: bool = False
    link: dict[str, object] = field(default_factory=dict)

    def skip(self, what: str) -> None:
        count_skip(self.skipped, what)

    def warn(self, message: str) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(message)
        elif len(self.warnings) == MAX_WARNINGS:
            self.warnings.append("further warnings are not shown")


@dataclass
class Log:
    """A history as it is being read. `info` is complete after the last event."""

    info: LogInfo
    events: Iterator[Event]


def count_skip(skipped: Counter[str], what: str) -> None:
    """The type's name comes from the input, so both its length and the number of names are bounded."""
    name = printable(one_line(well_formed(what), 60))
    skipped[name if name in skipped or len(skipped) < MAX_SKIPPED_TYPES else "other"] += 1
