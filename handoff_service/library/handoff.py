"""A handoff with no server and no database."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from handoff_service.core.budget.counter import Accounting
from handoff_service.core.budget.formula import DEFAULT_TOKEN_CAP, Budget, Caps
from handoff_service.core.handoff.plan import HandoffInput
from handoff_service.core.handoff.planner import plan_handoff
from handoff_service.core.handoff.reasoning import reasoning_positions
from handoff_service.core.handoff.render import render_handoff
from handoff_service.core.handoff.unnest import Unnester
from handoff_service.core.request.conversation import Conversation
from handoff_service.core.request.new_turn import new_turn, unanswered_request
from handoff_service.core.request.note import Coverage
from handoff_service.core.selection import Policy
from handoff_service.core.selection.picks import Form
from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import PRIVATE_KINDS
from handoff_service.core.thread.meta import LiveItemMeta, split_instructions
from handoff_service.core.thread.projection import reference, system_prompt
from handoff_service.library.arguments import THREAD_ID, check_counts, check_texts, choice, read_history, read_target
from handoff_service.library.read_back import ReadBack
from handoff_service.library.redaction import RedactedHistory, RedactionRules, redacted, scanner_of
from handoff_service.library.spill import Spill
from handoff_service.models.tokens import count_tokens
from handoff_service.usecases.common.target import Target, ToolMode, log_warnings


@dataclass(frozen=True)
class Handoff(ReadBack):
    """What `hand_off` returns.

    `payload` goes into the target's request, and `history` is the same without the new turn. `selected` maps the
    reference of each item that was sent to why it was kept, and `omitted` lists the references of the others.
    """

    payload: dict[str, Any]
    history: dict[str, Any] = field(repr=False)
    selected: dict[str, str] = field(repr=False)
    budget: Budget
    warnings: tuple[str, ...]
    not_carried: tuple[str, ...]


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
    cache_marks: bool = False,
    omit_attachments: bool = False,
    redact: bool | RedactionRules = False,
) -> Handoff:
    """Fit `history` (a message list, a request body or the path of a log) to `model`, in the format `to`.

    Without `user_text`, a user message that ends the history is the new turn, and otherwise the target is asked to
    carry on. A `token_cap` of None sends all that fits. With `tools="native"`, a request body's own tool definitions
    serve unless `tool_definitions` is given. With `cache_marks`, a model that caches only on request is asked to.
    With `omit_attachments`, only the new turn's images and documents are sent. With `redact`, secrets are hidden
    in all that is sent or read back. Raises `HandoffError`.
    """
    check_counts(token_cap=token_cap, context_window=context_window, max_output_tokens=max_output_tokens)
    check_texts(model=model, to=to, user_text="" if user_text is None else user_text)
    mode, spill = choice(ToolMode, tools, "tools"), Spill()
    target = Target(
        model, to, template=template, tool_mode=mode, cache_marks=cache_marks, omit_attachments=omit_attachments
    )
    said, info = read_history(history, spill, templates=False)
    items = [found.item for found in Unnester(infers_prompt=True).all(said)]
    own_tools = info.tools if target.tool_mode is ToolMode.NATIVE else ()
    resolved = read_target(target, tool_definitions, own_tools, tokenizer, choice(Accounting, accounting, "accounting"))
    safe = redacted(RedactedHistory(items, well_formed(user_text or ""), resolved.tools), scanner_of(redact), spill)
    items, resolved = safe.items, replace(resolved, tools=safe.tools)

    system, metas = split_instructions([LiveItemMeta(item, n, count_tokens) for n, item in enumerate(items, 1)])
    position = unanswered_request(metas)
    unanswered = replace(items[position - 1], position=position) if position else None
    turn = new_turn(safe.user_text, (), unanswered, len(items))
    if turn and turn.position == position:
        metas.pop()
    inputs = HandoffInput(
        target=resolved,
        metas=metas,
        system=system_prompt(items[meta.position - 1] for meta in system),
        turn=turn and spill.fill(turn),
        caps=Caps(token_cap, context_window, max_output_tokens=max_output_tokens),
        coverage=Coverage(THREAD_ID, read_tool=resolved.read_tool, search_tool=resolved.search_tool),
        policy=choice(Policy, policy, "policy"),
        private_items=sum(item.kind in PRIVATE_KINDS for item in items),
    )
    plan = plan_handoff(inputs)
    positions = (*plan.positions, *reasoning_positions(inputs))
    chosen = plan.attachments.applied({position: items[position - 1] for position in positions})
    done = render_handoff(inputs, plan, {position: spill.fill(item) for position, item in chosen.items()})
    whole = {pick.meta.position: pick.why for pick in done.picks if pick.form is Form.WHOLE}
    return Handoff(
        payload=done.payload,
        history=resolved.render(Conversation(done.history)).payload,
        selected={reference(position): why.value for position, why in whole.items()},
        omitted=tuple(reference(meta.position) for meta in metas if meta.position not in whole),
        budget=done.budget,
        warnings=(*log_warnings(info), *done.warnings),
        not_carried=done.not_carried,
        redaction=safe.redaction,
        _items=items,
        _target=resolved,
        _window=done.budget.window,
    )
