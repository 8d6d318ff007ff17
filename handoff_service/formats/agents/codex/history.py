"""Which records make up a Codex session's history.

A fork's log starts at the fork, and its `history_base` says how much of another log comes first. Turns that were rolled
back stay in the file, and a summary is written twice.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from handoff_service.core.limits import Limits
from handoff_service.core.text import one_line, printable
from handoff_service.formats.agents.common.find import first_line
from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import Record, integer, label, section, total

_ROLLBACK = "thread_rolled_back"
_FOLDERS = ("sessions", "archived_sessions")
_ID = re.compile(r"[\w-]{8,100}")


def companions(log: Path, _: Limits) -> dict[str, Path]:
    """The logs that a fork builds on, by id. They are looked for beside it, and in the Codex home that holds it."""
    found: dict[str, Path] = {}
    log = log.absolute()
    home = next((folder.parent for folder in log.parents if folder.name in _FOLDERS), None)
    while _ID.fullmatch(base_id := label(_base(first_line(log)).get("thread_id"))) and base_id not in found:
        pattern = f"*{base_id}.jsonl*"
        paths = [*log.parent.glob(pattern), *(it for name in _FOLDERS if home for it in (home / name).rglob(pattern))]
        parent = next((it for it in paths if it != log and it.suffix in (".jsonl", ".zst")), None)
        if parent is None:
            break
        found[base_id] = log = parent
    return found


def prompt_in(event: Record) -> str | None:
    """What a person typed, if this is the event that reports it."""
    if event.get("type") == "user_message":
        return label(event.get("message"))
    item = section(event.get("item"))
    if event.get("type") == "item_completed" and item.get("type") == "UserMessage":
        return _text_of(item)
    return None


def history(source: Source, info: LogInfo) -> Iterator[object]:
    bases = _bases(source, info)
    files = [*(base for base, _ in bases), source]

    def records(own: Iterable[object], report: LogInfo) -> Iterator[object]:
        for base, end in bases:
            yield from _before(base, end, report)
        yield from own

    dropped: set[int] = set()
    if any(file.mentions(f'"{_ROLLBACK}"') for file in files):
        dropped = _rolled_back(records(source.survey(), LogInfo("")))
    numbered = enumerate(records(source.records(info), info))
    return _without_summary_replies(record for number, record in numbered if number not in dropped)


def _base(header: Record) -> Record:
    return section(section(header.get("payload")).get("history_base")) if header.get("type") == "session_meta" else {}


def _bases(source: Source, info: LogInfo) -> list[tuple[Source, int]]:
    """The logs whose records come first, oldest first, each with the ordinal at which it is cut."""
    bases: list[tuple[Source, int]] = []
    files = dict(source.companions)
    while base := _base(source.first(lambda record: "payload" in record)):
        base_id, end = label(base.get("thread_id")), integer(base.get("end_ordinal_exclusive"))
        if end is None or base_id not in files:
            info.warn(
                f"the earlier history is missing: this session was forked from {printable(one_line(base_id, 60))}, "
                "whose log was not found; import the fork by its path in Codex's sessions folder"
            )
            info.lacks_files = True
            break
        source = Source(files.pop(base_id), source.limits)
        bases.append((source, min(end, bases[-1][1]) if bases else end))
    return bases[::-1]


def _before(base: Source, end: int, info: LogInfo) -> Iterator[object]:
    ordinal = (integer(_base(base.head).get("end_ordinal_exclusive")) or 0) - 1
    for record in base.records(info):
        stated = integer(section(record).get("ordinal"))
        ordinal = ordinal + 1 if stated is None else stated
        if ordinal < end:
            yield record
        if ordinal >= end - 1:
            return
    info.warn("some earlier history is missing: the log that this session was forked from ends before the fork")


def _rolled_back(records: Iterable[object]) -> set[int]:
    """The numbers of the records of turns that the person took back."""
    dropped: set[int] = set()
    kept: list[int] = []
    turn_starts: list[int] = []  # positions in `kept`
    last_prompt = 0
    for number, record in enumerate(map(section, records)):
        payload = section(record.get("payload"))
        if payload.get("role") == "user":
            last_prompt = len(kept)
        elif prompt_in(payload) is not None:
            turn_starts += [] if turn_starts[-1:] == [last_prompt] else [last_prompt]
        elif payload.get("type") == _ROLLBACK and (turns := min(total(payload, "num_turns"), len(turn_starts))):
            last_prompt = turn_starts[-turns]
            dropped.update(kept[last_prompt:])
            del kept[last_prompt:], turn_starts[-turns:]
        if record.get("type") != "turn_context":
            kept.append(number)
    return dropped


def _without_summary_replies(records: Iterable[object]) -> Iterator[object]:
    """A model writes a summary as a reply, which the `compacted` record after it repeats under a preamble."""
    held: list[object] = []  # a reply, and the events since
    for record in records:
        kind, payload = section(record).get("type"), section(section(record).get("payload"))
        if held and kind == "compacted":
            reply = _text_of(section(section(held[0]).get("payload"))).strip()
            if reply and f"\n{label(payload.get('message')).strip()}".endswith(f"\n{reply}"):
                del held[0]
        if kind in ("response_item", "compacted") or len(held) > 100:
            yield from held
            held = []
        if held or (kind == "response_item" and payload.get("role") == "assistant"):
            held.append(record)
        else:
            yield record
    yield from held


def _text_of(message: Record) -> str:
    blocks = message.get("content")
    return "".join(label(section(block).get("text")) for block in blocks) if isinstance(blocks, list) else ""
