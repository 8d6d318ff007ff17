"""Every fault on each store, as a Markdown table: `python -m scripts.faults`. It needs Linux and PostgreSQL."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from scripts.faults import scenarios
from tests.support.postgres import postgres_server


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.faults", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, metavar="N")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose fault or store holds this text")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, postgres_server() as postgres:

        def folder() -> Path:
            return Path(tempfile.mkdtemp(dir=scratch))

        def file() -> str:
            return str(folder() / "handoff.db")

        kills = f"{arguments.kills} × `kill -9` of the server"
        of_workers = f"{arguments.kills // 4} × `kill -9` of a worker, then of the parent"
        rows: dict[str, Callable[[], str]] = {
            f"{kills} | SQLite": lambda: scenarios.kills(file(), arguments.kills),
            f"{kills} | PostgreSQL": lambda: scenarios.kills(postgres.new_database(), arguments.kills),
            f"{of_workers} | SQLite": lambda: scenarios.worker_kills(file(), arguments.kills // 4),
            f"{of_workers} | PostgreSQL": lambda: scenarios.worker_kills(postgres.new_database(), arguments.kills // 4),
            "two servers | SQLite": lambda: scenarios.two_servers(file(), 5_000),
            "two servers | PostgreSQL": lambda: scenarios.two_servers(postgres.new_database(), 5_000),
            "the command beside a server | SQLite": lambda: scenarios.command_beside_server(file(), 10),
            "a locked file | SQLite": lambda: scenarios.locked_file(file()),
            "a file size quota | SQLite": lambda: scenarios.sqlite_over_quota(file()),
            "a restart | PostgreSQL": lambda: scenarios.postgres_restart(postgres, "fast"),
            "a crash | PostgreSQL": lambda: scenarios.postgres_restart(postgres, "immediate"),
            "a full disk | SQLite": lambda: scenarios.sqlite_disk_full(folder()),
            "a full disk | PostgreSQL": scenarios.postgres_disk_full,
            "a delete on a full disk | SQLite": lambda: scenarios.sqlite_delete_on_full_disk(folder()),
            "a delete on a full disk | PostgreSQL": scenarios.postgres_delete_on_full_disk,
        }
        print("| fault | store | outcome |\n|---|---|---|")
        for name, scenario in rows.items():
            if arguments.only in name:
                possible = "full disk" not in name or scenarios.can_make_disks()
                print(f"| {name} | {scenario() if possible else 'not run: needs user namespaces'} |", flush=True)


if __name__ == "__main__":
    main()
