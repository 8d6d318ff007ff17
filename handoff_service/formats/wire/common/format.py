"""What a package must supply to be a wire format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handoff_service.formats.parsing.values import Record, total
from handoff_service.formats.wire.common.messages import Reader
from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.common.turns import FormatWriter

Occupancy = tuple[int, int]
"""How full a provider says the window was, in tokens: the request with its cache, and that plus the reply."""


def occupancy(usage: Record, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Occupancy:
    return total(usage, *inputs), total(usage, *inputs, *outputs)


@dataclass(frozen=True, slots=True)
class Response:
    """The first choice of a provider's response, and why it stopped.

    With `parses_partial_calls`, the arguments of a call that the output limit cut off still look like whole JSON.
    """

    messages: Sequence[object]
    stop: object
    error: object = None
    parses_partial_calls: bool = False


@dataclass(frozen=True, slots=True)
class WireFormat:
    """One provider API's way of spelling requests and responses."""

    rules: Rules
    writer: FormatWriter
    reader: Reader = field(default_factory=Reader)
    # None for a body that is not a response in this format.
    read_response: Callable[[Record], Response | None] = lambda body: None
    read_usage: Callable[[Record], Occupancy] = lambda usage: (0, 0)
    # Changes to `rules` for the models of a family, and for those with a trait.
    model_rules: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The keys of a request body that hold the system prompt and the tool definitions.
    system_keys: tuple[str, ...] = ()
    tool_key: str = "tools"
    # Whether an entry of a list of tools is spelled in this format.
    owns_tool: Callable[[Record], bool] = lambda entry: False

    @property
    def name(self) -> str:
        return self.rules.format
