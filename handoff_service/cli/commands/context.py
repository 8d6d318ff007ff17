"""`handoff context` and `report`"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from handoff_service.cli.options import Commands, command, command_group, count, json_text
from handoff_service.cli.output import hidden_line, say, say_json, say_stderr, warn, words
from handoff_service.cli.report import bar
from handoff_service.cli.target import add_target, target_of
from handoff_service.cli.upload import file_or_thread
from handoff_service.config import Settings
from handoff_service.core.errors import invalid
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.v1 import context_pb2 as pb

_LAYERS = (
    "everything",
    "the older part shortened, and the recent part as it was",
    "the older part shortened, and old tool outputs as pointers",
    "little of the older part, and a short tail",
    "the task and the current turn",
)


def configure(commands: Commands) -> None:
    target = "--model gpt-5.5 --to openai-chat"
    example = f"handoff context THREAD {target} --context-window 32768 > payload.json"
    summary = "make a conversation's next request, cut to fit its window"
    add_request(command(commands, "context", _prepare, summary, example))

    actions = command_group(commands, "report", "say what the provider made of a context")

    summary = "say that a context was accepted, and correct later estimates"
    parser = command(actions, "usage", _usage, summary, "handoff report usage THREAD CONTEXT --response reply.json")
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("context", metavar="CONTEXT", help="the id that `handoff context` gave")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--response", type=Path, metavar="FILE", help="the provider's response or its usage, as JSON")
    size.add_argument("--input-tokens", type=count, metavar="N", help="the input, with cache reads and writes")

    summary = "say that a context was refused, and print a smaller one; repeat the options that gave it"
    example = f'handoff report overflow THREAD CONTEXT {target} --error "$(cat reply.json)" > payload.json'
    parser = command(actions, "overflow", _overflow, summary, example)
    add_request(parser)
    parser.add_argument("context", metavar="CONTEXT", help="the id that `handoff context` gave")
    parser.add_argument("--error", required=True, metavar="TEXT", help="the provider's message, or its response's body")
    parser.add_argument("--status", type=count, metavar="N", help="the HTTP status")


def add_issuer(parser: argparse.ArgumentParser) -> None:
    """With the model and the format, these are a checkpoint's identity."""
    parser.add_argument("--provider", metavar="NAME", help="a checkpoint's provider (default: the format's maker)")
    parser.add_argument("--base-url", metavar="URL", help="a checkpoint's base URL (default: that maker's own)")


def add_request(parser: argparse.ArgumentParser, *, new_turn: bool = True) -> None:
    parser.add_argument("source", type=Path, metavar="THREAD", help="a thread's id, or a file to import first")
    add_target(parser)
    parser.set_defaults(user_text=None)
    if new_turn:
        parser.add_argument("--user-text", metavar="T", help="a new message, which is not stored (default: go on)")
    parser.add_argument("--trigger-share", type=float, metavar="S", help="cut past this share of the window (0.8)")
    parser.add_argument("--max-result-tokens", type=count, metavar="N", help="the most for one tool result")
    parser.add_argument("--max-reply-tokens", type=count, metavar="N", help="the most for the results of one reply")
    parser.add_argument("--read-tool", metavar="NAME", help="the name under which the target already has thread_read")
    add_issuer(parser)
    parser.add_argument(
        "--allow-continuity-break", action="store_true", help="go on without a checkpoint that cannot be continued"
    )


async def request_of(arguments: argparse.Namespace, backend: Backend, settings: Settings) -> pb.PrepareContextRequest:
    target = target_of(arguments)
    target.read_tool_name = arguments.read_tool or ""
    source = await file_or_thread(backend, settings, arguments.source)
    target.tool_definitions_json = target.tool_definitions_json or source.tool_definitions_json
    return pb.PrepareContextRequest(
        thread_id=source.thread_id,
        target=target,
        user_text=arguments.user_text,
        trigger_share=arguments.trigger_share,
        max_result_tokens=arguments.max_result_tokens,
        max_reply_tokens=arguments.max_reply_tokens,
        provider=arguments.provider,
        base_url=arguments.base_url,
        allow_continuity_break=arguments.allow_continuity_break,
    )


async def _prepare(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        context = await backend.call("PrepareContext", await request_of(arguments, backend, settings))
    _show(arguments, context)


async def _usage(arguments: argparse.Namespace, settings: Settings) -> None:
    request = pb.ReportUsageRequest(
        thread_id=arguments.thread,
        context_id=arguments.context,
        usage_json=arguments.response and json_text(arguments.response),
        input_tokens=arguments.input_tokens,
    )
    async with open_backend(settings) as backend:
        it = await backend.call("ReportUsage", request)
    if arguments.json:
        say_json(it)
    else:
        reported = f"{it.reported_tokens:,}" if it.reported_tokens else "none"
        line = f"scale {it.calibration.scale:.2f}, overhead {it.calibration.overhead_tokens:,}"
        say(f"{it.estimated_tokens:,} tokens estimated, {reported} reported; from now on {line}")


async def _overflow(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        request = pb.ReportOverflowRequest(
            request=await request_of(arguments, backend, settings),
            context_id=arguments.context,
            message=arguments.error,
            status=arguments.status,
        )
        response = await backend.call("ReportOverflow", request)
    verdict = response.verdict
    if not response.HasField("context"):
        kinds = {"a rate limit": verdict.rate_limit, "a cut-off tool call": verdict.truncated_tool_call}
        kind = next((name for name in kinds if kinds[name]), "some other error")
        raise invalid(f"that is {kind} and not an overflow, so nothing changed")
    _show(arguments, response.context)


def _show(arguments: argparse.Namespace, context: pb.PrepareContextResponse) -> None:
    warn(context.warnings)
    if context.HasField("redaction"):
        say_stderr(hidden_line(context.redaction))
    if arguments.json:
        say_json(context)
    elif sys.stdout.isatty():
        say("\n".join([f"thread   {context.thread_id} for {arguments.model} as {arguments.to}", *_lines(context)]))
    else:
        say_stderr(f"context {context.context_id}")
        say(context.payload)


def _lines(context: pb.PrepareContextResponse) -> Iterator[str]:
    budget = context.budget
    used, trigger = budget.used_tokens, max(budget.trigger, budget.used_tokens)
    parts = [("█", used), ("·", trigger - used), ("░", max(0, budget.window - trigger))]
    yield f"context  {context.context_id}"
    yield f"window   {bar(parts)} {budget.window:,} ({words(budget, 'window_source')})"
    yield f"         █ request {used:,}  ░ past the trigger of {budget.trigger:,}"
    yield f"layer    {context.layer}: {_LAYERS[context.layer]}{' (a new cut)' if context.compacted else ''}"
    if context.checkpoint_id:
        yield f"opens on checkpoint {context.checkpoint_id}"
    omitted = sum(part.item_count for part in context.omitted)
    yield (
        f"items    tail from #{context.tail_position}; {omitted:,} omitted, {len(context.shortened):,} shortened,"
        f" {len(context.summary_ids):,} summaries"
    )
    yield from (f"not sent {what}" for what in context.not_carried)
    yield "\nPipe or redirect `handoff context` to get the payload."
