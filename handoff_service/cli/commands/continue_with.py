"""`handoff continue`"""

import argparse
import os
import shutil
import signal
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from handoff_service.cli.options import Commands, command, count
from handoff_service.cli.output import hidden_line, say, say_json, say_stderr, warn
from handoff_service.cli.picker import can_ask, pick
from handoff_service.cli.upload import ANY_AGENT, add_last, file_or_thread, upload_session
from handoff_service.config import Settings
from handoff_service.core.budget.formula import MIN_TOKEN_CAP
from handoff_service.core.errors import HandoffError, Reason, invalid
from handoff_service.core.thread.projection import span
from handoff_service.rpc.backend import Backend, open_backend
from handoff_service.rpc.codec import encode
from handoff_service.usecases.agents.launch import Launch, Prepared, SessionNotWritten, file_text, write_launch
from handoff_service.usecases.agents.logs import RecentLog, recent_logs
from handoff_service.usecases.agents.receiver import (
    LAUNCHABLE,
    MOST_TOKENS,
    Receiver,
    Via,
    installed_agents,
    receiver_for,
)
from handoff_service.v1.handoff_pb2 import PrepareHandoffRequest, PrepareHandoffResponse
from handoff_service.v1.threads_pb2 import ImportLogRequest

_MOST_OFFERED = 9
_MOST_GAPS_NAMED = 8


def configure(commands: Commands) -> None:
    summary = "carry a conversation on in another coding agent"
    parser = command(commands, "continue", run, summary, "handoff continue --last claude-code --with codex --run")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "source", nargs="?", type=Path, metavar="FILE_OR_THREAD", help="a file is imported first (default: --last)"
    )
    add_last(source)
    parser.add_argument(
        "--with", dest="agent", choices=LAUNCHABLE, metavar="AGENT", help=f"{', '.join(LAUNCHABLE)} (default: ask)"
    )
    parser.add_argument(
        "--via",
        choices=[route.value for route in Via],
        help="a native session, or a file to read (default: session, but file for claude-code, where it is untested)",
    )
    parser.add_argument("--model", default="", metavar="M", help="the model that the agent is to use")
    parser.add_argument("--context-window", type=count, default=0, metavar="N", help="in place of its known window")
    parser.add_argument("--user-text", default="", metavar="T", help="the new message (default: carry on)")
    parser.add_argument(
        "--token-cap", type=count, metavar="N", help=f"for history (default: a quarter of the window, to {MOST_TOKENS})"
    )
    parser.add_argument("--project", default="", metavar="P", help="the project of a new thread")
    parser.add_argument("--no-redact", action="store_true", help="send keys, tokens and passwords as they are")
    parser.add_argument("--run", dest="start", action="store_true", help="start the agent, and not just print how")


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    asks = not (arguments.agent or arguments.json) and can_ask()
    starts = arguments.start or asks
    log = None if arguments.source else _choose_log(arguments.last, settings, asks)
    name = arguments.agent or _choose_agent(log.found.agent if log else "", asks)
    route = arguments.via and Via(arguments.via)
    receiver = receiver_for(name, settings, route, arguments.model, arguments.context_window)
    receiver = replace(receiver, redact=not arguments.no_redact)
    executable = receiver.launcher.executable
    if starts and not shutil.which(executable):
        raise invalid(f"{executable} is not on PATH: install {receiver.name}, or leave out --run")
    async with open_backend(settings) as backend:
        if log:
            source = await upload_session(backend, settings, log.found, ImportLogRequest(project=arguments.project))
        else:
            source = await file_or_thread(backend, settings, arguments.source, arguments.project)
        handoff, launch = await _hand_off(backend, receiver, source.thread_id, arguments)

    warn([*handoff.warnings, *launch.warnings])
    for line in _summary(receiver, handoff, launch):
        say_stderr(line)
    if arguments.json:
        say_json(_fields(receiver, handoff, launch))
    elif not starts:
        say(launch.shell_line)
    if starts:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent would inherit that
        os.execvpe(executable, launch.arguments, launch.environment(os.environ))


def _choose_log(last: str | None, settings: Settings, asks: bool) -> RecentLog:
    """The newest, unless the person can be asked and did not say `--last`."""
    recent = recent_logs(None if last == ANY_AGENT else last, settings.limits)
    logs = list(islice(recent, _MOST_OFFERED if asks and last is None else 1))
    if len(logs) == 1:
        return logs[0]
    rows = [f"{log.found.modified.astimezone():%d %b %H:%M}  {log.found.agent:12} {log.subject}" for log in logs]
    return logs[pick("Which session?", rows)]


