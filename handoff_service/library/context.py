"""A context with no server and no database: `fit`."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from handoff_service.config.context import ContextSettings
from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.context.bounds import ContextBudget
from handoff_service.core.context.inputs import (
    ContextInput,
    ContextOptions,
    ContextThread,
    context_input,
    prompt_positions,
)
from handoff_service.core.context.planner import (
    EarlierRequests,
    PlannedContext,
    new_cut,
    not_carried_by,
    plan_context,
    run_in_memory,
    under_cut,
    warnings_of,
)
from handoff_service.core.context.point import CompactionPoint
from handoff_service.core.context.recorded import sent_extras
from handoff_service.core.context.render import render_context, with_bytes
from handoff_service.core.context.schedule import marks
from handoff_service.core.request.attachments import unloaded_hashes
from handoff_service.core.request.new_turn import last_said, new_turn, unanswered_request
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.text import well_formed
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.projection import reference, system_prompt
from handoff_service.formats.wire import rules_for
from handoff_service.formats.wire.bedrock.blobs import decode_blobs, holds_bytes
from handoff_service.formats.wire.openai_chat.functions import restore_functions
from handoff_service.formats.wire.openai_responses.link import with_link
from handoff_service.library.arguments import THREAD_ID, check_counts, check_texts, read_history, read_target
from handoff_service.library.read_back import ReadBack
from handoff_service.library.recent import MeasuredHistory, history_key, recall, remember
from handoff_service.library.redaction import RedactedHistory, RedactionRules, redacted, scanner_of
from handoff_service.library.spill import Spill
from handoff_service.usecases.common.counts import RememberedCounts
from handoff_service.usecases.common.target import Target, log_warnings

_SURELY_OVER = 1.5
"""A history whose rough size is this many times the trigger is not rendered whole to find out."""


@dataclass(frozen=True)
class FittedContext(ReadBack):
    """What `fit` returns.

    `payload` goes into the target's request. `changed` is False if the history fitted as it was, with nothing
    hidden. `omitted` lists the references of the items that were left out or shortened.
    """

    payload: dict[str, Any]
    changed: bool
    warnings: tuple[str, ...]
    not_carried: tuple[str, ...]
    _planned: PlannedContext = field(repr=False, compare=False)
    _inputs: ContextInput = field(repr=False, compare=False)
    _count: Callable[[], ContextBudget] = field(repr=False, compare=False)

    @cached_property
    def budget(self) -> ContextBudget:
        """The window, the trigger and the tokens used. A request that plainly fits is counted only for this."""
        return self._count()


def fit(
    history: object,
    *,
    model: str,
    to: str,
    user_text: str | None = None,
    context_window: int | None = None,
    tool_definitions: object = None,
    max_output_tokens: int | None = None,
    template: str = "",
    tokenizer: str | os.PathLike[str] | None = None,
    read_tools: bool = False,
    cache_marks: bool = False,
    omit_attachments: bool = False,
    redact: bool | RedactionRules = False,
) -> FittedContext:
    """The next request of a conversation, within the window of `model` and in the format `to`.

    `history` is a message list, a request body or the path of a log. Up to 80% of the window it comes back untouched.
    A longer one is shortened at its start, in a way that stays the same from turn to turn until the next cut. With
    `read_tools`, a shortened request offers `thread_read` and `thread_search`, whose calls the result's `answer` takes.
    With `cache_marks`, a model that caches only on request is asked to. With `omit_attachments`, only the new
    turn's images and documents are sent. With `redact`, secrets are hidden in all that is sent or read back, even in a
    history that fits. Raises `HandoffError`.
    """
    check_counts(context_window=context_window, max_output_tokens=max_output_tokens)
    check_texts(model=model, to=to, user_text="" if user_text is None else user_text)
    spill = Spill()
    items, info = read_history(history, spill)
    items = with_link(items, info.link)
    items += _added_turn(items, well_formed(user_text or ""))
    given = Target(model, to, template=template, cache_marks=cache_marks, omit_attachments=omit_attachments)
    target = read_target(given, tool_definitions, info.tools, tokenizer)
    safe = redacted(RedactedHistory(items, "", target.tools), scanner_of(redact), spill)
    items, target = safe.items, replace(target, tools=safe.tools)
    options = ContextOptions(ContextSettings().trigger_share, context_window or 0, None, max_output_tokens or 0)
    key = history_key(items, model, to, template, str(tokenizer), options, target.tools, read_tools, omit_attachments)
    measured = recall(key, items)
    counts = RememberedCounts(measured.counts)
    target = replace(target, counter=counts.counter(target.profile))
    # A request in its own format may end on the assistant, as the caller wrote it. Any other asks to carry on.
    is_own = info.format == to or all(it.original and to in it.original.formats for it in items)
    fitting = _Fitting(target, options, measured, ended=not is_own)

    inputs, planned = fitting.by_bytes()
    is_counted = planned is None
    if planned is None:
        fitting.history = measured.counted(target.counter)
        inputs, planned = fitting.whole()
        if planned is None:
            if read_tools:
                offered = read_target(replace(given, include_read_tools=True), tool_definitions, info.tools, tokenizer)
                tools = (*target.tools, *offered.tools[len(target.tools) :])
                fitting.target = replace(offered, counter=target.counter, tools=tools)
            inputs, planned = fitting.shortened()
        remember(key, replace(fitting.history, counts=counts.used))
    if hashes := unloaded_hashes(planned.request.conversation.steps):
        planned = planned._replace(request=with_bytes(inputs, planned.request, spill.read(hashes)))
    cut, bounds, estimate = planned.cut, inputs.bounds, planned.request.estimate
    left_out = {position for part in cut.omitted for position in range(part.first, part.last + 1)}
    positions = sorted(left_out.union(planned.request.shortened))
    if to == "bedrock" and holds_bytes(history):
        decode_blobs(planned.request.payload)
    if to == "openai-chat":
        restore_functions(planned.request.payload, inputs.tools, info.model, rules_for(to, target.profile))
    if info.skipped:  # what was not understood is left out only if its message was not replayed
        sent = {name for it in items for name in sent_extras(it, to, planned.request.not_carried)}
        kept = {name: n for name, n in info.skipped.items() if name.removeprefix("a message's ") not in sent}
        info = replace(info, skipped=Counter(kept))
    return FittedContext(
        payload=planned.request.payload,
        changed=bool(cut.layer or (safe.redaction and safe.redaction.count)),
        omitted=tuple(reference(n) for n in positions if items[n - 1].kind not in PRIVATE_KINDS),
        warnings=(*log_warnings(info), *warnings_of(inputs, cut), *planned.request.warnings),
        not_carried=(*not_carried_by(inputs, planned), *safe.not_carried),
        redaction=safe.redaction,
        _planned=planned,
        _inputs=inputs,
        _count=lambda: bounds.report(estimate if is_counted else fitting.whole_tokens(), cut.layer),
        _items=measured.items,
        _target=target,
        _window=bounds.budget.window,
    )


def _added_turn(items: Sequence[Item], user_text: str) -> list[Item]:
    """The caller's text as the history's next item, unless the history ends on it already."""
    last = last_said(items)
    turn = new_turn(user_text, (), last if last and last.kind is Kind.USER_MESSAGE else None, len(items))
    return [replace(turn, position=0)] if turn and turn.position > len(items) else []


@dataclass(slots=True)
class _Fitting:
    """The ways to fit one history, cheapest first. Each gives the planner's input, and the request if it fits."""

    target: ResolvedTarget
    options: ContextOptions
    history: MeasuredHistory
    ended: bool

    def by_bytes(self) -> tuple[ContextInput, PlannedContext | None]:
        """No token is shorter than a byte, so most requests are shown to fit without a tokenizer."""
        counter = TokenCounter(self.target.profile, _utf8_bytes, _utf8_bytes if self.target.profile.tokenizer else None)
        inputs = self._inputs(target=replace(self.target, counter=counter))
        is_over = sum(meta.chars for meta in inputs.metas) > inputs.bounds.trigger
        return inputs, None if is_over else self._uncut(inputs)

    def whole(self) -> tuple[ContextInput, PlannedContext | None]:
        inputs = self._inputs()
        is_over = sum(map(sum, self.history.sizes)) > inputs.bounds.trigger * _SURELY_OVER
        return inputs, None if is_over else self._uncut(inputs)

    def whole_tokens(self) -> int:
        return self._render_whole(self._inputs()).request.estimate

    def shortened(self) -> tuple[ContextInput, PlannedContext]:
        inputs, history, earlier = self._inputs(), self.history, EarlierRequests()
        known = dict(history.cuts)
        history.cuts.clear()
        for mark in marks(history.items, history.sizes, inputs.bounds):
            cut = history.cuts[mark] = known.get(mark) or run_in_memory(new_cut(self._inputs(mark)), history.items).cut
            earlier = EarlierRequests(cut, may_replay=mark.__lt__)
            planned = run_in_memory(under_cut(inputs, earlier), history.items)
            if planned and planned.request.estimate <= inputs.bounds.trigger:
                return inputs, planned
        return inputs, run_in_memory(plan_context(inputs, earlier), history.items)

    def _uncut(self, inputs: ContextInput) -> PlannedContext | None:
        planned = self._render_whole(inputs)
        return planned if planned.request.estimate <= inputs.bounds.trigger else None

    def _render_whole(self, inputs: ContextInput) -> PlannedContext:
        items = {meta.position: self.history.items[meta.position - 1] for meta in inputs.metas}
        states = {n: item.state for n, item in items.items() if item.state and inputs.target.issued(item.state)}
        cut = CompactionPoint()
        return PlannedContext(cut, render_context(inputs, cut, items, states, ended=self.ended))

    def _inputs(self, through: int | None = None, target: ResolvedTarget | None = None) -> ContextInput:
        """The planner's input when the history ended at `through`, or as it is now."""
        items, metas = self.history.items, self.history.metas[:through]
        prompt = tuple(items[position - 1] for position in prompt_positions(metas))
        position = unanswered_request(metas)
        turn = items[position - 1] if position else None
        thread = ContextThread(THREAD_ID, metas, len(metas), system_prompt(prompt), turn, prompt=prompt)
        return context_input(target or self.target, thread, self.options)


def _utf8_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
