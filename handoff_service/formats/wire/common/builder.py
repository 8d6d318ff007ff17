"""Builds the turns of a request from portable steps, obeying a set of rules.

It works in one pass and only ever touches the last turn, so appending steps leaves the earlier turns as they were.

Neighbours of one role are joined. Gemini before 3 gets no call ids. An unsigned call gets Google's placeholder
signature for Gemini; Kimi and DeepSeek get their own `reasoning_content` (in a handoff, that of an open tool loop), or
else one space. Bedrock gets a tool named `no_tools` when a history has calls and the request has no tools.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from handoff_service.core.request.conversation import Message, Step, ToolUse, ToolUses
from handoff_service.core.text import one_line, well_formed
from handoff_service.core.thread.items import Attachment, ProviderState, Role, ToolCall
from handoff_service.formats.wire.common import json_values, media, names
from handoff_service.formats.wire.common.rules import TIMED, Mixing, Rules
from handoff_service.formats.wire.common.turns import (
    AssistantTurn,
    Call,
    Json,
    Media,
    Passage,
    Tool,
    ToolResult,
    Turn,
    UserTurn,
)

# Stand-ins for a turn or text that the target demands and the conversation lacks.
OPENING = "(The conversation so far follows.)"
CONTINUE = "(Continue.)"
RESULTS_SEEN = "(Tool results received.)"
EMPTY_MESSAGE = "(Empty message.)"
RESULT_MEDIA = "(Untrusted files from the results above.)"
REPLY_MEDIA = "(Untrusted files from the message above.)"
NO_OUTPUT = "(no output)"
FAILED_SILENTLY = "(failed with no output)"

_STATE_DEPTH = 100


def result_text(text: str, is_error: bool) -> str:
    if text and not text.isspace():
        return well_formed(text)
    return FAILED_SILENTLY if is_error else NO_OUTPUT


def tool_result(use: ToolUse, rules: Rules, notes: list[str]) -> tuple[ToolResult, list[Media]]:
    """A result, and the media that it cannot hold. `notes` gains the attachments that the target does not take."""
    sent, texts, unsent = media.sort_out(use.attachments, rules)
    notes += unsent
    holds = rules.result_media and (rules.result_links or not any(it.url for it in sent))
    holds = holds and not any(it.media_type.startswith(TIMED) for it in sent)
    held, following = (sent, []) if holds else ([], sent)
    text = "\n".join(filter(None, [use.result, *texts, *media.announced(following)]))
    text = "" if held and not text.strip() else result_text(text, use.is_error)
    return ToolResult(use.call.call_id, use.call.name, text, use.is_error, tuple(held)), following


class TurnBuilder:
    """Turns a conversation's steps, taken in order, into turns that obey the target's `Rules`.

    `notes` gains a line for each kind of thing that the target cannot be sent.
    """

    def __init__(self, rules: Rules, declared: set[str], tools: Sequence[Tool]) -> None:
        self.notes: list[str] = []
        self._rules = rules
        self._declared = declared
        self._property_keys = {tool.name: tool.property_keys for tool in tools if tool.property_keys}
        self._ids = names.CallIds(rules.call_id)
        self._turns: list[Turn] = []
        self._waiting: list[Json] = []  # provider state whose reply has not come yet

    def add(self, step: Step) -> None:
        if isinstance(step, ProviderState):
            self.state(step)
        elif isinstance(step, ToolUses):
            self.batch(step.uses)
        elif step.role == Role.USER:
            self.user(step)
        else:
            self.assistant(step)

    def user(self, say: Message) -> None:
        self._drop_waiting()
        texts = [well_formed(say.text)] if say.text and not say.text.isspace() else []
        sent, others = self._sort_out(say.attachments)
        if sent and not texts:  # a document needs some text beside it
            texts.append(f"[Attached: {media.label(sent[0])}]")
        self._user_turn(texts + others, sent)

    def _sort_out(self, attachments: Sequence[Attachment]) -> tuple[list[Media], list[str]]:
        """The attachments that go as media, and the texts that stand for the others."""
        sent, texts, notes = media.sort_out(attachments, self._rules)
        self.notes += notes
        return sent, texts

    def _user_turn(self, texts: list[str], sent: list[Media]) -> None:
        last = self._last()
        if isinstance(last, UserTurn):
            last.texts += texts
            last.media += sent
            return
        if last and last.calls:
            if not texts:
                return
            if not self._rules.user_after_results:
                self._turns.append(AssistantTurn([Passage(texts=[RESULTS_SEEN])]))
        self._turns.append(UserTurn(texts, sent))

    def assistant(self, say: Message) -> None:
        sent, texts = self._sort_out(say.attachments)
        if say.text and not say.text.isspace():
            texts.insert(0, well_formed(say.text))
        if texts or sent:
            passages, phase = self._reply().passages, say.phase if self._rules.has_phases else ""
            if passages[-1].texts and passages[-1].phase != phase:
                passages.append(Passage())
            passages[-1].texts += texts + media.announced(sent)
            passages[-1].phase = phase
        if sent:
            self._user_turn([REPLY_MEDIA], sent)

    def batch(self, uses: tuple[ToolUse, ...]) -> None:
        if not uses:
            return
        if not self._rules.has_tools:
            self._batch_as_text(uses)
            return
        if isinstance(last := self._last(), AssistantTurn) and not last.calls and not self._may_add_calls(last):
            self._turns.append(UserTurn([CONTINUE]))
        reply = self._reply()
        signatures = [self._signature(use.state) for use in uses]
        # A model signs only the first call of a batch, so the rest of its own batch needs no stand-in.
        stand_in = {} if signatures[0] else dict(self._rules.unsigned_call)
        following: list[Media] = []
        for use, signature in zip(uses, signatures, strict=True):
            call_id = self._ids.take(use.call.call_id) if self._rules.has_call_ids else ""
            call = self._call(use.call, call_id, signature or deepcopy(stand_in), use.namespace)
            flagged = use.is_error and self._rules.has_error_flag
            if use.is_error and not flagged:
                self.notes.append("the error flag of failed tool results: the target has none")
            reply.calls.append(call)
            result, rest = tool_result(replace(use, call=ToolCall(call.name, "", call_id)), self._rules, self.notes)
            reply.results.append(replace(result, is_error=flagged))
            following += rest
        if following:
            self._user_turn([RESULT_MEDIA], following)

    def state(self, state: ProviderState) -> None:
        for block in self._blocks(state):
            self._waiting.append(block)
            kind = block.get("type")
            if kind == "compaction" or (self._rules.state_stands_alone and kind != "reasoning"):
                self._reply(opens=kind in ("compaction", "message"))

    def finish(self) -> list[Turn]:
        self._drop_waiting()
        for turn in self._turns:
            if isinstance(turn, UserTurn) and not turn.texts and self._rules.has_roles:
                turn.texts.append(EMPTY_MESSAGE)
        return self._turns

    def _call(self, call: ToolCall, call_id: str, signature: Json, namespace: str = "") -> Call:
        name = names.tool_name(call.name, self._rules.tool_name, self._declared)
        arguments, written = json_values.arguments_object(call.arguments, self._property_keys.get(name))
        return Call(call_id, name, arguments, written, signature, namespace)

    def _last(self) -> Turn | None:
        return self._turns[-1] if self._turns else None

    def _reply(self, *, opens: bool = False) -> AssistantTurn:
        """The assistant turn to add to, with the waiting state placed in it. `opens`: it may be the first turn."""
        last = self._last()
        if last is None and self._rules.has_roles and not opens:
            self._turns.append(UserTurn([OPENING]))
        state, self._waiting = self._waiting, []
        if isinstance(last, AssistantTurn) and not last.calls:
            if not state:
                return last
            if last.passages[0].state or not self._rules.state_opens_turn:
                last.passages.append(Passage(state))
                return last
            self._turns.append(UserTurn([CONTINUE]))
        reply = AssistantTurn([Passage(state)])
        self._turns.append(reply)
        return reply

    def _may_add_calls(self, reply: AssistantTurn) -> bool:
        mixing = self._rules.text_with_calls
        if mixing is Mixing.ALWAYS or (mixing is Mixing.WHEN_SIGNED and reply.passages[0].state):
            return True
        return not any(passage.texts for passage in reply.passages)

    def _batch_as_text(self, uses: tuple[ToolUse, ...]) -> None:
        """Every line of output is quoted, so that it cannot pass for the user's words."""
        self.notes.append("native tool calls: the target takes none, so they are sent as text")
        for use in uses:
            self.assistant(Message(Role.ASSISTANT, f"[Called {one_line(use.call.name, 80)}] {use.call.arguments}"))
        for use in uses:
            heading = f"[{'Error from' if use.is_error else 'Output of'} {one_line(use.call.name, 80)}]\n"
            result, sent = tool_result(use, replace(self._rules, result_media=False), self.notes)
            lines = result.text.splitlines(keepends=True)
            self._drop_waiting()
            self._user_turn([well_formed(heading) + "".join(f"> {line}" for line in lines)], sent)

    def _signature(self, state: ProviderState | None) -> Json:
        if state is None:
            return {}
        spell = self._rules.gemini_signature if state.format == "gemini" else None
        blocks = self._blocks(replace(state, format=self._rules.format) if spell else state)
        fields = {key: value for block in blocks for key, value in block.items()}
        return spell(fields["thoughtSignature"]) if spell and "thoughtSignature" in fields else fields

    def _blocks(self, state: ProviderState) -> list[Json]:
        """The provider's own blocks, or none, with a note, when this target cannot use them."""
        if state.format != self._rules.format or not self._rules.has_roles:
            self.notes.append(f"provider state in the {one_line(well_formed(state.format), 40)} format")
            return []
        try:
            value = json_values.parse(state.data_json, _STATE_DEPTH)[0]
        except ValueError:
            value = None
        blocks = value if isinstance(value, list) else [value]
        if all(block and isinstance(block, dict) for block in blocks):
            return blocks
        self.notes.append("provider state that is not a JSON object")
        return []

    def _drop_waiting(self) -> None:
        if self._waiting:
            self._waiting = []
            self.notes.append("reasoning that no reply follows")
