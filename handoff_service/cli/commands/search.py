"""`handoff search`"""

import argparse

from handoff_service.cli.options import Commands, add_redact, command, count, enum_value
from handoff_service.cli.output import say, say_json, say_stderr, words
from handoff_service.config import Settings
from handoff_service.core.thread.items import PRIVATE_KINDS, Kind, Role
from handoff_service.rpc.backend import open_backend
from handoff_service.v1 import model_pb2, read_pb2


def configure(commands: Commands) -> None:
    parser = command(commands, "search", run, "search a thread", "handoff search t3f9a 'connection refused'")
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("query", metavar="QUERY", help="plain text; put -- before one that starts with a dash")
    kinds = [kind.replace("_", "-") for kind in Kind if kind not in PRIVATE_KINDS]
    parser.add_argument("--kind", action="append", default=[], choices=kinds, metavar="KIND", help=", ".join(kinds))
    parser.add_argument("--role", choices=[role.value for role in Role], help="only that side's items")
    parser.add_argument("--limit", type=count, metavar="N", help="hits to show (default 10)")
    parser.add_argument("--exact", action="store_true", help="only the query as one phrase")
    parser.add_argument("--newest-first", action="store_true", help="the newest matches, not the best")
    parser.add_argument("--distinct", action="store_true", help="leave out near copies of a hit")
    parser.add_argument(
        "--snippet-chars", type=count, metavar="N", help="length of a snippet (default 1000; tools 500)"
    )
    parser.add_argument("--whole-project", action="store_true", help="also search the project's other threads")
    add_redact(parser)


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    request = read_pb2.ThreadSearchRequest(
        thread_id=arguments.thread,
        query=arguments.query,
        kinds=[enum_value(model_pb2.ItemKind, kind) for kind in arguments.kind],
        role=arguments.role and enum_value(model_pb2.Role, arguments.role),
        limit=arguments.limit,
        whole_project=arguments.whole_project,
        exact=arguments.exact,
        newest_first=arguments.newest_first,
        distinct=arguments.distinct,
        snippet_chars=arguments.snippet_chars,
        redact=arguments.redact,
    )
    async with open_backend(settings) as backend:
        hits = await backend.call("ThreadSearch", request)
    if arguments.json:
        say_json(hits)
        return
    for hit in hits.items:
        place = f"#{hit.position} {words(hit, 'kind')}" if hit.kind else f"{words(hit, 'source')} {hit.item_id}"
        elsewhere = "" if hit.thread_id == hits.thread_id else f" in {hit.thread_id}"
        partly = len(hit.matched) < len(set(arguments.query.split()))
        matched = f", matched only: {' '.join(hit.matched)}" if partly else ""
        copies = f", near copies: {' '.join(f'#{n}' for n in hit.similar)}" if hit.similar else ""
        say(f"{place}{elsewhere}, offset {hit.text_offset}{matched}{copies}\n    {' '.join(hit.snippet.split())}")
    if not hits.items:
        say_stderr("no match")
