"""`handoff erase`"""

import argparse

from handoff_service.cli.options import Commands, command
from handoff_service.cli.output import say, say_json, say_stderr, warn
from handoff_service.config import Settings
from handoff_service.core.thread.projection import reference
from handoff_service.rpc.backend import open_backend
from handoff_service.usecases.agents.files import remove_launch_files
from handoff_service.v1.threads_pb2 import EraseItemRequest


def configure(commands: Commands) -> None:
    summary = "remove one item's content from every copy, and leave a marker"
    parser = command(commands, "erase", _erase, summary, "handoff erase t3f9a --item '#12'")
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("--item", metavar="ID", required=True, help="an item's id, or a reference such as #12")


async def _erase(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        done = await backend.call("EraseItem", EraseItemRequest(thread_id=arguments.thread, item_id=arguments.item))
    for thread_id in {place.thread_id for place in done.erased}:
        remove_launch_files(thread_id, settings)  # a server can remove only those on its own machine
    warn(done.warnings)
    if arguments.json:
        say_json(done)
        return
    for label, places in (("erased", done.erased), ("holds the same secret:", done.other_items)):
        for place in places:
            say(f"{label} {place.thread_id} {reference(place.position)} ({place.item_id})")
    for label, names in (
        ("holds the same secret: knowledge entry", done.other_entry_ids),
        ("deleted knowledge entry", done.deleted_entry_ids),
        ("rewrote archive", done.archive_files),
    ):
        for name in names:
            say(f"{label} {name}")
    for copies in done.beyond_reach:
        say_stderr(f"beyond reach: {copies}")
