"""What passes between a worker and its parent: an assignment one way, and reports the other."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from handoff_service.config import Settings

_READ_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Assignment:
    """What a worker reads from standard input. `deadlines` and `reports` are file descriptors that it inherits."""

    settings: Settings
    deadlines: int
    reports: int

    def report(self, *values: object) -> None:
        """One line to the parent. A pipe keeps short writes whole and in order, whichever worker makes them."""
        with suppress(BrokenPipeError):
            os.write(self.reports, f"{json.dumps(values)}\n".encode())


class Reports:
    """The pipe that all the workers report on. Each report's values are passed to `receive`."""

    def __init__(self, receive: Callable[..., Any]) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._receive = receive
        self._unfinished = b""
        self._reading = threading.Lock()

    def catch_up(self) -> None:
        """Take in all that has been reported. Any thread may call it."""
        with self._reading, suppress(BlockingIOError):
            *lines, self._unfinished = (self._unfinished + os.read(self.reader, _READ_BYTES)).split(b"\n")
            for line in lines:
                self._receive(*json.loads(line))

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
