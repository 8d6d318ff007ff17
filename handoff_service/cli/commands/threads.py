"""`handoff threads`, `export` and `delete`"""

import argparse
import codecs
import sys

from handoff_service.cli.options import Commands, command, count
from handoff_service.cli.output import say_json, say_stderr, say_table
from handoff_service.config import Settings
from handoff_service.core.text import one_line, printable
from handoff_service.rpc.backend import open_backend
from handoff_service.usecases.agents.files import remove_launch_files
from handoff_service.v1 import threads_pb2
from handoff_service.v1.model_pb2 import Thread


def configure(commands: Commands) -> None:
    parser = command(commands, "threads", _list, "list threads, newest first", "handoff threads --project shop")
    parser.add_argument("--project", metavar="P", help="only this project's")
    parser.add_argument("--limit", type=count, metavar="N", help="threads in a page (default 50)")
    parser.add_argument("--page-token", metavar="TOKEN", help="from the page before")
    parser.set_defaults(expects_data=True)

    example = "handoff export t3f9a > thread.json"
    parser = command(commands, "export", _export, "print a thread as JSON that `import` restores", example)
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("--markdown", action="store_true", help="print it as Markdown instead")

    parser = command(commands, "delete", _delete, "delete a thread and all that belongs to it", "handoff delete t3f9a")
    parser.add_argument("thread", metavar="THREAD")


async def _list(arguments: argparse.Namespace, settings: Settings) -> None:
    request = threads_pb2.ListThreadsRequest(
        project=arguments.project, page_size=arguments.limit, page_token=arguments.page_token
    )
    async with open_backend(settings) as backend:
        page = await backend.call("ListThreads", request)
    if arguments.json:
        say_json(page)
    elif not page.threads:
        say_stderr("no threads: add one with `handoff import FILE`")
    else:
        say_table([("THREAD", "UPDATED (UTC)", "ITEMS", "PROJECT", "TITLE"), *map(_row, page.threads)])
        if page.next_page_token:
            say_stderr(f"more: --page-token={page.next_page_token}")


def _row(thread: Thread) -> tuple[str, ...]:
    updated = f"{thread.update_time.ToDatetime():%Y-%m-%d %H:%M}"
    return thread.thread_id, updated, str(thread.last_position), thread.project, one_line(thread.title, 60)


async def _export(arguments: argparse.Namespace, settings: Settings) -> None:
    format = threads_pb2.EXPORT_FORMAT_MARKDOWN if arguments.markdown else threads_pb2.EXPORT_FORMAT_JSON
    request = threads_pb2.ExportThreadRequest(thread_id=arguments.thread, format=format)
    decoder = codecs.getincrementaldecoder("utf-8")()
    async with open_backend(settings) as backend:
        async for piece in backend.stream("ExportThread", request):
            # In JSON these escapes are the same text. In Markdown they keep `cat` safe.
            sys.stdout.buffer.write(printable(decoder.decode(piece.chunk)).encode())


async def _delete(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        response = await backend.call("DeleteThread", threads_pb2.DeleteThreadRequest(thread_id=arguments.thread))
    remove_launch_files(arguments.thread, settings)  # a server can remove only those on its own machine
    if arguments.json:
        say_json(response)
