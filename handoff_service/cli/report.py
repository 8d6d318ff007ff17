"""A handoff as a person wants to see it: the budget as a bar, and a map of what was kept."""

from collections import Counter
from collections.abc import Iterator, Sequence

from handoff_service.cli.output import words
from handoff_service.v1.handoff_pb2 import Budget, PrepareHandoffResponse

_WIDTH = 60
_MAP_ROWS = 8
_KEPT, _SOME, _POINTED, _OMITTED = "█", "▄", "•", "·"


def budget_lines(budget: Budget) -> Iterator[str]:
    free = max(0, budget.window - budget.native - budget.current - budget.used_tokens - budget.reserve)
    parts = [
        ("▓", "native", budget.native),
        ("█", "history", budget.used_tokens),
        ("▒", "new turn", budget.current),
        ("·", "free", free),
        ("░", "reserve", budget.reserve),
    ]
    drawn = bar([(mark, size) for mark, _, size in parts])
    yield f"window   {drawn} {budget.window:,} ({words(budget, 'window_source')})"
    yield "         " + "  ".join(f"{mark} {name} {size:,}" for mark, name, size in parts if size)
    spare = budget.tokens - budget.used_tokens
    yield f"budget   {bar([('█', budget.used_tokens), ('·', spare)])} {budget.used_tokens:,} of {budget.tokens:,}"
    yield (
        f"         bound by the {words(budget, 'bound')}; {budget.used_bytes:,} of {budget.byte_cap:,} bytes;"
        f" {words(budget, 'accounting')}, safety factor {budget.safety_factor:g}"
    )


def handoff_lines(handoff: PrepareHandoffResponse) -> Iterator[str]:
    yield from budget_lines(handoff.budget)
    omitted = sum(part.item_count for part in handoff.omitted)
    yield ""
    yield (
        f"items    {len(handoff.items):,} kept, {omitted:,} omitted"
        f" ({len(handoff.pointed):,} in the record of the work, {len(handoff.previewed):,} shown in part)"
    )
    yield from _map(handoff)
    reasons = Counter(words(item, "why") for item in handoff.items)
    for number, (why, count) in enumerate(reasons.most_common()):
        yield f"{'' if number else 'kept as':8} {count:4} {why}"
    for what in handoff.not_carried:
        yield f"not sent {what}"
    yield ""
    if omitted:
        yield f"Read an omitted item: handoff read {handoff.thread_id} --item {handoff.omitted[-1].last}"
    yield "Pipe or redirect this command to get the payload."


def bar(parts: Sequence[tuple[str, int]]) -> str:
    """Each part that is not empty gets a cell at least, and the largest takes up the rounding."""
    total = sum(size for _, size in parts) or 1
    cells = [max(round(size / total * _WIDTH), size > 0) for _, size in parts]
    cells[cells.index(max(cells))] += _WIDTH - sum(cells)
    return "".join(mark * count for (mark, _), count in zip(parts, cells, strict=True))


def _map(handoff: PrepareHandoffResponse) -> Iterator[str]:
    marks = {position: _OMITTED for part in handoff.omitted for position in range(part.first, part.last + 1)}
    marks |= dict.fromkeys([*handoff.pointed, *handoff.previewed], _POINTED)
    marks |= {item.position: _KEPT for item in handoff.items}
    positions = sorted(marks)
    if not positions:
        return
    step = -(-len(positions) // (_WIDTH * _MAP_ROWS))
    for row in range(0, len(positions), _WIDTH * step):
        starts = range(row, min(row + _WIDTH * step, len(positions)), step)
        cells = (_cell({marks[position] for position in positions[start : start + step]}) for start in starts)
        yield f"{'#' + str(positions[row]):>8} {''.join(cells)}"
    scale = f"  {_SOME} partly kept  ({step} positions a cell)" if step > 1 else ""
    yield f"         {_KEPT} kept  {_POINTED} pointer  {_OMITTED} omitted{scale}"


def _cell(marks: set[str]) -> str:
    if _KEPT in marks:
        return _KEPT if len(marks) == 1 else _SOME
    return _POINTED if _POINTED in marks else _OMITTED
