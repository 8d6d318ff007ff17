"""`handoff handoffs`"""

import argparse
from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import groupby, islice

from handoff_service.cli.options import Commands, add_redact, command, command_group, count
from handoff_service.cli.output import say, say_json, say_stderr, say_table, words
from handoff_service.cli.page.fates import fates_of
from handoff_service.cli.page.write import add_report, write_page
from handoff_service.cli.report import budget_lines
from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.thread.projection import span
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.v1.handoff_pb2 import (
    GetHandoffRequest,
    GetHandoffResponse,
    HandoffRecord,
    ListHandoffsRequest,
    ListHandoffsResponse,
)

_MOST_SPANS = 6
_NONE_YET = "this thread has no handoffs: `handoff prepare` makes one"


def configure(commands: Commands) -> None:
    actions = command_group(commands, "handoffs", "look up what was sent, and why something was not")

    parser = command(actions, "list", _list, "list a thread's handoffs, newest first", "handoff handoffs list t3f9a")
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("--limit", type=count, metavar="N", help="handoffs in a page (default 20)")
    parser.add_argument("--page-token", metavar="TOKEN", help="from the page before")

    example = "handoff handoffs show t3f9a h81c2 --report handoff.html"
    parser = command(actions, "show", _show, "show a handoff's budget, and what it selected and omitted", example)
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("handoff", nargs="?", metavar="HANDOFF", help="its id (default: the newest)")
    add_report(parser)
    add_redact(parser)


async def _list(arguments: argparse.Namespace, settings: Settings) -> None:
    request = ListHandoffsRequest(
        thread_id=arguments.thread, page_size=arguments.limit, page_token=arguments.page_token
    )
    async with open_backend(settings) as backend:
        page = await backend.call("ListHandoffs", request)
    if arguments.json:
        say_json(page)
        return
    if page.handoffs:
        head = ("HANDOFF", "PREPARED", "TARGET", "STATE", "TOKENS", "SELECTED", "OMITTED")
        say_table([head, *map(_row, page.handoffs)])
    else:
        say_stderr(_NONE_YET)
    if page.next_page_token:
        say_stderr(f"more: add --page-token={page.next_page_token}")


async def _show(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        handoff = await _find(backend, arguments.thread, arguments.handoff)
        if arguments.report:
            await write_page(backend, arguments.report, handoff, redact=arguments.redact)
    if arguments.json:
        say_json(handoff)
        return
    state = words(handoff, "state") + (", redacted" if handoff.redacted else "")
    say(f"handoff  {handoff.handoff_id} to {_target(handoff)}: {state}")
    if handoff.HasField("budget"):
        say("\n".join(budget_lines(handoff.budget)))
    rows = [(it.name.lower(), it.label, f"{it.item_count:,}", _spans(it.positions)) for it in fates_of(handoff)]
    say()
    say_table([("TREATMENT", "REASON", "ITEMS", "WHICH"), *rows])


async def _find(backend: Backend, thread_id: str, handoff_id: str | None) -> HandoffRecord:
    if handoff_id:
        asked = GetHandoffRequest(thread_id=thread_id, handoff_id=handoff_id)
        found: GetHandoffResponse = await backend.call("GetHandoff", asked)
        return found.handoff
    page: ListHandoffsResponse = await backend.call(
        "ListHandoffs", ListHandoffsRequest(thread_id=thread_id, page_size=1)
    )
    if not page.handoffs:
        raise HandoffError(Reason.HANDOFF_NOT_FOUND, _NONE_YET)
    return page.handoffs[0]


def _row(it: HandoffRecord) -> tuple[str, ...]:
    time = f"{it.create_time.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M}" if it.HasField("create_time") else "-"
    tokens = f"{it.budget.used_tokens:,} of {it.budget.tokens:,}" if it.HasField("budget") else "-"
    counts = (f"{sum(group.item_count for group in groups):,}" for groups in (it.selected, it.omitted))
    return it.handoff_id, time, _target(it), words(it, "state"), tokens, *counts


def _target(handoff: HandoffRecord) -> str:
    model = f"{handoff.model} as {handoff.format}" if handoff.model else "an unrecorded model"
    return f"{model} ({handoff.provider_thread_id})" if handoff.provider_thread_id else model


def _spans(positions: Sequence[int]) -> str:
    def each() -> Iterator[str]:
        for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
            neighbours = [position for _, position in run]
            yield span(neighbours[0], neighbours[-1])

    spans = list(islice(each(), _MOST_SPANS + 1))
    return " ".join(spans[:_MOST_SPANS]) + (" ..." if spans[_MOST_SPANS:] else "")
