"""`handoff backup`"""

import argparse
from pathlib import Path

from handoff_service.cli.options import Commands, command
from handoff_service.cli.output import say_stderr
from handoff_service.config import Settings
from handoff_service.core.errors import invalid
from handoff_service.usecases.threads.backup import back_up


def configure(commands: Commands) -> None:
    summary = "copy a SQLite database to a private file, while it is in use"
    parser = command(commands, "backup", run, summary, "handoff backup monday.db", remote=False, json=False)
    parser.add_argument("file", type=Path, metavar="FILE", help="the copy, which `--db` opens as it is")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    if settings.server and not settings.db:  # or the default database here would pass for the server's
        raise invalid("a backup is taken on the server's machine: run this there, and name its database with --db")
    if str(arguments.file) == "-":
        raise invalid("a backup cannot go to standard output: name a file")
    size = back_up(settings.database, arguments.file, overwrite=arguments.force)
    say_stderr(f"wrote {size:,} bytes to {arguments.file}")
