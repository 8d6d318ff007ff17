"""Builds a request's turns from recorded messages where the target takes them, and from portable steps elsewhere."""

from collections.abc import Sequence

from handoff_service.core.request.conversation import Message, Recorded, Step, ToolDefinition
from handoff_service.core.thread.items import Item, Kind, Role, role_of
from handoff_service.core.thread.projection import extra_note
from handoff_service.formats.wire.common.builder import RESULTS_SEEN, TurnBuilder
from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.common.tools import FUNCTIONS
from handoff_service.formats.wire.common.turns import (
    AssistantTurn,
    Call,
    Json,
    Passage,
    RecordedTurn,
    Tool,
    Turn,
    UserTurn,
)
from handoff_service.formats.wire.originals.replay import (
    CACHE_MARKS,
    RecordedWith,
    Replay,
    is_client_call,
    join,
    lost_extras,
    obeys,
    replay,
    with_sent_attachments,
    writer_of,
)

_LATER_SYSTEM = "the role of a later system message: it is sent as labelled text"


class ReplayingBuilder(TurnBuilder):
    """A `TurnBuilder` that sends recorded messages exactly as they were, where the target takes them.

    `fields` gains those of the request body that were recorded. With `lost_marks`, cache marks were not sent.
    """

    def __init__(self, rules: Rules, definitions: Sequence[ToolDefinition], tools: Sequence[Tool]) -> None:
        super().__init__(rules, {it.name for it in definitions}, tools)
        self._has_only_functions = all(it.format == FUNCTIONS for it in definitions)
        self.fields: Json = {}
        self.lost_marks = False
        self._prompt: list[Json] = []
        self._mergeable: Recorded | None = None  # the step that the last turn replays, if it has no calls

    def prompt(self, items: Sequence[Item]) -> bool:
        """Take the system prompt as it was recorded, if the target does."""
        step, writer = Recorded(tuple(items), ()), writer_of(items, self._rules)
        made = replay(items, {}, self._rules) if self._rules.has_system and obeys(step, writer, self._rules) else None
        is_usual = made and [it.get("role") for it in made.said] in ([], ["system"])
        if (
            made is None
            or not (is_usual or self._takes_later_system(writer))
            or (made.said and not self._rules.has_system_messages)
        ):
            self._lose(items)
            return False
        self._prompt = made.said
        self.fields |= made.fields
        return True

    def recorded(self, step: Recorded) -> None:
        rules, kind = self._rules, step.items[0].kind
        writer, role = writer_of(step.items, rules), role_of(kind)
        if role is Role.USER:
            self._drop_waiting()
        is_allowed = kind is not Kind.SYSTEM_MESSAGE or self._takes_later_system(writer)
        is_allowed = is_allowed and not self._waiting and obeys(step, writer, rules)
        items = with_sent_attachments(step, rules) if is_allowed else None
        if items is None:
            return self._portable(step)
        calls = self._calls(items)
        made = replay(items, calls, rules, step.has_state)
        if made is None or not (self._is_paired(calls, made) and self._may_follow(step, role, made)):
            self._ids.give_back(call.id for call in calls.values())
            return self._portable(step)
        if rules.takes_repeated_ids and writer >= RecordedWith.UNNAMED:
            self._ids.give_back(call.id for call in calls.values())
        self.fields |= made.fields
        last, self._mergeable = self._last(), None
        if made.joins and isinstance(last, RecordedTurn) and last.calls:
            join(last.messages[-1], made.said.pop(0))
        else:
            self._mergeable = None if calls else step
        if (
            rules.unsigned_reply
            and role is Role.ASSISTANT
            and (calls or writer < RecordedWith.UNNAMED or not step.has_state)
        ):
            for message in made.said:
                message |= {key: value for key, value in rules.unsigned_reply.items() if not message.get(key)}
        return self._turns.append(RecordedTurn(role, made.said + made.results, list(calls.values()), step.has_state))

    def add(self, step: Step) -> None:
        """A recorded neighbour on the same side is merged with the step, if nothing is lost or if it must be."""
        last, earlier, self._mergeable = self._last(), self._mergeable, None
        role = step.role if isinstance(step, Message) else Role.ASSISTANT
        if isinstance(last, RecordedTurn) and last.role is role and not last.calls:
            if earlier and not (self._rules.takes_any_order and _is_special(earlier)):
                self._turns.pop()
                self._portable(earlier)
            elif not self._rules.takes_any_order and role is Role.USER:
                self._turns.append(AssistantTurn([Passage(texts=[RESULTS_SEEN])]))
        super().add(step)

    def finish(self) -> list[Turn]:
        turns = super().finish()
        return [RecordedTurn(Role.USER, self._prompt), *turns] if self._prompt else turns

    def _portable(self, step: Recorded) -> None:
        self._lose(step.items)
        if step.items[0].kind is Kind.SYSTEM_MESSAGE and self._rules.has_roles:
            self.notes.append(_LATER_SYSTEM)
        for each in step.steps:
            self.add(each)

    def _lose(self, items: Sequence[Item]) -> None:
        lost = lost_extras((it.original for it in items), self._rules)
        self.lost_marks = self.lost_marks or not CACHE_MARKS.isdisjoint(lost)
        self.notes += map(extra_note, lost)

    def _takes_later_system(self, writer: RecordedWith) -> bool:
        return self._rules.takes_later_system or (writer is RecordedWith.TARGET and self._rules.takes_any_order)

    def _calls(self, items: Sequence[Item]) -> dict[int, Call]:
        """The client's calls as the target takes them, by index in `items`."""
        calls = {}
        for number, item in enumerate(items):
            if item.call and is_client_call(item):
                calls[number] = self._call(item.call, item.call.call_id and self._ids.take(item.call.call_id), {})
        return calls

    def _is_paired(self, calls: dict[int, Call], made: Replay) -> bool:
        """Where calls need ids, only a `function_call` goes without one, and not in a request that has `tools`."""
        if self._rules.pairs_by_name or all(call.id for call in calls.values()):
            return True
        is_function = any(it.get("function_call") for it in made.said)
        return self._has_only_functions and is_function and [it.get("role") for it in made.results] == ["function"]

    def _may_follow(self, step: Recorded, role: Role, made: Replay) -> bool:
        """Whether the messages can come next as they are. Next to a turn of ours, plain ones are merged with it."""
        rules, last = self._rules, self._last()
        if not made.said or (len(made.said) > 1 and not rules.takes_any_order):
            return False
        if last is None:
            opens = role is Role.USER or made.said[0].get("role") == "user"
            return opens or (rules.takes_any_order and rules.takes_assistant_first)
        if not isinstance(last, UserTurn) and last.calls:
            if role is Role.ASSISTANT or rules.user_after_results or (made.joins and isinstance(last, RecordedTurn)):
                return True
        elif _role(last) is not role:
            return True
        return rules.takes_any_order and (isinstance(last, RecordedTurn) or _is_special(step))


def _role(turn: Turn) -> Role:
    if isinstance(turn, RecordedTurn):
        return turn.role
    return Role.USER if isinstance(turn, UserTurn) else Role.ASSISTANT


def _is_special(step: Recorded) -> bool:
    """Whether the portable steps would lose something."""
    return any(it.kind is Kind.SYSTEM_MESSAGE or (it.original and it.original.extras) for it in step.items)
