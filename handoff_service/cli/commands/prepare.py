"""`handoff prepare`"""

import argparse
import sys
from pathlib import Path

from handoff_service.cli.options import Commands, command, count, enum_value
from handoff_service.cli.output import hidden_line, say, say_json, say_stderr, warn
from handoff_service.cli.page.write import add_report, write_page
from handoff_service.cli.report import handoff_lines
from handoff_service.cli.target import add_target, target_of
from handoff_service.cli.upload import file_or_thread, upload_last
from handoff_service.config import Settings
from handoff_service.core.selection import Policy
from handoff_service.rpc.backend import open_backend
from handoff_service.usecases.agents.logs import AGENT_NAMES
from handoff_service.v1 import handoff_pb2
from handoff_service.v1.threads_pb2 import ImportLogRequest

_LIFTED = "none"


def configure(commands: Commands) -> None:
    example = (
        "handoff prepare session.jsonl --model gpt-5.5 --to openai-responses --user-text 'Carry on' > payload.json"
    )
    parser = command(commands, "prepare", run, "make the request that hands a thread to a model", example)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("source", nargs="?", type=Path, metavar="FILE_OR_THREAD", help="a file is imported first")
    source.add_argument("--last", choices=AGENT_NAMES, metavar="AGENT", help="that agent's newest log for this folder")
    add_target(parser)
    parser.add_argument("--user-text", metavar="T", help="the new message (default: carry on)")
    parser.add_argument(
        "--token-cap", type=_cap, metavar="N", help=f"for history (default 16000; '{_LIFTED}' lifts it)"
    )
    parser.add_argument("--tools", choices=("text", "native"), default="text", help="how past tool activity is sent")
    parser.add_argument("--policy", choices=[*map(str, Policy)], default="relevant", help="how items are chosen")
    parser.add_argument(
        "--accounting", choices=("measured", "worst-case"), default="measured", help="how text is counted"
    )
    parser.add_argument("--read-tool", metavar="NAME", help="the name under which the target already has thread_read")
    parser.add_argument("--provider-thread", metavar="ID", help="send only what this provider thread has not seen")
    parser.add_argument("--project", metavar="P", help="the project of a file's thread")
    add_report(parser)


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    target = target_of(arguments)
    target.read_tool_name = arguments.read_tool or ""
    target.provider_thread_id = arguments.provider_thread or ""
    async with open_backend(settings) as backend:
        if arguments.last:
            source = await upload_last(backend, settings, arguments.last, ImportLogRequest(project=arguments.project))
        else:
            source = await file_or_thread(backend, settings, arguments.source, arguments.project)
        if arguments.tools == "native":
            target.tool_mode = handoff_pb2.TOOL_MODE_NATIVE
            target.tool_definitions_json = target.tool_definitions_json or source.tool_definitions_json
        request = handoff_pb2.PrepareHandoffRequest(
            thread_id=source.thread_id,
            target=target,
            user_text=arguments.user_text,
            token_cap=0 if arguments.token_cap == _LIFTED else arguments.token_cap,
            lift_token_cap=arguments.token_cap == _LIFTED,
            policy=enum_value(handoff_pb2.Policy, arguments.policy),
            accounting=enum_value(handoff_pb2.Accounting, arguments.accounting),
        )
        handoff = await backend.call("PrepareHandoff", request)
        if arguments.report:
            asked = handoff_pb2.GetHandoffRequest(thread_id=handoff.thread_id, handoff_id=handoff.handoff_id)
            await write_page(backend, arguments.report, (await backend.call("GetHandoff", asked)).handoff, handoff)
    warn(handoff.warnings)
    if handoff.HasField("redaction"):
        say_stderr(hidden_line(handoff.redaction))
    if arguments.json:
        say_json(handoff)
    elif sys.stdout.isatty():
        say(
            "\n".join(
                [f"thread   {handoff.thread_id} for {arguments.model} as {arguments.to}", *handoff_lines(handoff)]
            )
        )
    else:
        say(handoff.payload)


def _cap(text: str) -> int | str:
    return _LIFTED if text == _LIFTED else count(text)
