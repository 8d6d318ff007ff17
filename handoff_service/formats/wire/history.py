"""A message list or a request body, from memory or from a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.limits import Limits
from handoff_service.core.thread.items import Kind
from handoff_service.formats import frameworks
from handoff_service.formats.frameworks.langchain import with_pairs_as_messages
from handoff_service.formats.parsing.log import SHAPES, Event, Log, LogInfo
from handoff_service.formats.parsing.source import HISTORY_KEYS, Source
from handoff_service.formats.parsing.transcript import Transcript
from handoff_service.formats.parsing.values import DEFAULT_LIMITS, Record, first, label, section
from handoff_service.formats.wire.common.content import Content
from handoff_service.formats.wire.common.messages import ROLES, Messages, Reader
from handoff_service.formats.wire.common.tools import FUNCTIONS
from handoff_service.formats.wire.definitions import read_tools
from handoff_service.formats.wire.openai_chat.read_quickly import read_all
from handoff_service.formats.wire.openai_responses.link import link_of
from handoff_service.formats.wire.originals.record import Recorder
from handoff_service.formats.wire.resuming import PausedReaders, Reading
from handoff_service.formats.wire.table import WIRE_FORMATS

READERS: tuple[Reader, ...] = (*frameworks.READERS, *(format.reader for format in WIRE_FORMATS.values()))
"""Offered each message and block in this order."""

_SPELLS = {name: format.reader.spells for name, format in WIRE_FORMATS.items() if format.reader.spells}
_BLOCK_READERS = [reader.block for reader in READERS]
_SYSTEM_KEYS = tuple(key for format in WIRE_FORMATS.values() for key in format.system_keys)
_TOOL_KEYS = tuple(format.tool_key for format in WIRE_FORMATS.values())
_MESSAGES_TO_NAME_FORMAT = 200
_FORMAT_OF_KEY = {"input": "openai-responses", "contents": "gemini"}


def recognises(record: Record) -> bool:
    if label(record.get("role")) in ROLES:
        return any(key in record for key in ("content", "parts", "tool_calls", "function_call"))
    is_prompt = "model" in record and isinstance(first(record, *_FORMAT_OF_KEY), str)
    return is_prompt or any(reader.recognises(record) for reader in READERS)


def message_reader(out: Transcript, format: str, *, is_response: bool = False, templates: bool = True) -> Messages:
    """A reader of messages in any shape. `format` is the one that the body which holds them seems to be in."""
    return Messages(out, READERS, Recorder(out, _SPELLS, format, is_response, templates))


def read_content(out: Transcript, kind: Kind, content: object) -> None:
    """Read one message's text or blocks, in any provider's shape, as items of `kind`."""
    Content(out, kind, _BLOCK_READERS, set()).read(content)


def read_value(
    history: object,
    limits: Limits = DEFAULT_LIMITS,
    *,
    templates: bool = True,
    paused: PausedReaders | None = None,
    batch: bool = False,
) -> Log:
    """Read a message list, which may mix providers' shapes, or a request body. SDK objects serve as well as JSON.

    Without `templates` it is quicker, and the messages cannot be replayed as they were. With `paused`, a history
    that has only grown since it was last given is read from where it ended then, under the same `limits`.
    A `batch` is held to `limits.batch_records`.
    """
    body, key, records = _split(history)
    reading, leave = paused.take(({**body, key: None}, key, templates), records) if paused else (None, None)
    messages, done = reading or Reading(_begin(body, key, limits, templates))
    out, model = messages.out, messages.out.info.model
    if batch:
        out.limit_to_one_batch()
    read_all(messages, records[done:])
    limits.check("log_bytes", out.chars, "the history's size")
    if records and not any(recognises(section(record)) for record in records):
        raise HandoffError(Reason.UNREADABLE_LOG, f"the history holds no message: give {SHAPES}")
    out.info.format = _format(messages.shapes, body, key)
    may_go_on = not out.has_open_calls and out.info.model == model  # `finish` closes calls, `read_all` keeps a model
    info = replace(out.info, skipped=out.info.skipped.copy(), warnings=[*out.info.warnings])
    log = Log(info, iter(messages.recorder.with_waiting(out.finish())))
    if leave and may_go_on:
        leave(messages)
    return log


def read(source: Source) -> Log:
    if not source.history_key and isinstance(first(source.head, *_FORMAT_OF_KEY), str):
        return read_value(source.head, source.limits)
    body = source.head if source.history_key else {}
    trial = _begin(body, source.history_key, source.limits)
    for _ in trial.out.stream(trial.read, islice(source.sample(trial.out.info), _MESSAGES_TO_NAME_FORMAT)):
        pass
    messages = _begin(body, source.history_key, source.limits)
    out = messages.out
    out.info.format = _format(trial.shapes, body, source.history_key)

    def events() -> Iterator[Event]:
        yield from out.stream(lambda message: read_all(messages, (message,)), source.records(out.info))
        yield from out.finish()

    return Log(out.info, events())


def _split(history: object) -> tuple[Record, str, Sequence[object]]:
    """The body, the key of its messages, and the messages."""
    if isinstance(history, Sequence) and not isinstance(history, str | bytes):
        return {}, "", with_pairs_as_messages(history)
    body = section(history)
    for key in HISTORY_KEYS:
        value = body.get(key)
        if key == "contents" and value is not None:
            return body, key, _contents(value)
        if isinstance(value, list | tuple):
            return body, key, with_pairs_as_messages(value)
        if key == "input" and isinstance(value, str):
            return body, key, [{"role": "user", "content": value}]
    raise HandoffError(Reason.UNREADABLE_LOG, f"a history cannot be this {type(history).__name__}: give {SHAPES}")


def _contents(value: object) -> Sequence[object]:
    """Gemini's SDK also takes a single content, or the bare parts of a user's."""
    contents = value if isinstance(value, list | tuple) else [value]
    is_bare = contents and not any(recognises(section(content)) for content in contents)
    return [{"role": "user", "parts": contents}] if is_bare else contents


def _begin(body: Record, key: str, limits: Limits, templates: bool = True) -> Messages:
    """A reader that has taken in what a request body holds beside its messages."""
    info = LogInfo("", model=label(first(body, "model", "modelId")))
    messages = message_reader(Transcript(info, limits), _format(set(), body, key), templates=templates)
    settings = {**section(body.get("config")), **body}
    if (tools := first(settings, *_TOOL_KEYS)) is not None:
        info.tools = read_tools(tools, info.skipped, limits)
    else:
        functions = read_tools(settings.get("functions"), info.skipped, limits)
        info.tools = tuple(replace(it, format=it.format or FUNCTIONS) for it in functions)
    if system_key := next((name for name in _SYSTEM_KEYS if settings.get(name) is not None), None):
        _read_prompt(messages, system_key, settings[system_key])
    if body.get("cache_control"):  # asks Claude to mark the last block itself
        messages.recorder.record_fields({"cache_control": body["cache_control"]}, ("anthropic",))
    if first(settings, "previous_response_id", "conversation", "cachedContent", "cached_content"):
        info.warn("the request continues a history that its provider holds; that part is not here")
        info.link = link_of(body)
    return messages


def _read_prompt(messages: Messages, key: str, prompt: object) -> None:
    out, parts = messages.out, section(prompt).get("parts")
    messages.blocks(Kind.SYSTEM_MESSAGE).read(prompt if parts is None else parts)
    if out.latest and out.latest.kind is Kind.SYSTEM_MESSAGE:
        as_message = {"role": "user", "content": prompt} if parts is None else {"parts": parts}
        formats = [name for name in messages.recorder.formats_of(as_message) if key in WIRE_FORMATS[name].system_keys]
        spelled = WIRE_FORMATS[formats[0]].system_keys[0] if formats else key
        messages.recorder.record_prompt(out.latest, spelled, prompt, tuple(formats))


def _format(shapes: set[str], body: Record, key: str) -> str:
    if len(shapes) > 1:
        return "mixed"
    if shapes:
        return next(iter(shapes))
    is_anthropic = "system" in body or "anthropic_version" in body or label(body.get("model")).startswith("claude")
    return _FORMAT_OF_KEY.get(key, "anthropic" if is_anthropic else "openai-chat")
