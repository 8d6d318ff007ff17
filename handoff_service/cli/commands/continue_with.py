"""`handoff continue`"""

import argparse
import json
import os
import shutil
import signal
from datetime import timedelta
from pathlib import Path

from handoff_service.cli.options import Commands, command, count
from handoff_service.cli.output import say, say_aside, say_json, warn
from handoff_service.cli.upload import file_or_thread, upload_last
from handoff_service.config import Settings
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.rpc.backend import open_backend
from handoff_service.rpc.codec import encode
from handoff_service.usecases.agents.launch import LAUNCHABLE, Receiver, write_launch
from handoff_service.usecases.agents.logs import AGENT_NAMES
from handoff_service.v1.handoff_pb2 import PrepareHandoffRequest, Target
from handoff_service.v1.threads_pb2 import ImportLogRequest

_TOKEN_LIFE = timedelta(days=7)


def configure(commands: Commands) -> None:
    summary = "carry a conversation on in another coding agent"
    parser = command(commands, "continue", run, summary, "handoff continue --last claude-code --with codex --run")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("source", nargs="?", type=Path, metavar="FILE_OR_THREAD", help="a file is imported first")
    source.add_argument("--last", choices=AGENT_NAMES, metavar="AGENT", help="that agent's newest log for this folder")
    parser.add_argument(
        "--with", dest="agent", required=True, choices=LAUNCHABLE, metavar="AGENT", help=", ".join(LAUNCHABLE)
    )
    parser.add_argument("--model", default="", metavar="M", help="the model that the agent is to use")
    parser.add_argument("--user-text", default="", metavar="T", help="the new message (default: carry on)")
    parser.add_argument("--token-cap", type=count, metavar="N", help="for history (default 16000)")
    parser.add_argument("--project", default="", metavar="P", help="the project of a new thread")
    parser.add_argument("--run", dest="start", action="store_true", help="start the agent, and not just print how")


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    receiver = Receiver(arguments.agent, arguments.model, settings)
    if arguments.start and not shutil.which(receiver.executable):
        raise invalid(f"{receiver.executable} is not on PATH: install {receiver.name}, or leave out --run")
    async with open_backend(settings) as backend:
        if arguments.last:
            source = await upload_last(backend, settings, arguments.last, ImportLogRequest(project=arguments.project))
        else:
            source = await file_or_thread(backend, settings, arguments.source, arguments.project)
        request = PrepareHandoffRequest(
            thread_id=source.thread_id,
            target=encode(Target, receiver.target),
            user_text=arguments.user_text,
            token_cap=arguments.token_cap,
            native_estimate=receiver.overhead,
            read_token_seconds=int(_TOKEN_LIFE.total_seconds()) if settings.api_key else 0,
        )
        try:
            handoff = await backend.call("PrepareHandoff", request)
        except HandoffError as error:
            if error.reason is not Reason.NATIVE_THREAD_FULL:
                raise
            message = (
                f"{receiver.name}'s own prompt takes about {receiver.overhead:,} tokens, which leaves no room in a"
                f" window of {receiver.target.context_window:,}: choose a larger --model, or another agent"
            )
            raise HandoffError(Reason.BUDGET_TOO_SMALL, message) from error
    warn(handoff.warnings)
    text = json.loads(handoff.payload)["text"]
    launch = write_launch(receiver, handoff.thread_id, text, arguments.user_text, handoff.read_token)

    if arguments.json:
        fields = {"argv": launch.arguments, "env": launch.variables, "unset": launch.unset}
        say_json({"thread_id": handoff.thread_id, "file": str(launch.file), "command": launch.shell_line, **fields})
    else:
        omitted = sum(part.item_count for part in handoff.omitted)
        say_aside(
            f"thread {handoff.thread_id}: {len(handoff.items):,} items kept, {omitted:,} omitted, in {launch.file}"
        )
        if not arguments.start:
            say(launch.shell_line)
    if arguments.start:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent would inherit that
        os.execvpe(receiver.executable, launch.arguments, launch.environment(os.environ))
