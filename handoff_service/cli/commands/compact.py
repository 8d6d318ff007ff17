"""`handoff compact`, `summaries` and `prune`"""

import argparse
from contextlib import closing
from typing import Any

from handoff_service.cli.options import Commands, add_redact, command, count, enum_value
from handoff_service.cli.output import ProgressLine, say, say_json, say_stderr
from handoff_service.cli.pages import all_pages
from handoff_service.config import Settings
from handoff_service.core.thread.projection import span
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.v1 import summaries_pb2 as pb

_NOTHING = "nothing to summarise: all but the recent part has a summary"


def configure(commands: Commands) -> None:
    summary = "summarise the older part of a thread with the configured model"
    parser = command(commands, "compact", _compact, summary, "handoff compact t3f9a --dry-run")
    parser.add_argument("thread", metavar="THREAD")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="show what would be sent, and stop")
    instead.add_argument("--cancel", action="store_true", help="stop the compaction that is running")
    parser.add_argument("--summariser", choices=("chat", "utility"), help="default: the utility model, if one is set")
    reach = parser.add_mutually_exclusive_group()
    reach.add_argument("--keep-recent-tokens", type=count, metavar="N", help="leave this much of the end alone")
    reach.add_argument("--through", type=count, metavar="POSITION", help="summarise up to this item")
    add_redact(parser)

    parser = command(commands, "summaries", _list, "print a thread's summaries", "handoff summaries t3f9a")
    parser.add_argument("thread", metavar="THREAD")

    summary = "remove the content of old items that a summary covers"
    parser = command(commands, "prune", _prune, summary, "handoff prune t3f9a --max-age-days 90 --dry-run")
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and remove nothing")
    parser.add_argument("--max-age-days", type=count, metavar="N", help="prune items that are older")
    parser.add_argument("--max-thread-bytes", type=_size, metavar="N", help="prune the oldest until the rest fit")


def _size(text: str) -> int:
    return count(text, bits=64)


async def _compact(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        if arguments.cancel:
            await _cancel(arguments, backend)
            return
        request = pb.CompactThreadRequest(
            thread_id=arguments.thread,
            dry_run=arguments.dry_run,
            summariser=arguments.summariser and enum_value(pb.Summariser, arguments.summariser),
            keep_recent_tokens=arguments.keep_recent_tokens,
            through_position=arguments.through,
            redact=arguments.redact,
        )
        with closing(ProgressLine("compacting")) as line:
            async for last in backend.stream("CompactThread", request):
                if not arguments.dry_run:
                    _show(last, line)
    if arguments.json:
        say_json(last)
    else:
        say(_foreseen(last.statistics) if arguments.dry_run else _outcome(last.result))


def _show(event: pb.CompactThreadResponse, line: ProgressLine) -> None:
    progress = event.progress
    if event.statistics.item_count:
        say_stderr(_foreseen(event.statistics))
    elif progress.stage == pb.COMPACTION_STAGE_WAITING:
        say_stderr("waiting for another compaction of this thread to end")
    elif progress.stage == pb.COMPACTION_STAGE_SUMMARISING:
        line.show(progress.chunks_done / progress.chunks)


async def _cancel(arguments: argparse.Namespace, backend: Backend) -> None:
    response = await backend.call("CancelCompaction", pb.CancelCompactionRequest(thread_id=arguments.thread))
    if arguments.json:
        say_json(response)
    else:
        say("cancelled" if response.was_running else "no compaction was running")


def _foreseen(it: pb.CompactionStatistics) -> str:
    if not it.item_count:
        return _NOTHING
    return (
        f"{it.item_count:,} items ({span(it.first_position, it.last_position)}), {it.tokens:,} tokens,"
        f" for {it.model} in about {it.chunks:,} chunks"
    )


def _outcome(it: pb.CompactionResult) -> str:
    if not it.summaries:
        return _NOTHING
    sizes = f"{it.tokens_before:,} tokens before, {it.tokens_after:,} after"
    work = f"{it.chunks:,} chunks ({it.chunks_reused:,} reused), {it.model_calls:,} model calls"
    return _with_archives(f"{sizes}; {work}", it)


def _with_archives(line: str, response: Any) -> str:
    return "\n".join([line, *(f"archived as {path}" for path in response.archive_files)])


async def _list(arguments: argparse.Namespace, settings: Settings) -> None:
    found = await all_pages(settings, "ListSummaries", pb.ListSummariesRequest(thread_id=arguments.thread))
    if arguments.json:
        say_json(found)
        return
    if not found.summaries:
        say_stderr("no summaries: make one with `handoff compact THREAD`")
    for it in found.summaries:
        facts = f"generation {it.generation}, {it.model}, {it.item_tokens:,} tokens in {it.tokens:,}"
        say(f"{span(it.first_position, it.last_position)} ({it.summary_id}, {facts}{', pruned' if it.pruned else ''})")
        say("".join(f"    {line}\n" for line in it.text.splitlines()))


async def _prune(arguments: argparse.Namespace, settings: Settings) -> None:
    request = pb.PruneThreadRequest(
        thread_id=arguments.thread,
        dry_run=arguments.dry_run,
        max_age_days=arguments.max_age_days,
        max_thread_bytes=arguments.max_thread_bytes,
    )
    async with open_backend(settings) as backend:
        it = await backend.call("PruneThread", request)
    if arguments.json:
        say_json(it)
    else:
        verb = "would prune" if arguments.dry_run else "pruned"
        say(_with_archives(f"{verb} {it.pruned_items:,} items ({it.pruned_bytes:,} bytes); {it.kept_bytes:,} stay", it))
