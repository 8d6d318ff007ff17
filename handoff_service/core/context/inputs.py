"""What a context is planned from, whether the thread is stored or is a caller's list."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import attrgetter

from handoff_service.core.budget.counter import TokenCounter
from handoff_service.core.budget.formula import (
    DEFAULT_TOKEN_CAP,
    Caps,
    FixedParts,
    NativeSize,
    budget_warnings,
    compute_budget,
)
from handoff_service.core.context.bounds import ContextLimits, OutputCaps
from handoff_service.core.context.calibration import calibrate
from handoff_service.core.context.checkpoint import CheckpointReplay
from handoff_service.core.context.model_state import ModelState
from handoff_service.core.errors import invalid
from handoff_service.core.knowledge.block import ProjectNotes
from handoff_service.core.request.conversation import ToolDefinition
from handoff_service.core.request.layout import ExtraBlock
from handoff_service.core.request.note import Coverage
from handoff_service.core.request.target import ResolvedTarget
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind
from handoff_service.core.thread.meta import ItemMeta
from handoff_service.core.thread.model import Usage
from handoff_service.core.thread.projection import system_prompt

_POSITION = attrgetter("position")


@dataclass(frozen=True, slots=True)
class ContextOptions:
    """The sizes that a caller asks for. A zero leaves one to its default."""

    trigger_share: float
    context_window: int = 0
    reserve: int | None = None
    max_output_tokens: int = 0
    output_caps: OutputCaps = field(default_factory=OutputCaps)


@dataclass(frozen=True, slots=True)
class ContextThread:
    """A thread as a context needs it: the metadata of all its items, and the few texts that are always sent.

    `turn` is the new user message, stored or not. `state` is what is known of the target from earlier requests.
    `prompt` holds the system messages that open the thread, which `system` may replace.
    """

    thread_id: str
    metas: Sequence[ItemMeta]
    last_position: int
    system: str
    turn: Item | None
    state: ModelState = field(default_factory=lambda: ModelState(""))
    checkpoint: CheckpointReplay = field(default_factory=CheckpointReplay)
    notes: ProjectNotes | None = None
    summaries: Mapping[str, ExtraBlock] = field(default_factory=dict)
    prompt: tuple[Item, ...] = ()


@dataclass(frozen=True, slots=True)
class ContextInput:
    """Everything that decides a context, apart from its compaction point.

    `metas` are those after the system prompt and any checkpoint, reasoning included. `turn` is not among them.
    """

    target: ResolvedTarget
    metas: Sequence[ItemMeta]
    turn: Item | None
    last_position: int
    system: str
    prompt: tuple[Item, ...]
    tools: tuple[ToolDefinition, ...]
    bounds: ContextLimits
    coverage: Coverage
    notes: ExtraBlock | None
    summaries: Mapping[str, ExtraBlock]
    checkpoint: CheckpointReplay
    warnings: tuple[str, ...]

    @property
    def counter(self) -> TokenCounter:
        return self.target.counter

    def since(self, position: int) -> Sequence[ItemMeta]:
        return self.metas[bisect_left(self.metas, position, key=_POSITION) :]


def prompt_positions(metas: Sequence[ItemMeta]) -> list[int]:
    """Where the system messages are that open a thread."""
    leading = takewhile(lambda it: it.kind is Kind.SYSTEM_MESSAGE or it.kind in PRIVATE_KINDS, metas)
    return [meta.position for meta in leading if meta.kind is Kind.SYSTEM_MESSAGE]


def context_input(target: ResolvedTarget, thread: ContextThread, options: ContextOptions) -> ContextInput:
    """Count the parts that are never cut, and work out the limits that follow from them."""
    counter, state, checkpoint = target.counter, thread.state, thread.checkpoint
    history, turn = _history_and_turn(thread)
    if not (turn or checkpoint.steps or any(meta.kind not in PRIVATE_KINDS for meta in history)):
        raise invalid("there is nothing to send: the thread has no messages, so give user_text")
    given = {tool.name for tool in target.tools}
    tools = (*target.tools, *(tool for tool in checkpoint.listed_tools if tool.name not in given))
    caps = Caps(context_window=options.context_window, reserve=options.reserve)
    stated = state.window_under(options.context_window or target.profile.context_window or 0)
    current = FixedParts(turn.text if turn else "", turn.attachments if turn else (), thread.system, tools)
    budget = compute_budget(counter, caps, NativeSize(Usage(max_tokens=stated)), current)
    # Only terms that stay the same from turn to turn decide the notes' room, so that their bytes do too.
    notes_room = min(DEFAULT_TOKEN_CAP, max(0, budget.window - budget.system_tokens - budget.tool_tokens) // 2)
    return ContextInput(
        target=replace(target, media=replace(target.media, most_bytes=state.attachment_bytes)),
        metas=history,
        turn=turn,
        last_position=thread.last_position,
        system=thread.system,
        prompt=thread.prompt if system_prompt(thread.prompt) == thread.system else (),
        tools=tools,
        bounds=ContextLimits(
            budget=budget,
            trigger_share=options.trigger_share,
            kept_free=max(options.reserve or 0, options.max_output_tokens),
            given_caps=options.output_caps,
            calibration=calibrate(state.samples, counter.factor),
            ceiling=state.overflow.ceiling if state.overflow else None,
        ),
        coverage=Coverage(thread.thread_id, read_tool=target.read_tool, search_tool=target.search_tool),
        notes=thread.notes.block(counter, notes_room) if thread.notes else None,
        summaries={key: it for key, it in thread.summaries.items() if it.last > checkpoint.through},
        checkpoint=replace(checkpoint, tokens=checkpoint.tokens + counter.tools(checkpoint.inline_tools)),
        warnings=(*budget_warnings(target.profile.model, caps, budget), *checkpoint.warnings),
    )


def _history_and_turn(thread: ContextThread) -> tuple[Sequence[ItemMeta], Item | None]:
    """A stored turn that system messages follow stays in the history, so that the order is as it was said."""
    metas, turn = thread.metas, thread.turn
    start = bisect_right(metas, max([thread.checkpoint.through, *prompt_positions(metas)]), key=_POSITION)
    end = bisect_left(metas, turn.position, start, key=_POSITION) if turn else len(metas)
    later = [meta for meta in metas[end:] if meta.kind is Kind.SYSTEM_MESSAGE]
    if turn and later and not turn.attachments:
        return metas[start:], None
    return [*metas[start:end], *later], turn
