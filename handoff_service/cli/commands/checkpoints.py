"""`handoff checkpoints`"""

import argparse
from pathlib import Path

from handoff_service.cli.commands.context import add_issuer, add_request, request_of
from handoff_service.cli.options import Commands, command, command_group, count, json_text
from handoff_service.cli.output import say, say_json, say_stderr, say_table, warn
from handoff_service.cli.pages import all_pages
from handoff_service.config import Settings
from handoff_service.core.context.checkpoint import APIS
from handoff_service.rpc.backend import open_backend
from handoff_service.v1 import context_pb2 as pb


def configure(commands: Commands) -> None:
    actions = command_group(commands, "checkpoints", "manage providers' own compactions of a thread")

    summary = "list a thread's checkpoints, and the target that each is replayed to"
    parser = command(actions, "list", _list, summary, "handoff checkpoints list t3f9a")
    parser.add_argument("thread", metavar="THREAD")

    example = "handoff checkpoints create t3f9a --model gpt-5.5 --to openai-responses"
    parser = command(actions, "create", _create, "compact a thread at the configured compact endpoint", example)
    add_request(parser, new_turn=False)

    example = "handoff checkpoints save t3f9a output.json --model gpt-5.5 --to openai-responses"
    parser = command(actions, "save", _save, "store a compaction that you got from a provider", example)
    parser.add_argument("thread", metavar="THREAD")
    parser.add_argument("file", type=Path, metavar="FILE", help="OpenAI's `output`, or Anthropic's compaction block")
    parser.add_argument("--model", required=True, metavar="M", help="the model that it is replayed to")
    parser.add_argument("--to", required=True, choices=APIS, metavar="FORMAT", help=", ".join(APIS))
    add_issuer(parser)
    parser.add_argument("--through", type=count, metavar="POSITION", help="the last item in it (default: the newest)")


async def _list(arguments: argparse.Namespace, settings: Settings) -> None:
    found = await all_pages(settings, "ListCheckpoints", pb.ListCheckpointsRequest(thread_id=arguments.thread))
    if arguments.json:
        say_json(found)
    elif found.checkpoints:
        head = ("CHECKPOINT", "THROUGH", "TOKENS", "MODEL", "FORMAT", "PROVIDER", "BASE URL")
        say_table([head, *map(_row, found.checkpoints)])
    else:
        say_stderr("no checkpoints: add one with `handoff checkpoints create` or `save`")


def _row(it: pb.Checkpoint) -> tuple[str, ...]:
    identity = (it.identity.model, it.identity.api, it.identity.provider, it.identity.base_url)
    return it.checkpoint_id, f"#{it.through_position}", f"{it.tokens:,}", *identity


async def _create(arguments: argparse.Namespace, settings: Settings) -> None:
    async with open_backend(settings) as backend:
        request = pb.CreateCheckpointRequest(request=await request_of(arguments, backend, settings))
        response = await backend.call("CreateCheckpoint", request)
    warn(response.warnings)
    _show(arguments, response)


async def _save(arguments: argparse.Namespace, settings: Settings) -> None:
    request = pb.SaveCheckpointRequest(
        thread_id=arguments.thread,
        identity=pb.CheckpointIdentity(
            provider=arguments.provider, api=arguments.to, model=arguments.model, base_url=arguments.base_url
        ),
        output_json=json_text(arguments.file),
        through_position=arguments.through,
    )
    async with open_backend(settings) as backend:
        response = await backend.call("SaveCheckpoint", request)
    _show(arguments, response)


def _show(arguments: argparse.Namespace, response: pb.CreateCheckpointResponse | pb.SaveCheckpointResponse) -> None:
    if arguments.json:
        say_json(response)
    else:
        say(response.checkpoint.checkpoint_id)
