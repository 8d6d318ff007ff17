"""Putting recorded messages together again, for a target that can take them as they were."""

import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache

from handoff_service.core.request.attachments import attachments_in
from handoff_service.core.request.conversation import Recorded
from handoff_service.core.thread.items import Item, Kind, Original
from handoff_service.formats.parsing.embedded import THOUGHT_TAGS
from handoff_service.formats.wire.common import media
from handoff_service.formats.wire.common.rules import Mixing, Rules
from handoff_service.formats.wire.common.turns import Call, Json
from handoff_service.formats.wire.originals.record import REASONING_KEYS, SERVER_TOOLS, Placement
from handoff_service.formats.wire.originals.template import Unfit, fill
from handoff_service.models.families import UNKNOWN, generation_of
from handoff_service.models.names import parse_name

CACHE_MARKS = frozenset({"cache_control", "cachePoint"})

_LONGEST_CACHED = 512
_BROKEN = (Unfit, ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What filling in a template can raise, if its item has changed or an edited export has damaged it."""


class RecordedWith(IntEnum):
    """Who a message was recorded with, as seen from the target."""

    OTHER = 0
    SAME_FAMILY = 1
    UNNAMED = 2  # taken to be the target, which speaks its format
    TARGET = 3


@dataclass(slots=True)
class Replay:
    """Recorded messages: those that were `said`, the `results` after them, and `fields` of the request body.

    One that `joins` continues the message of results before it.
    """

    said: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    fields: Json = field(default_factory=dict)
    joins: bool = False


def writer_of(items: Iterable[Item], rules: Rules) -> RecordedWith:
    """The least close of the items' writers, and OTHER if any cannot be sent in the target's format."""
    writer = RecordedWith.TARGET
    for item in items:
        if not item.original or rules.format not in item.original.formats:
            return RecordedWith.OTHER
        writer = min(writer, recorded_with(item.original.model, rules.model))
    return writer


def obeys(step: Recorded, writer: RecordedWith, rules: Rules) -> bool:
    """Whether the target takes these items as they were recorded, whatever comes before them."""
    items = step.items
    if not writer or items[-1].kind is Kind.REASONING:
        return False
    if not step.has_state and (rules.state_stands_alone or any(it.kind is Kind.SUMMARY for it in items)):
        return False  # an item's id is refused without its reasoning, and a compaction block without its signature
    extras = (name for it in items if it.original for name in it.original.extras)
    if writer < RecordedWith.TARGET and not all(_takes_extra(name, writer, rules) for name in extras):
        return False
    calls = [it for it in items if is_client_call(it)]
    if not rules.takes_blanks and any(it.text.isspace() or (it.call and _is_blank(it)) for it in items):
        return False
    return not calls or _takes_calls(items, calls, writer, rules)


def takes_functions(writer: RecordedWith, rules: Rules) -> bool:
    """Whether the target takes the chat format's older form of tools, as the model that wrote it must."""
    return writer is RecordedWith.TARGET or (writer is not RecordedWith.OTHER and rules.takes_functions)


def with_sent_attachments(step: Recorded, rules: Rules) -> Sequence[Item] | None:
    """The items with their attachments as the steps have them, or None if the target is not sent one of those."""
    if not any(item.attachments for item in step.items):
        return step.items
    sent = deque(it for it in attachments_in(step.steps) if it.has_content and media.reads(it, rules))
    if len(sent) != sum(it.has_content for item in step.items for it in item.attachments):
        return None
    return [
        replace(item, attachments=tuple(sent.popleft() if it.has_content else it for it in item.attachments))
        for item in step.items
    ]


def is_client_call(item: Item) -> bool:
    return bool(item.call and not (item.original and item.original.hosted))


def replay(items: Sequence[Item], calls: Mapping[int, Call], rules: Rules, has_state: bool = True) -> Replay | None:
    """The items' messages, or None if an item has changed too much. `calls` are by index in `items`."""
    try:
        return _assembled(items, calls, rules, has_state)
    except _BROKEN:
        return None


def lost_extras(originals: Iterable[Original | None], rules: Rules) -> list[str]:
    """The extras that are not sent when these items go in portable form."""
    kept = ("phase", "namespace") if rules.has_phases else ()
    return [name for it in originals if it for name in it.extras if name not in kept]


def join(message: Json, more: Json) -> None:
    """Add the blocks and fields of `more` to `message`."""
    for key, value in more.items():
        if isinstance(value, list) and isinstance(message.get(key), list):
            message[key] += value
        elif message.get(key) is None:
            message[key] = value


def _assembled(items: Sequence[Item], calls: Mapping[int, Call], rules: Rules, has_state: bool) -> Replay:
    made = Replay()
    results: list[tuple[int, Json]] = []
    after: list[Json] = []
    order: dict[int, list[int]] = {}  # by message, where its blocks were: a server tool's result may come late
    for number, item in enumerate(items):
        assert item.original
        places, before = set(), items[number - 1].state if number else None
        for written in item.original.parts:
            part = _parsed(written) if len(written) <= _LONGEST_CACHED else json.loads(written)
            place, message = part.get("as"), fill(part["message"], item, calls.get(number), before)
            places.add(place)
            if place == Placement.BODY:
                made.fields |= message
            elif place == Placement.RESULT:
                results.append((part.get("rank", 0), message))
            elif place == Placement.AFTER:
                after.append(message)
            elif place == Placement.JOINED and made.said:
                join(made.said[-1], message)
            elif place != Placement.BEFORE or rules.takes_blanks:
                made.joins |= place == Placement.JOINED and item.kind is Kind.USER_MESSAGE
                made.said.append(message)
            elif item.original.extras:
                raise Unfit  # so that what it held is named as lost
            if part.get("at") and has_state:
                order.setdefault(len(made.said) - 1, []).extend(part["at"])
        if is_client_call(item) and (Placement.RESULT not in places or places.isdisjoint((None, Placement.JOINED))):
            raise Unfit
    for index, at in order.items():
        key = "parts" if "parts" in made.said[index] else "content"
        made.said[index][key] = [
            it for _, it in sorted(zip(at, made.said[index][key], strict=True), key=lambda it: it[0])
        ]
    for _, message in sorted(results, key=lambda it: it[0]):
        if made.results and rules.results_share_message:
            join(made.results[0], message)
        else:
            made.results.append(message)
    if after and not rules.takes_any_order:
        raise Unfit
    made.results += after
    return made


def _takes_extra(name: str, writer: RecordedWith, rules: Rules) -> bool:
    """For a target that is not known to be the writer. Some extras are provider state, and only for their issuer."""
    if name in CACHE_MARKS:
        return name == rules.cache_mark
    if name in THOUGHT_TAGS:
        return name == rules.thought_tag
    is_presumed = writer is RecordedWith.UNNAMED and rules.issues_unnamed_state
    if name == SERVER_TOOLS:
        return is_presumed or writer is RecordedWith.SAME_FAMILY
    return is_presumed or not name.startswith(REASONING_KEYS)


def _takes_calls(items: Sequence[Item], calls: Sequence[Item], writer: RecordedWith, rules: Rules) -> bool:
    has_ids = [bool(it.call and it.call.call_id) for it in calls]
    if not rules.has_tools or not (all(has_ids) or rules.pairs_by_name or takes_functions(writer, rules)):
        return False
    if writer is RecordedWith.TARGET and (calls[0].state or not rules.unsigned_call or not rules.has_call_ids):
        return True
    if any(has_ids) and not rules.has_call_ids and writer < RecordedWith.UNNAMED:
        return False
    if rules.unsigned_call and rules.has_call_ids and not calls[0].state:
        return False
    if rules.text_with_calls is Mixing.ALWAYS or not any(it.kind is Kind.ASSISTANT_MESSAGE for it in items):
        return True
    return rules.text_with_calls is Mixing.WHEN_SIGNED and writer >= RecordedWith.UNNAMED


def _is_blank(item: Item) -> bool:
    return not (item.attachments or (item.output and not item.output.isspace()))


@lru_cache(maxsize=1_024)
def _parsed(written: str) -> Json:
    """Shared, so never changed: filling makes a copy."""
    part: Json = json.loads(written)
    return part


@lru_cache(maxsize=256)
def recorded_with(recorded_model: str, target_model: str) -> RecordedWith:
    if not recorded_model:
        return RecordedWith.UNNAMED
    theirs, ours = parse_name(recorded_model).base, parse_name(target_model).base
    if theirs == ours:
        return RecordedWith.TARGET
    family = generation_of(ours).family
    return RecordedWith.SAME_FAMILY if generation_of(theirs).family == family != UNKNOWN.family else RecordedWith.OTHER
