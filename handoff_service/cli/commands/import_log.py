"""`handoff import`"""

import argparse
from pathlib import Path

from handoff_service.cli.options import Commands, command
from handoff_service.cli.output import say, say_json, say_stderr
from handoff_service.cli.upload import add_last, upload, upload_last
from handoff_service.config import Settings
from handoff_service.rpc.backend import open_backend
from handoff_service.v1.threads_pb2 import ImportLogRequest


def configure(commands: Commands) -> None:
    summary = "store a log, or its new part, and print the thread's id"
    parser = command(commands, "import", run, summary, "handoff import session.jsonl --project shop")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a log, request body, message list or export; - for stdin"
    )
    add_last(source)
    parser.add_argument("--thread", metavar="THREAD", help="continue this thread")
    parser.add_argument("--project", metavar="P", help="the project of a new thread")
    parser.add_argument("--title", metavar="T", help="the title of a new thread")
    parser.add_argument("--conversation", metavar="C", help="of a ChatGPT export: its id, title or number in the list")


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    head = ImportLogRequest(
        thread_id=arguments.thread,
        project=arguments.project,
        title=arguments.title,
        conversation=arguments.conversation,
    )
    async with open_backend(settings) as backend:
        if arguments.last:
            result = await upload_last(backend, settings, arguments.last, head)
        else:
            result = await upload(backend, settings, arguments.file, head)
    if arguments.json:
        say_json(result)
        return
    changes = {"added": result.added_items, "updated": result.updated_items, "undone": result.undone_items}
    summary = ", ".join(f"{count:,} {what}" for what, count in changes.items() if count) or "nothing new"
    say_stderr(f"{result.format}: {summary}; the thread has {result.last_position:,} items")
    say(result.thread_id)
