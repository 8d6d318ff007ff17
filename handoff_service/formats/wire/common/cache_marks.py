"""Cache marks: the places in a request up to which Claude and Nova cache it.

A mark is a `cache_control` field on a block, or on Bedrock a `cachePoint` block after it. The provider caches tools,
then the system prompt, then messages, and looks for an earlier request's entry only some 20 blocks back from each mark.

Past the limit of four, the caller's marks on the tools and the system prompt are kept, and then the newest. Nova gets
none beside tool calls or results.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from handoff_service.formats.wire.common.rules import Rules
from handoff_service.formats.wire.common.turns import Json

MOST_MARKS = 4

_TOOL_TRAFFIC = ("toolSpec", "toolUse", "toolResult")


class _Section(NamedTuple):
    """A part of a request that can hold cache marks.

    `holder[key]` is the tools, the system prompt or a message's content. Only a message has a `role`.
    """

    holder: Json
    key: str
    role: str = ""

    @property
    def blocks(self) -> list[Json]:
        value = self.holder.get(self.key)
        return value if isinstance(value, list) else []


class _Mark(NamedTuple):
    """The mark on `block`, which is in the section numbered `section`."""

    section: int
    block: Json


def place_marks(payload: Json, rules: Rules, add: bool) -> list[str]:
    """Keep the caller's marks within the limit and, with `add`, set others where there is room. Returns notes."""
    key, sections = rules.cache_mark, _sections(payload)
    marks = [_Mark(n, block) for n, section in enumerate(sections) for block in _markable(section) if block.get(key)]
    room = MOST_MARKS - len(marks) - (key in payload)  # a mark on the whole request takes a place too
    if room < 0:
        _remove(marks, -room, sections, key)
        return [f"earlier cache marks: a request takes {MOST_MARKS}"]
    if not add:
        return []
    # A mark with a longer life must not follow one with a shorter life.
    earliest = max((it.section for it in marks if _ttl(it.block[key]) == "1h"), default=0)
    if _ttl(payload.get(key)) == "1h":
        return []
    marked = {it.section for it in marks}
    for n in [n for n in _stable_ends(sections, rules) if n not in marked and n >= earliest][:room]:
        _mark(sections[n], key)
    return []


def _sections(payload: Json) -> list[_Section]:
    opening = [_Section(payload.get("toolConfig", payload), "tools"), _Section(payload, "system")]
    return opening + [_Section(it, "content", it["role"]) for it in payload["messages"]]


def _markable(section: _Section) -> Iterator[Json]:
    for block in section.blocks:
        nested = block.get("content")  # of a tool's result
        yield from (it for it in nested if isinstance(it, dict)) if isinstance(nested, list) else ()
        yield block
    if section.role:
        yield section.holder


def _ttl(mark: Any) -> object:
    return mark.get("ttl") if isinstance(mark, dict) else None


def _remove(marks: list[_Mark], count: int, sections: list[_Section], key: str) -> None:
    """A caller that marks each new message leaves a trail of marks in the thread, so the oldest of those go first."""
    for mark in sorted(marks, key=lambda it: sections[it.section].role in ("", "system"))[:count]:
        del mark.block[key]
        section = sections[mark.section]
        if not mark.block:
            section.holder[section.key] = list(filter(None, section.blocks))


def _stable_ends(sections: list[_Section], rules: Rules) -> list[int]:
    """The sections worth a mark, best first: where this request ends, the prompt, and where the last request ended."""
    able = [n for n, section in enumerate(sections) if _takes_mark(section, rules)]
    prompt = [n for n in able if sections[n].role in ("", "system")]
    ends = [n for n in able if n not in prompt and sections[n].role != "assistant"]
    ends = [n for n in ends if n + 1 == len(sections) or sections[n + 1].role == "assistant"]
    return [*ends[-1:], *prompt[-1:], *ends[-2:-1]]


def _takes_mark(section: _Section, rules: Rules) -> bool:
    if not section.blocks:
        return bool(section.holder.get(section.key))
    if not rules.marks_tool_traffic and any(key in block for block in section.blocks for key in _TOOL_TRAFFIC):
        return False
    last = section.blocks[-1]
    return not (last.get("defer_loading") or "document" in last or "video" in last)


def _mark(section: _Section, key: str) -> None:
    if key == "cachePoint":
        section.blocks.append({key: {"type": "default"}})
        return
    if not section.blocks:
        section.holder[section.key] = [{"type": "text", "text": section.holder[section.key]}]
    section.blocks[-1][key] = {"type": "ephemeral"}
