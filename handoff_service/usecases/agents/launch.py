"""Making ready to start a coding agent on a handoff: its session or file, its way to read back, and its command."""

import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from handoff_service.config import Settings
from handoff_service.core.handoff.unnest import launch_prompt
from handoff_service.core.read.slices import READ_TOOL, SEARCH_TOOL
from handoff_service.core.request.note import CARRY_ON, OPENING
from handoff_service.core.text import one_line, printable
from handoff_service.formats.agents.common.launch import Invocation, Session, Start
from handoff_service.formats.agents.common.launch import SessionNotWritten as SessionNotWritten
from handoff_service.usecases.agents.files import LaunchFiles, database_of, write_private
from handoff_service.usecases.agents.grant import Grant, grant_text, server_command, shell_commands
from handoff_service.usecases.agents.receiver import Receiver, Via, this_user
from handoff_service.usecases.agents.turns import session_turns
from handoff_service.usecases.common.service import now

_COMMAND_SIGNS = ("/", "!", "@", "?")  # a prompt that starts with one is a command or a file to some agent
_REGISTER_SECONDS = 180


@dataclass(frozen=True, slots=True)
class Prepared:
    """The service's answer to `Receiver.request`, as far as a launch needs it."""

    thread_id: str
    handoff_id: str
    payload: str
    read_token: str


@dataclass(frozen=True, slots=True)
class Launch:
    """An agent that is ready to start. `variables` are added to its environment, and those in `unset` taken from it."""

    file: Path
    """The handoff as readable text."""
    session: str
    """The native session's path or, where the agent keeps it in a database, its id. Empty on the file route."""
    arguments: list[str]
    variables: dict[str, str]
    unset: list[str]
    to_type: str
    warnings: Sequence[str]

    @property
    def shell_line(self) -> str:
        changes = [word for name in self.unset for word in ("-u", name)]
        changes += (f"{name}={value}" for name, value in self.variables.items())
        return shlex.join([*(["env", *changes] if changes else []), *self.arguments])

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in environ.items() if name not in self.unset} | self.variables


def file_text(receiver: Receiver, payload: str) -> str:
    """What the file holds on the file route."""
    return receiver.output_cap.folded(json.loads(payload)["text"])


def write_launch(receiver: Receiver, handoff: Prepared, user_text: str) -> Launch:
    """Write all that the agent needs, or nothing. `SessionNotWritten` says that the file route may still work."""
    files = LaunchFiles.of(handoff.thread_id, handoff.handoff_id)
    if receiver.route is Via.SESSION:
        turns, left_out = session_turns(handoff.payload, _advice(receiver, files))
        text, prompt = "\n\n".join(turn.text for turn in turns), CARRY_ON
        # The command line takes the request, unless it cannot carry it or the agent would act on it by itself.
        if not (turns[-1].images or turns[-1].text.lstrip().startswith(_COMMAND_SIGNS)):
            prompt = turns.pop().text.replace("\r\n", "\n")
    else:
        turns, left_out = [], []
        text = file_text(receiver, handoff.payload)
        advice = f"{_how_to_read(receiver, text)} {_advice(receiver, files)}"
        prompt = launch_prompt(handoff.thread_id, str(files.handoff), user_text.replace("\r\n", "\n"), advice)
    start = Start(
        prompt=printable(prompt),
        turns=turns,
        title=f"{OPENING} {one_line(handoff.thread_id, 80)}",
        folder=files.folder,
        private_folder=files.private_folder,
        server=server_command(files.grant) if receiver.tool_prefix else (),
        commands=shell_commands(files.grant),
        preferences=receiver.preferences,
        user=this_user(),
        project=Path.cwd(),
        time=now(),
    )
    invocation = receiver.launcher.invoke(start)

    grant = Grant(handoff.thread_id, replace(receiver.target, format=""), receiver.settings)
    contents = {files.grant: grant_text(grant, handoff.read_token), files.handoff: f"{text}\n", **invocation.files}
    try:
        for path, content in contents.items():
            write_private(path, content)
        if invocation.session:
            _write_session(receiver.launcher.executable, invocation.session)
    except BaseException:
        with suppress(OSError):
            files.remove()
        raise
    return _launch(receiver, files, replace(invocation, warnings=[*left_out, *invocation.warnings]))


def _advice(receiver: Receiver, files: LaunchFiles) -> str:
    if prefix := receiver.tool_prefix:
        return f"If you need what it leaves out, call {prefix}{SEARCH_TOOL} and {prefix}{READ_TOOL}."
    search, read = shell_commands(files.grant)
    return f"If you need what it leaves out, run `{search} WORDS`, and `{read} --item=N` for item #N."


def _how_to_read(receiver: Receiver, text: str) -> str:
    parts = receiver.output_cap.parts(text)
    if len(parts) == 1:
        return f"One call can read all {parts[0][1]:,} lines."
    spans = ", ".join(f"{first}-{last}" for first, last in parts)
    return f"Your tools would cut it short, so read these lines in one call each: {spans}."


def _write_session(executable: str, session: Session) -> None:
    try:
        write_private(session.path, session.text)
    except OSError as error:
        raise SessionNotWritten(f"{session.path.parent}: {error.strerror}") from error
    if not session.register:
        return
    try:
        _run_agent(executable, session.register, expected=session.name)
    except BaseException:
        with suppress(SessionNotWritten):  # it may have stopped half way
            _run_agent(executable, session.unregister)
        raise
    session.path.unlink()


def _run_agent(executable: str, arguments: Sequence[str], expected: str = "") -> None:
    """Run one of the agent's own commands. Its output must hold `expected`, since it can fail with a status of 0."""
    name = f"`{executable} {arguments[0]}`"
    try:
        done = subprocess.run(
            [executable, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=_REGISTER_SECONDS
        )
    except OSError as error:
        raise SessionNotWritten(f"{name} did not start: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise SessionNotWritten(f"{name} did not finish") from None
    if done.returncode or expected.encode() not in done.stdout:
        said = one_line((done.stderr or done.stdout).decode(errors="replace"), 200)
        raise SessionNotWritten(f"{name} failed: {said or f'exit status {done.returncode}'}")


def _launch(receiver: Receiver, files: LaunchFiles, invocation: Invocation) -> Launch:
    session, model = invocation.session, ["--model", receiver.model] if receiver.model else []
    return Launch(
        file=files.handoff,
        session="" if session is None else session.name if session.register else str(session.path),
        arguments=[receiver.launcher.executable, *model, *invocation.arguments],
        variables=invocation.variables,
        unset=_overruled(receiver.settings),
        to_type=invocation.to_type,
        warnings=invocation.warnings,
    )


def _overruled(settings: Settings) -> list[str]:
    """The variables that an option has overruled. They would send the agent's `handoff` commands to another store."""
    chosen = {"HANDOFF_DB": database_of(settings), "HANDOFF_SERVER": settings.server}
    return [name for name, value in chosen.items() if os.environ.get(name, value) != value]
