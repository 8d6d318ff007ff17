"""One worker of `handoff serve --workers`, which alone runs this module.

Its argument is a file descriptor, on which it says `OK` once it listens, or else the reason and message of its error.
"""

import asyncio
import gc
import logging
import os
import pickle
import signal
import sys
import threading
from typing import TextIO

from handoff_service.cli.json_log import start_logging
from handoff_service.core.errors import HandoffError
from handoff_service.rpc.server import serving
from handoff_service.rpc.workers.link import Assignment
from handoff_service.usecases.common.deadlines import Deadlines
from handoff_service.usecases.common.service import open_service

logger = logging.getLogger("handoff_service.cli.worker")


def main() -> None:
    assignment: Assignment = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    start_logging(assignment.settings.log_level)
    with open(int(sys.argv[1]), "w", encoding="utf-8", errors="replace") as answer:
        try:
            return asyncio.run(_serve(assignment, answer))
        except Exception as error:
            if isinstance(error, HandoffError) and not answer.closed:
                answer.write(f"{error.reason} {error.message}")
            else:
                logger.exception("a worker crashed")
    sys.exit(1)


async def _serve(assignment: Assignment, answer: TextIO) -> None:
    stop, deadlines = asyncio.Event(), Deadlines(assignment.deadlines)
    async with (
        open_service(assignment.settings, background=True, deadlines=deadlines) as service,
        serving(service, assignment.report),
    ):
        gc.freeze()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with answer:
            answer.write("OK")
        await stop.wait()


def _die_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
