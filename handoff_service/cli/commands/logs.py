"""`handoff logs`"""

import argparse
from pathlib import Path

from handoff_service.cli.options import Commands, command
from handoff_service.cli.output import say_json, say_stderr, say_table
from handoff_service.config import Settings
from handoff_service.usecases.agents.logs import AGENT_NAMES, log_name, project_logs


def configure(commands: Commands) -> None:
    parser = command(commands, "logs", run, "list the coding agents' logs for this folder", "handoff logs codex")
    parser.add_argument("agent", nargs="?", choices=AGENT_NAMES, metavar="AGENT", help=", ".join(AGENT_NAMES))


async def run(arguments: argparse.Namespace, settings: Settings) -> None:
    logs = [
        {
            "agent": log.agent,
            "modified": log.modified.isoformat(timespec="seconds"),
            "size_bytes": log.size_bytes,
            "path": str(log.path),
            "source": log_name(log),
        }
        for log in project_logs(arguments.agent)
    ]
    if arguments.json:
        say_json({"logs": logs})
    elif logs:
        rows = ([str(log[key]) for key in ("agent", "modified", "size_bytes", "source")] for log in logs)
        say_table([("AGENT", "MODIFIED", "BYTES", "PATH"), *rows])
    else:
        say_stderr(f"no logs for {Path.cwd()}")
