"""`handoff knowledge`"""

import argparse
import sys
from pathlib import Path
from textwrap import indent
from typing import Any

from handoff_service.cli.options import Commands, command
from handoff_service.cli.output import say, say_json, say_stderr, warn, words
from handoff_service.cli.pages import all_pages
from handoff_service.config import Settings
from handoff_service.core.errors import invalid
from handoff_service.rpc.backend import open_backend
from handoff_service.usecases.knowledge.local_file import LocalFile
from handoff_service.v1 import knowledge_pb2 as pb


def configure(commands: Commands) -> None:
    summary = "keep notes that every thread of a project carries"
    group = commands.add_parser("knowledge", help=summary, description=f"{summary.capitalize()}.")
    actions = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    example = "handoff knowledge add --project shop --category preference --title Packages 'Use pnpm, never npm.'"
    add = command(actions, "add", _add, "add an entry and print its id", example)
    add.add_argument("text", metavar="TEXT", help="at most 1,200 characters; - reads standard input")
    add.add_argument("--title", required=True, metavar="T", help="one line")
    add.add_argument("--category", metavar="C", help="such as preference, decision or trap (default note)")
    add.add_argument("--shared", action="store_true", help="show it to every project")

    listing = command(actions, "list", _list, "print a project's entries", "handoff knowledge list --project shop")

    parser = command(actions, "update", _update, "change an entry", "handoff knowledge update e3f9a --text 'Use bun.'")
    parser.add_argument("entry", metavar="ENTRY")
    parser.add_argument("--title", metavar="T", help="the new title")
    parser.add_argument("--text", metavar="TEXT", help="the new text; - reads standard input")
    parser.add_argument("--category", metavar="C", help="the new category")
    parser.add_argument("--shared", action=argparse.BooleanOptionalAction, help="show it to every project")

    parser = command(actions, "delete", _delete, "delete an entry", "handoff knowledge delete e3f9a")
    parser.add_argument("entry", metavar="ENTRY")

    summary = "take in the edits in a file's marked section, then write the entries there"
    export = command(actions, "export", _export, summary, "handoff knowledge export --project shop AGENTS.md")
    summary = "take in the edits in a file's marked section, and leave the file as it is"
    take_in = command(actions, "import", _import, summary, "handoff knowledge import --project shop AGENTS.md")
    export.add_argument("file", type=Path, metavar="FILE", help="- prints the section instead")
    take_in.add_argument("file", type=Path, metavar="FILE")
    for parser in (listing, export):
        parser.set_defaults(expects_data=True)
    for parser in (add, listing, export, take_in):
        parser.add_argument("--project", required=True, metavar="P", help="the project's name")

    summary = "have the configured model propose entries from a thread"
    parser = command(actions, "curate", _curate, summary, "handoff knowledge curate t3f9a")
    parser.add_argument("thread", metavar="THREAD")


async def _add(arguments: argparse.Namespace, settings: Settings) -> None:
    response = await _call(settings, "AddEntry", pb.AddEntryRequest(project=arguments.project, **_fields(arguments)))
    _print_entry(arguments, response)


async def _update(arguments: argparse.Namespace, settings: Settings) -> None:
    fields = _fields(arguments)
    if all(value is None for value in fields.values()):
        raise invalid("say what to change: --title, --text, --category, --shared or --no-shared")
    response = await _call(settings, "UpdateEntry", pb.UpdateEntryRequest(entry_id=arguments.entry, **fields))
    _print_entry(arguments, response)


async def _list(arguments: argparse.Namespace, settings: Settings) -> None:
    listing = await all_pages(settings, "ListEntries", pb.ListEntriesRequest(project=arguments.project))
    if arguments.json:
        say_json(listing)
        return
    for entry in listing.entries:
        origin = words(entry, "author") + (f", shared by {entry.project}" if entry.shared else "")
        say(f"{entry.entry_id}  [{entry.category}] {entry.title}  ({origin})\n{indent(entry.text, '    ')}")
    if not listing.entries:
        say_stderr("no entries: add one with `handoff knowledge add`")


async def _delete(arguments: argparse.Namespace, settings: Settings) -> None:
    response = await _call(settings, "DeleteEntry", pb.DeleteEntryRequest(entry_id=arguments.entry))
    if arguments.json:
        say_json(response)


async def _export(arguments: argparse.Namespace, settings: Settings) -> None:
    if arguments.file == Path("-"):
        response = await _call(settings, "ExportEntries", pb.ExportEntriesRequest(project=arguments.project))
        if arguments.json:
            say_json(response)
        else:
            say(response.markdown.removesuffix("\n"))
        return
    file = LocalFile(arguments.file, missing_ok=True)
    request = pb.ExportEntriesRequest(project=arguments.project, markdown=file.section)
    response = await _call(settings, "ExportEntries", request)
    file.save(response.markdown)
    count = f"{response.entry_count} {'entry' if response.entry_count == 1 else 'entries'}"
    _print_changes(arguments, response, f"{count} in {arguments.file}; taken in from it: ")


async def _import(arguments: argparse.Namespace, settings: Settings) -> None:
    request = pb.ImportEntriesRequest(project=arguments.project, markdown=LocalFile(arguments.file).section)
    _print_changes(arguments, await _call(settings, "ImportEntries", request))


async def _curate(arguments: argparse.Namespace, settings: Settings) -> None:
    request = pb.CurateEntriesRequest(thread_id=arguments.thread)
    _print_changes(arguments, await _call(settings, "CurateEntries", request))


async def _call(settings: Settings, method: str, request: Any) -> Any:
    async with open_backend(settings) as backend:
        return await backend.call(method, request)


def _fields(arguments: argparse.Namespace) -> dict[str, Any]:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if arguments.text == "-" else arguments.text
    except UnicodeDecodeError:
        raise invalid("standard input is not UTF-8 text") from None
    return {"category": arguments.category, "title": arguments.title, "text": text, "shared": arguments.shared}


def _print_entry(arguments: argparse.Namespace, response: Any) -> None:
    if arguments.json:
        say_json(response)
    else:
        say(response.entry.entry_id)


def _print_changes(arguments: argparse.Namespace, response: Any, opening: str = "") -> None:
    changes = response.changes
    warn(changes.warnings)
    if arguments.json:
        say_json(response)
    else:
        say(f"{opening}{len(changes.added)} added, {len(changes.updated)} updated, {len(changes.deleted)} deleted")
