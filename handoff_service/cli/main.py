"""Parse the arguments, run one command, and report a failure in one line."""

import argparse
import asyncio
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

# gRPC's own log lines would break the promise of one line. This must be set before gRPC is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from handoff_service.cli import commands
from handoff_service.cli.json_log import stack_of, start_logging
from handoff_service.cli.output import say, say_stderr
from handoff_service.config import Settings, load_settings
from handoff_service.core.errors import HandoffError, Reason
from handoff_service.core.text import well_formed

_INTERRUPTED = 130
_COMMANDS = {
    "continue_with": ("continue",),
    "logs": ("logs",),
    "import_log": ("import",),
    "prepare": ("prepare",),
    "read": ("read",),
    "search": ("search",),
    "threads": ("threads", "export", "delete"),
    "serve": ("serve",),
    "context": ("context", "report"),
    "backup": ("backup",),
    "checkpoints": ("checkpoints",),
    "compact": ("compact", "summaries", "prune"),
    "erase": ("erase",),
    "handoffs": ("handoffs",),
    "keys": ("keys",),
    "knowledge": ("knowledge",),
    "mcp": ("mcp",),
}
"""Each module of `commands/` with the commands that it adds, in the order of the help."""

logger = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    """An argument parser that reports a wrong option in one line."""

    def error(self, message: str) -> NoReturn:
        say_stderr(f"{self.prog}: {message} (see {self.prog} --help)")
        sys.exit(2)


class _Version(argparse.Action):
    """As argparse's own, but the version is looked up only if it is asked for."""

    HELP = "show program's version number and exit"

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        say(version("handoff-service"))
        parser.exit()


def build_parser(command: str = "") -> argparse.ArgumentParser:
    """For a known `command`, only its own module is loaded. Otherwise the parser has every command."""
    parser = _Parser(prog="handoff", description="Carry a conversation from one model provider to another.")
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help=_Version.HELP)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in [module for module, names in _COMMANDS.items() if command in names] or _COMMANDS:
        importlib.import_module(f"{commands.__name__}.{module}").configure(subparsers)
    return parser


def main() -> None:
    with reporting_failure():
        _run(build_parser(*sys.argv[1:2]).parse_args())


@contextmanager
def reporting_failure() -> Iterator[None]:
    """Turns an error into one line and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        logger.debug("the command failed", exc_info=error)
        _report(error)


def _run(arguments: argparse.Namespace) -> None:
    for name, value in vars(arguments).items():
        if isinstance(value, str):
            setattr(arguments, name, well_formed(value))
    settings = _settings(arguments)
    start_logging(settings.log_level)
    with _noting_a_new_database(arguments):
        asyncio.run(arguments.run(arguments, settings))
    sys.stdout.flush()


@contextmanager
def _noting_a_new_database(arguments: argparse.Namespace) -> Iterator[None]:
    """A mistyped `--db` makes an empty database, which would otherwise look like lost data."""
    path = os.path.expanduser(arguments.db or "")
    existed, note = os.path.exists(path), f"{path} did not exist, and is now an empty database"
    try:
        yield
    except HandoffError as error:
        if error.reason.endswith("_NOT_FOUND") and not existed and os.path.exists(path):
            raise HandoffError(error.reason, f"{error.message} ({note})") from None
        raise
    if "expects_data" in arguments and not existed and os.path.exists(path):
        say_stderr(f"warning: {note}")


def _report(error: Exception) -> None:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, HandoffError):
        _fail(f"{error.message} [{error.reason}]")
    elif isinstance(error, BrokenPipeError):  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    elif isinstance(error, OSError) and error.strerror:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    else:  # its message could quote a thread or a password
        what = " at ".join([type(error).__name__, *stack_of(error)[-1:]])
        _fail(f"internal error, {what}: HANDOFF_LOG_LEVEL=debug shows the stack to report [{Reason.INTERNAL}]")


def _settings(arguments: argparse.Namespace) -> Settings:
    settings = load_settings(arguments.config, os.environ)
    if arguments.db:
        return replace(settings, db=arguments.db, server="")
    return replace(settings, server=arguments.server or settings.server)


def _fail(message: str) -> NoReturn:
    say_stderr(f"handoff: {message}")
    sys.exit(1)
