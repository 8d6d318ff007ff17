"""A request's link to a history that its provider holds, and the answers that it gives to that history's calls.

The provider refuses either without the other. Neither suits a stored thread, which grows past the request.
"""

import json
from dataclasses import replace
from itertools import takewhile

from handoff_service.core.text import compact_json
from handoff_service.core.thread.items import Item, Kind
from handoff_service.formats.parsing.results import is_orphan_result
from handoff_service.formats.parsing.values import Record, label, section
from handoff_service.formats.wire.openai_responses.read import FORMAT
from handoff_service.formats.wire.originals.record import Placement

_HELD_REPLY = "held"


def link_of(body: Record) -> Record:
    link: Record = {key: name for key in ("previous_response_id", "conversation") if (name := label(body.get(key)))}
    if name := label(section(body.get("conversation")).get("id")):
        link["conversation"] = {"id": name}
    return link


def with_link(items: list[Item], link: Record) -> list[Item]:
    """The items of a request, whose opening answers, or else whose first message, are replayed with `link`."""
    if not link:
        return items
    start = next((n for n, it in enumerate(items) if it.kind is not Kind.SYSTEM_MESSAGE), len(items))
    opening = list(takewhile(is_orphan_result, items[start:])) or items[start : start + 1]
    rest = items[start + len(opening) :]
    if any(map(is_orphan_result, rest)) or not all(it.original and FORMAT in it.original.formats for it in opening):
        return items
    return [*items[:start], *(_linked(item, link) for item in opening), *rest]


def _linked(item: Item, link: Record) -> Item:
    assert item.original
    original = item.original
    if is_orphan_result(item):  # as with a hosted tool, no call has to come first; and no cut parts one reply
        parts = tuple(compact_json({"message": json.loads(part)["message"]}) for part in original.parts)
        item, original = replace(item, reply_id=_HELD_REPLY), replace(original, parts=parts, hosted=True)
    parts = (compact_json({"message": link, "as": Placement.BODY}), *original.parts)
    return replace(item, original=replace(original, parts=parts, extras=(*original.extras, *link)))