def _choose_agent(source: str, asks: bool) -> str:
    """Unasked, only the one installed agent that is not the source's will do."""
    installed = installed_agents()
    others = [name for name in installed if name != source]
    if asks and installed:
        offered = sorted(installed, key=lambda name: name == source)
        return offered[pick("Carry on in which agent?", offered)]
    if len(others) == 1:
        return others[0]
    raise invalid(f"name the agent to carry on in: add --with and one of {', '.join(others or LAUNCHABLE)}")


async def _hand_off(
    backend: Backend, receiver: Receiver, thread_id: str, arguments: argparse.Namespace
) -> tuple[PrepareHandoffResponse, Launch]:
    cap = arguments.token_cap or receiver.default_token_cap
    handoff = await _prepare(backend, receiver, thread_id, arguments.user_text, cap)
    # A file is cut down to what one call can read, unless the person set its size or the request alone is that large.
    is_cut = receiver.route is Via.FILE and not arguments.token_cap and handoff.budget.current < cap / 2
    while is_cut and cap > MIN_TOKEN_CAP:
        share = receiver.output_cap.share(file_text(receiver, handoff.payload))
        if share <= 1:
            break
        cap = max(MIN_TOKEN_CAP, int(min(cap, handoff.budget.used_tokens) / share * 0.95))
        handoff = await _prepare(backend, receiver, thread_id, arguments.user_text, cap)
    prepared = Prepared(handoff.thread_id, handoff.handoff_id, handoff.payload, handoff.read_token)
    try:
        return handoff, write_launch(receiver, prepared, handoff.redaction.user_text or arguments.user_text)
    except SessionNotWritten as error:
        warn([f"no session was written, so {receiver.title} gets a file to read: {error}"])
        return await _hand_off(backend, replace(receiver, route=Via.FILE), thread_id, arguments)


async def _prepare(
    backend: Backend, receiver: Receiver, thread_id: str, user_text: str, token_cap: int
) -> PrepareHandoffResponse:
    request = encode(PrepareHandoffRequest, receiver.request(thread_id, user_text, token_cap))
    try:
        handoff: PrepareHandoffResponse = await backend.call("PrepareHandoff", request)
    except HandoffError as error:
        if error.reason is not Reason.NATIVE_THREAD_FULL:
            raise
        message = (
            f"{receiver.name}'s own prompt takes about {receiver.overhead:,} tokens, which leaves no room in a"
            f" window of {receiver.window:,}: choose a larger --model, or another agent"
        )
        raise HandoffError(Reason.BUDGET_TOO_SMALL, message) from error
    return handoff


def _summary(receiver: Receiver, handoff: PrepareHandoffResponse, launch: Launch) -> Iterator[str]:
    """What was sent, left out and written, one fact a line."""
    budget, gaps = handoff.budget, [span(part.first, part.last) for part in handoff.omitted]
    yield (
        f"thread {handoff.thread_id}: {len(handoff.items):,} items sent and {_left_out(handoff):,} left out,"
        f" in {budget.used_tokens:,} of {budget.tokens:,} tokens (window {budget.window:,})"
    )
    if gaps:
        more = f" and {len(gaps) - _MOST_GAPS_NAMED:,} more gaps" if len(gaps) > _MOST_GAPS_NAMED else ""
        yield f"left out, for {receiver.title} to read back: {', '.join(gaps[:_MOST_GAPS_NAMED])}{more}"
    if handoff.HasField("redaction"):
        yield hidden_line(handoff.redaction)
    yield from (f"not carried: {what}" for what in handoff.not_carried)
    if launch.session:
        untested = "" if receiver.launcher.sessions_tested else " (untested: if it does not open, use --via file)"
        yield f"wrote a new {receiver.title} session{untested}: {launch.session}"
    yield f"wrote the handoff as text: {launch.file}"
    if launch.to_type:
        yield f"{receiver.title} will show the conversation and wait. Then type: {launch.to_type}"


def _fields(receiver: Receiver, handoff: PrepareHandoffResponse, launch: Launch) -> dict[str, object]:
    return {
        "thread_id": handoff.thread_id,
        "handoff_id": handoff.handoff_id,
        "agent": receiver.name,
        "via": Via.SESSION if launch.session else Via.FILE,
        "session": launch.session,
        "file": str(launch.file),
        "command": launch.shell_line,
        "argv": launch.arguments,
        "env": launch.variables,
        "unset": launch.unset,
        "to_type": launch.to_type,
        "sent": [item.position for item in handoff.items],
        "omitted": [{"first": part.first, "last": part.last} for part in handoff.omitted],
        "used_tokens": handoff.budget.used_tokens,
        "budget_tokens": handoff.budget.tokens,
        "redacted": handoff.redaction.count,
    }


def _left_out(handoff: PrepareHandoffResponse) -> int:
    return sum(part.item_count for part in handoff.omitted)
