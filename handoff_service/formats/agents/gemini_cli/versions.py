"""The final version of each message in a Gemini CLI session.

The log mirrors the model's context. A message is written again when it changes, in full or as a `$patch`; `$rewindTo`
removes the latest ones; and a compression replaces them all with a summary and copies of the last few under new ids.
What only left the context is still history, so it stays, and the copies go.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import Record, label, section

_MASKED = "<tool_output_masked>"


def is_header(record: Record) -> bool:
    return "sessionId" in record and "projectHash" in record


def is_snapshot(said: str) -> bool:
    """Whether a message in the user's role is the summary that a compression wrote."""
    return said.lstrip().startswith(("<state_snapshot>", "<scratchpad>", "```xml")) and "</state_snapshot>" in said


def final_versions(source: Source, info: LogInfo) -> Iterator[object]:
    """Each message that stands, in the place of its first version."""
    due = list(reversed(_standing(source.survey())))
    owners = {number: message for message in due for number in message.writes}
    versions: dict[int, object] = {}
    for number, (kind, value) in enumerate(_writes(source.records(info), info)):
        if message := owners.pop(number, None):
            earlier = versions.get(message.writes[0])
            versions[message.writes[0]] = value if earlier is None else _amended(earlier, value, kind == "patch")
        while due and due[-1].writes[-1] <= number:
            yield versions.pop(due.pop().writes[0])


@dataclass(slots=True)
class _Message:
    """One message of a session, which the log may have written several times.

    `writes` are the numbers of a message's versions, and `said` a hash of its words that finds a copy.
    """

    said: int
    is_snapshot: bool
    is_prompt: bool
    writes: list[int] = field(default_factory=list)
    is_copy: bool = False


def _writes(records: Iterable[object], info: LogInfo) -> Iterator[tuple[str, object]]:
    """Each change to the list of messages, with its kind."""
    for value in records:
        record = section(value)
        if "$rewindTo" in record:
            yield "rewind", record["$rewindTo"]
        elif patch := section(record.get("$patch")):
            yield from (("patch", update) for update in [patch, *_listed(patch.get("updates"))])
            yield "remove", patch.get("removeIds")
        elif "$set" in record or is_header(record):
            update = section(record.get("$set", record))
            info.title = label(update.get("summary")) or info.title
            if messages := _listed(update.get("messages")):
                yield from (("message", message) for message in messages)
                yield "list", [section(message).get("id") for message in messages]
        else:
            yield "message", value


def _standing(records: Iterable[object]) -> list[_Message]:
    messages: dict[str | int, _Message] = {}
    context: dict[str | int, None] = {}  # the ids that the model still sees
    for number, (kind, value) in enumerate(_writes(records, LogInfo(""))):
        key = label(section(value).get("id")) or number
        if kind == "message" and key not in messages:
            said = _words(section(value))
            is_user = section(value).get("type") == "user"
            is_prompt = is_user and not said.startswith("<")
            messages[key] = _Message(hash((is_user, "".join(said.split()))), is_user and is_snapshot(said), is_prompt)
            context[key] = None
        if kind in ("message", "patch") and key in messages:
            messages[key].writes.append(number)
        while kind == "rewind" and label(value) in messages:
            context.pop(messages.popitem()[0], None)
        ids = set(map(label, _listed(value)))
        if kind == "list" and ids != {""}:
            _leave_context(messages, context, [key for key in context if key not in ids], number - len(ids))
        elif kind == "remove" and (gone := [key for key in context if key in ids] if ids else []):
            first_prompt = next((key for key in context if messages[key].is_prompt), None)
            newest_gone = messages[gone[-1]].writes[0]
            kept = [message for key in context if (message := messages[key]).writes[0] > newest_gone]
            if snapshots := [message.writes[0] for message in kept if message.is_snapshot]:
                _leave_context(messages, context, gone, snapshots[-1])
            elif first_prompt in ids:  # the oldest were dropped, or all were written again
                words = {messages[key].said for key in gone}
                are_copies = all(message.said in words for message in kept)
                _leave_context(messages, context, gone, newest_gone if are_copies else number)
            else:  # a turn that was taken back
                for removed in gone:
                    del messages[removed], context[removed]
    return [message for message in messages.values() if not message.is_copy]


def _leave_context(
    messages: dict[str | int, _Message], context: dict[str | int, None], gone: Sequence[str | int], since: int
) -> None:
    """Keep the messages that are `gone`, and let their copies, which are written from `since` on, add nothing."""
    originals = Counter(messages[key].said for key in gone)
    for key in gone:
        del context[key]
    for key in context:
        message = messages[key]
        if message.writes[0] >= since and originals[message.said] > 0:
            originals[message.said] -= 1
            message.is_copy = True


def _words(message: Record) -> str:
    content = message.get("content")
    parts = ({"text": part} if isinstance(part, str) else section(part) for part in _listed(content) or [content])
    return "".join(label(part.get("text")) for part in parts if not part.get("thought"))


def _amended(earlier: object, later: object, is_patch: bool) -> object:
    """A result that was masked to save the model's context stays as it first was."""
    old, new = section(earlier), section(later)
    before = {label(section(call).get("id")): section(call) for call in _listed(old.get("toolCalls"))}

    def merged(call: Record) -> Record:
        known = before.get(label(call.get("id")), {}) if call.get("id") else {}
        keeps_result = known.get("result") and _MASKED in str(call.get("result"))
        return known | call | ({"result": known["result"]} if keeps_result else {})

    calls = [merged(section(call)) for call in _listed(new.get("toolCalls"))]
    if is_patch:
        patched = {label(call.get("id")): call for call in calls}
        calls = [patched.get(label(call.get("id")), call) for call in map(section, _listed(old.get("toolCalls")))]
    return old | new | ({"toolCalls": calls} if calls else {})


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []
