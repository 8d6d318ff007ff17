"""A handoff with no server and no database."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from handoff_service.core.budget.counter import Accounting
from handoff_service.core.budget.formula import DEFAULT_TOKEN_CAP, Budget, Caps
from handoff_service.core.budget.profile import ModelOverride
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.handoff.plan import HandoffInput
from handoff_service.core.handoff.planner import plan_handoff
from handoff_service.core.handoff.render import render_handoff
from handoff_service.core.read.slices import position_in, slice_of
from handoff_service.core.request.conversation import Conversation
from handoff_service.core.request.new_turn import new_turn, unanswered_request
from handoff_service.core.request.note import Coverage
from handoff_service.core.selection import Policy
from handoff_service.core.selection.builder import Form
from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import PRIVATE_KINDS, Item
from handoff_service.core.thread.meta import LiveItemMeta, split_instructions
from handoff_service.core.thread.projection import describe, item_text, reference, system_prompt
from handoff_service.core.thread.unnest import Unnester
from handoff_service.formats.importers import read_file, read_tools, read_value
from handoff_service.models.tokens import count_tokens
from handoff_service.usecases.common.target import (
    Target,
    ToolMode,
    log_warnings,
    resolve_target,
    unconverted,
    with_sizes,
)

THREAD_ID = "local"

_Choice = TypeVar("_Choice", bound=StrEnum)


@dataclass(frozen=True)
class Handoff:
    """What `hand_off` returns.

    `payload` goes into the target's request, and `history` is the same without the new turn. `selected` maps the
    reference of each item that was sent to why it was kept, and `omitted` lists the references of the others.
    """

    payload: dict[str, Any]
    history: dict[str, Any] = field(repr=False)
    selected: dict[str, str] = field(repr=False)
    omitted: tuple[str, ...] = field(repr=False)
    budget: Budget
    warnings: tuple[str, ...]
    not_carried: tuple[str, ...]
    _items: Sequence[Item] = field(repr=False, compare=False)

    def read(
        self, item_id: str | int | None = None, text_offset: int = 0, max_chars_per_item: int | None = None
    ) -> str:
        """The text of one item (`"#42"`, `"42"` or `42`), whole by default; with no id, of every omitted item."""
        if item_id is None:
            headed = ((name, self._item(name)) for name in self.omitted)
            return "\n\n".join(f"{name} {describe(it.kind, it.status)}\n{item_text(it)}" for name, it in headed)
        _check_counts(text_offset=text_offset, max_chars_per_item=max_chars_per_item)
        text = item_text(self._item(str(item_id)))
        return slice_of(text, text_offset or 0, max_chars_per_item or len(text)).text

    def _item(self, item_id: str) -> Item:
        position = position_in(item_id) or 0
        if not 1 <= position <= len(self._items) or self._items[position - 1].kind in PRIVATE_KINDS:
            message = f"no item {item_id!r}: use a reference from the handoff, #1 to #{len(self._items)}"
            raise HandoffError(Reason.ITEM_NOT_FOUND, message)
        return self._items[position - 1]


def hand_off(
    history: object,
    *,
    model: str,
    to: str,
    user_text: str | None = None,
    token_cap: int | None = DEFAULT_TOKEN_CAP,
    context_window: int | None = None,
    tools: str = "text",
    policy: str = "relevant",
    tool_definitions: object = None,
    max_output_tokens: int | None = None,
    accounting: str = "measured",
    template: str = "",
    tokenizer: str | os.PathLike[str] | None = None,
) -> Handoff:
    """Fit `history` (a message list, a request body or the path of a log) to `model`, in the format `to`.

    Without `user_text`, a user message that ends the history is the new turn, and otherwise the target is asked to
    carry on. A `token_cap` of None sends all that fits. With `tools="native"`, a request body's own tool definitions
    serve unless `tool_definitions` is given. Raises `HandoffError`.
    """
    _check_counts(token_cap=token_cap, context_window=context_window, max_output_tokens=max_output_tokens)
    for name, value in {"model": model, "to": to, "user_text": "" if user_text is None else user_text}.items():
        if not isinstance(value, str):
            raise invalid(f"{name} must be a string, not {type(value).__name__}")
    target = Target(model, to, template=template, tool_mode=_choice(ToolMode, tools, "tools"))
    log = read_file(Path(history)) if isinstance(history, str | os.PathLike) else read_value(history)
    items = [found.item for found in Unnester().all(event for event in log.events if isinstance(event, Item))]

    skipped: Counter[str] = Counter()
    definitions = log.info.tools if target.tool_mode is ToolMode.NATIVE else ()
    if tool_definitions is not None:
        definitions = read_tools(tool_definitions, skipped)
    overrides = {model: ModelOverride(tokenizer=os.fspath(tokenizer))} if tokenizer else {}
    resolved = resolve_target(target, overrides, _choice(Accounting, accounting, "accounting"), definitions)

    system, metas = split_instructions([LiveItemMeta(item, n, count_tokens) for n, item in enumerate(items, 1)])
    position = unanswered_request(metas)
    unanswered = replace(items[position - 1], position=position) if position else None
    turn = new_turn(well_formed(user_text or ""), (), unanswered, len(items))
    if turn and turn.position == position:
        metas.pop()
    inputs = HandoffInput(
        target=resolved,
        metas=metas,
        system=system_prompt(items[meta.position - 1] for meta in system),
        turn=turn and with_sizes(turn),
        caps=Caps(token_cap, context_window, max_output_tokens=max_output_tokens),
        coverage=Coverage(THREAD_ID, read_tool=resolved.read_tool, search_tool=resolved.search_tool),
        policy=_choice(Policy, policy, "policy"),
        private_items=sum(item.kind in PRIVATE_KINDS for item in items),
    )
    plan = plan_handoff(inputs)
    done = render_handoff(inputs, plan, {position: items[position - 1] for position in plan.positions})
    whole = {pick.meta.position: pick.why for pick in done.picks if pick.form is Form.WHOLE}
    return Handoff(
        payload=done.payload,
        history=resolved.render(Conversation(done.history)).payload,
        selected={reference(position): why.value for position, why in whole.items()},
        omitted=tuple(reference(meta.position) for meta in metas if meta.position not in whole),
        budget=done.budget,
        warnings=(*log_warnings(log.info), *done.warnings),
        not_carried=(*unconverted(skipped), *done.not_carried),
        _items=items,
    )


def _choice(choices: type[_Choice], value: object, name: str) -> _Choice:
    try:
        return choices(str(value).replace("-", "_"))
    except ValueError:
        raise invalid(f"unknown {name} {value!r}: use {' or '.join(choices).replace('_', '-')}") from None


def _check_counts(**counts: object) -> None:
    for name, value in counts.items():
        if value is not None and (not isinstance(value, int) or isinstance(value, bool) or value < 0):
            raise invalid(f"{name} must be a whole number that is not negative, not {value!r}")
