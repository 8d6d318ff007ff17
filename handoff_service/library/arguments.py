"""Checking and reading the arguments that `hand_off` and `fit` share."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from handoff_service.core.budget.counter import Accounting
from handoff_service.core.budget.profile import ModelOverride
from handoff_service.core.errors import invalid
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.thread.items import Item
from handoff_service.formats.importers import LogInfo, PausedReaders, read_file, read_tools, read_value
from handoff_service.library.spill import Spill
from handoff_service.usecases.common.target import Target, resolve_target, unconverted, with_sizes

THREAD_ID = "local"

_Choice = TypeVar("_Choice", bound=StrEnum)
_paused = PausedReaders()


def read_history(history: object, spill: Spill | None = None, *, templates: bool = True) -> tuple[list[Item], LogInfo]:
    """The items of a message list, a request body or the path of a log. Only a context needs `templates`.

    Attachments are measured, and a log's go to `spill` if there is one. A context's history is expected
    again, with more at its end.
    """
    measure: Callable[[Item], Item]
    if isinstance(history, str | os.PathLike):
        log, measure = read_file(Path(history)), spill.take if spill else with_sizes
    else:
        log, measure = read_value(history, templates=templates, paused=_paused if templates else None), with_sizes
    return [measure(it) if it.attachments else it for it in log.events if isinstance(it, Item)], log.info


def read_target(
    target: Target,
    tool_definitions: object,
    own_tools: tuple[ToolDefinition, ...],
    tokenizer: str | os.PathLike[str] | None,
    accounting: Accounting = Accounting.MEASURED,
) -> ResolvedTarget:
    """The history's `own_tools` serve unless the caller gives `tool_definitions`."""
    skipped: Counter[str] = Counter()
    tools = own_tools if tool_definitions is None else read_tools(tool_definitions, skipped)
    overrides = {target.model: ModelOverride(tokenizer=os.fspath(tokenizer))} if tokenizer else {}
    resolved = resolve_target(target, overrides, accounting, tools)
    return replace(resolved, not_carried=(*unconverted(skipped), *resolved.not_carried)) if skipped else resolved


def check_texts(**texts: object) -> None:
    for name, value in texts.items():
        if not isinstance(value, str):
            raise invalid(f"{name} must be a string, not {type(value).__name__}")


def choice(choices: type[_Choice], value: object, name: str) -> _Choice:
    try:
        return choices(str(value).replace("-", "_"))
    except ValueError:
        raise invalid(f"unknown {name} {value!r}: use {' or '.join(choices).replace('_', '-')}") from None


def check_counts(**counts: object) -> None:
    for name, value in counts.items():
        if value is not None and (not isinstance(value, int) or isinstance(value, bool) or value < 0):
            raise invalid(f"{name} must be a whole number that is not negative, not {value!r}")
