"""Offering a context's items to the renderer as they were recorded, beside their portable steps."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from handoff_service.core.request.conversation import Recorded, Step
from handoff_service.core.thread.items import PRIVATE_KINDS, Item, Kind, ProviderState, Role, role_of
from handoff_service.core.thread.meta import ItemMeta, is_native_call
from handoff_service.core.thread.projection import extra_note


def with_originals(
    tail: Sequence[Item],
    metas: Sequence[ItemMeta],
    states: Mapping[int, ProviderState],
    steps_of: Callable[[Sequence[Item]], list[Step]],
) -> list[Step | Recorded]:
    """The steps of `tail`, in which each message or reply that has originals is one `Recorded`.

    `metas` are the tail's with any reasoning that it leaves out, and `states` those that go back, by position.
    """
    if not any(item.original for item in tail):
        return [*steps_of(tail)]
    withheld = {meta.position for meta in metas if meta.kind in PRIVATE_KINDS and meta.position not in states}
    made: list[Step | Recorded] = []
    for items in _turns(tail):
        steps = steps_of(items)
        if not any(item.original for item in items):
            made += steps
            continue
        has_state = not withheld or withheld.isdisjoint(range(items[0].position - 1, items[-1].position))
        has_state = has_state or role_of(items[0].kind) is Role.USER
        for number, item in enumerate(items):
            if item.state and item.position not in states:
                items[number], has_state = replace(item, state=None), False
        made.append(Recorded(tuple(items), tuple(steps), has_state))
    return made


def extra_chars(items: Iterable[Item], format: str) -> int:
    """The size of what the items' originals add to a request in `format`, such as a search's encrypted pages."""
    originals = (it.original for it in items if it.original and format in it.original.formats)
    return sum(it.extra_chars + it.escapes for it in originals)


def sent_extras(item: Item, format: str, not_carried: Container[str]) -> tuple[str, ...]:
    """The fields and blocks that only the item's original holds, if a request in `format` replayed it."""
    extras = item.original.extras if item.original and format in item.original.formats else ()
    return () if any(extra_note(name) in not_carried for name in extras) else extras


def _turns(tail: Sequence[Item]) -> Iterator[list[Item]]:
    """A user's or system message alone, and the assistant's items up to the last call of a reply."""
    turn: list[Item] = []
    has_calls = False
    for item in tail:
        is_assistants = _is_assistants(item)
        if turn and not (is_assistants and _is_assistants(turn[-1]) and _continues(turn[-1], item, has_calls)):
            yield turn
            turn, has_calls = [], False
        turn.append(item)
        has_calls = has_calls or is_native_call(item)
    if turn:
        yield turn


def _is_assistants(item: Item) -> bool:
    return item.kind is not Kind.USER_MESSAGE and item.kind is not Kind.SYSTEM_MESSAGE


def _continues(last: Item, item: Item, has_calls: bool) -> bool:
    """The items of one response may have been recorded one by one, each as a reply of its own."""
    if last.reply_id and last.reply_id == item.reply_id:
        return True
    return not has_calls and bool(last.original and item.original)
