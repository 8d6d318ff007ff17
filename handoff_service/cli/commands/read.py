"""`handoff read`"""

import argparse
import sys
from collections.abc import AsyncIterator

from handoff_service.cli.options import Commands, add_redact, command, count, enum_value
from handoff_service.cli.output import say, say_json, say_stderr, words
from handoff_service.config import Settings
from handoff_service.core.errors import invalid
from handoff_service.core.read.slices import MAX_SLICE
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.v1.read_pb2 import ThreadReadRequest, ThreadReadResponse, View


def configure(commands: Commands) -> None:
    parser = command(commands, "read", run, "print an item, or a page of a thread", "handoff read t3f9a --item 42")
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("--item", metavar="ID", help="a reference such as 42, an item's or summary's id, or 'work'")
    parser.add_argument("--offset", type=count, metavar="N", help="start at this character of the item")
    parser.add_argument("--max-chars", type=count, metavar="N", help="of each item (default 4000; all of one item)")
    parser.add_argument("--raw", action="store_true", help="write the item exactly, control characters too, to a pipe")
    parser.add_argument("--view", choices=("activity", "messages"), default="activity", help="which items a page has")
    parser.add_argument("--after", type=count, metavar="POSITION", help="start the page after this position")
    parser.add_argument("--tail", action="store_true", help="show the newest items")
    parser.add_argument("--limit", type=count, metavar="N", help="items in a page (default 20)")
    add_redact(parser)


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    if arguments.raw and (sys.stdout.isatty() or not arguments.item):
        raise invalid("--raw needs --item, and a pipe or file to write to")
    request = ThreadReadRequest(
        thread_id=arguments.thread,
        item_id=arguments.item,
        text_offset=arguments.offset,
        max_chars_per_item=arguments.max_chars,
        view=enum_value(View, arguments.view),
        after_position=arguments.after,
        from_tail=arguments.tail,
        limit=arguments.limit,
        redact=arguments.redact,
    )
    async with open_backend(settings) as backend:
        if arguments.json:
            say_json(await backend.call("ThreadRead", request))
        elif not arguments.item:
            _say_page(await backend.call("ThreadRead", request))
        elif arguments.raw:
            sys.stdout.buffer.writelines([piece.encode() async for piece in _slices(backend, request)])
        else:
            say("".join([piece async for piece in _slices(backend, request)]))


async def _slices(backend: Backend, request: ThreadReadRequest) -> AsyncIterator[str]:
    whole = not request.max_chars_per_item
    request.max_chars_per_item = request.max_chars_per_item or MAX_SLICE
    while True:
        (piece,) = (await backend.call("ThreadRead", request)).items
        yield piece.text
        if not piece.HasField("next_text_offset"):
            return
        if not whole:
            say_stderr(f"more: --offset {piece.next_text_offset}")
            return
        request.text_offset = piece.next_text_offset


def _say_page(page: ThreadReadResponse) -> None:
    """Text is indented under its header, so that none of it can pass for one."""
    for item in page.items:
        status = words(item, "status")
        cut = f" (first {len(item.text):,} of {item.total_chars:,} characters)" if item.next_text_offset else ""
        say(f"#{item.position} {words(item, 'kind')}{'' if status == 'completed' else f', {status}'}{cut}")
        lines = [*item.text.replace("\r\n", "\n").split("\n"), *(f"[attachment: {n}]" for n in item.attachments)]
        say("".join(f"    {line}\n" for line in lines))
    if page.HasField("next_after_position"):
        say_stderr(f"more: --after {page.next_after_position}")
