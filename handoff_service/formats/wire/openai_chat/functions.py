"""A request that came with `functions` keeps them: given `tools`, the model would answer in the other form."""

from collections.abc import Sequence

from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.common.tools import FUNCTIONS
from handoff_service.formats.wire.common.turns import Json
from handoff_service.formats.wire.originals.replay import recorded_with, takes_functions


def restore_functions(payload: Json, tools: Sequence[ToolDefinition], recorded_model: str, rules: Rules) -> None:
    """Move a chat request's `tools` back under `functions`, if all came from there and the target takes that."""
    is_taken = takes_functions(recorded_with(recorded_model, rules.model), rules)
    if is_taken and "tools" in payload and all(it.format == FUNCTIONS for it in tools):
        payload["functions"] = [it["function"] for it in payload.pop("tools")]
