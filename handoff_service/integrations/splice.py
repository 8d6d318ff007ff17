"""A fitted context as a framework's own messages: the context's head, and then the caller's messages themselves.

The tail is never converted, so it keeps whatever only its framework understands.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Generic, NamedTuple, TypeVar

from handoff_service.core.errors import HandoffError
from handoff_service.core.thread.items import Item, Kind
from handoff_service.formats.importers import is_orphan_result
from handoff_service.formats.parsing.values import Record, label, section
from handoff_service.library.arguments import read_history
from handoff_service.library.context import FittedContext
from handoff_service.library.context_parts import parts_of

M = TypeVar("M")

_FILES_LEFT_OUT = "[attachments left out]"
_FILE_BLOCKS = frozenset({"image", "image_url", "input_image", "file", "input_file", "document", "audio", "video"})
_THINKING_BLOCKS = frozenset({"thinking", "redacted_thinking", "reasoning_content"})


class Output(NamedTuple):
    """A tool result as a context shortens it."""

    text: str
    keeps_files: bool


Outputs = Mapping[str, Output | None]
"""By call id. None removes a result whose call is no longer sent."""


@dataclass(frozen=True, slots=True)
class MessageShape(Generic[M]):
    """How one framework spells messages.

    `convert` makes them from the user's and assistant's messages of the wire format `format`. `with_outputs` copies a
    message with some of its tool results changed. `without_thinking` removes Claude's signed thinking from one, since
    Claude refuses it once anything earlier in the request has changed.
    """

    format: str
    convert: Callable[[list[Record]], Iterable[M]]
    with_outputs: Callable[[M, Outputs], M]
    without_thinking: Callable[[M], M]


def splice(history: Sequence[M], context: FittedContext, shape: MessageShape[M]) -> list[M]:
    """The messages to send for `history`, which `context` was made from. No message is changed in place."""
    head, tail, shortened = parts_of(context)
    start, unplaced = len(history), list(tail)
    outputs: defaultdict[int, dict[str, Output | None]] = defaultdict(dict)
    answered_at: dict[str, list[int]] = defaultdict(list)
    while unplaced:
        start -= 1
        items = _items(history[start])
        for result in filter(is_orphan_result, items):
            answered_at[_call_id(result)].append(start)
        for item in reversed(items):
            if not unplaced or (is_orphan_result(item) and item.call != unplaced[-1].call):
                continue  # a result's item is its call's
            placed = unplaced.pop()
            if (placed.kind, _call_id(placed)) != (item.kind, _call_id(item)):
                raise LookupError(f"item #{placed.position} is not in message {start + 1}")
            if places := answered_at.get(_call_id(item)):
                index = places.pop()
                if shown := shortened.get(placed.position):
                    keeps_files = shown.attachments == placed.attachments
                    outputs[index][_call_id(item)] = Output(shown.output or _FILES_LEFT_OUT, keeps_files)
    for call_id, places in answered_at.items():
        for index in places:
            outputs[index][call_id] = None
    system = takewhile(_is_system, history[:start])
    kept = (shape.with_outputs(it, outputs[n]) if n in outputs else it for n, it in enumerate(history[start:], start))
    return [*system, *shape.convert(head), *map(shape.without_thinking, kept)]


def with_output(content: object, output: Output, text_type: str = "text") -> Any:
    """A result's content, which is a text or a list of blocks, as `output` shortens it."""
    blocks = content if output.keeps_files and isinstance(content, list) else ()
    files = [block for block in blocks if label(section(block).get("type")) in _FILE_BLOCKS]
    return [{"type": text_type, "text": output.text}, *files] if files else output.text


def without_thinking_blocks(content: object) -> Any:
    """The same object, unless it is a list that has Claude's thinking beside other blocks."""
    if not isinstance(content, list):
        return content
    kept = [block for block in content if not _is_thinking(section(block))]
    return kept if 0 < len(kept) < len(content) else content


def _is_thinking(block: Record) -> bool:
    """In Anthropic's shape, or in one of those that LangChain gives it."""
    kind = label(section(block.get("value")).get("type") or block.get("type"))
    return kind in _THINKING_BLOCKS or (kind == "reasoning" and "signature" in section(block.get("extras")))


def _items(message: object) -> list[Item]:
    try:
        return read_history([message])[0]
    except HandoffError:  # a record that is no message by itself gave no item in its history either
        return []


def _call_id(item: Item) -> str:
    return item.call.call_id if item.call else ""


def _is_system(message: object) -> bool:
    return all(item.kind is Kind.SYSTEM_MESSAGE for item in _items(message))
