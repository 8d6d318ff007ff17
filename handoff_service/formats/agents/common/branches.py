"""Logs in which each record names its parent, and the conversation is the way from the last one back to the root."""

from collections.abc import Iterable, Iterator

from handoff_service.formats.parsing.log import LogInfo
from handoff_service.formats.parsing.source import Source
from handoff_service.formats.parsing.values import label, section


def last_branch(source: Source, info: LogInfo, id_key: str, parent_key: str) -> Iterator[object]:
    """The records without those of abandoned branches."""
    dropped = _off_branch(source.survey(), id_key, parent_key) if source.mentions(f'"{parent_key}"') else set()
    return (record for number, record in enumerate(source.records(info)) if number not in dropped)


def _off_branch(records: Iterable[object], id_key: str, parent_key: str) -> set[int]:
    numbers: dict[str, int] = {}
    parents: dict[int, int | None] = {}
    previous = None
    for number, record in enumerate(map(section, records)):
        if parent_key in record:
            own, parent = label(record.get(id_key)), record[parent_key]
            if own and numbers.get(own, -1) == previous:  # a message in several records
                parents[number] = previous
            else:  # a parent that was on a damaged line must not cost everything before it
                parents[number] = None if parent is None else numbers.get(label(parent), previous)
            numbers[own] = previous = number
    while previous is not None:
        previous = parents.pop(previous)
    return set(parents)
