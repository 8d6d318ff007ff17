"""Long CPU work, run so that it leaves the interpreter to small calls.

A small call gives up the GIL dozens of times, and each time waits one switch interval for every thread that is busy.
So bulk threads take turns, which leaves one of them busy, and the interval is short while there are any.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.lowlevel import RunVar

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SWITCH_SECONDS = 0.000_05
_TURN_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 0.25
"""One huge item may keep a turn for seconds. The others then go on without it."""

_THREADS = RunVar[anyio.CapacityLimiter]("bulk threads")
_MOST_THREADS = 64


class _Turns:
    """A first-come, first-served queue of threads, of which the first may run."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()
        self._usual_interval = sys.getswitchinterval()
        self._mine = threading.local()

    def run(self, work: Callable[[*Args], T], *args: *Args) -> T:
        with self._changed:
            if not self._queue:
                self._usual_interval = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_SECONDS)
            self._wait()
        try:
            return work(*args)
        finally:
            with self._changed:
                self._leave()
                if not self._queue:
                    sys.setswitchinterval(self._usual_interval)

    def pause(self) -> None:
        if len(self._queue) > 1 and 0 < getattr(self._mine, "until", 0) < monotonic():
            with self._changed:
                self._leave()
                self._wait()

    def _wait(self) -> None:
        self._queue.append(me := threading.get_ident())
        in_turn = self._changed.wait_for(lambda: self._queue[0] == me, _LONGEST_WAIT_SECONDS)
        self._mine.until = monotonic() + (_TURN_SECONDS if in_turn else _LONGEST_WAIT_SECONDS)

    def _leave(self) -> None:
        self._queue.remove(threading.get_ident())
        self._mine.until = 0
        self._changed.notify_all()


_TURNS = _Turns()


async def run(work: Callable[[*Args], T], *args: *Args) -> T:
    """Run `work` in a thread apart from those of small calls. It should call `pause` every few milliseconds."""
    if _THREADS.get(None) is None:
        _THREADS.set(anyio.CapacityLimiter(_MOST_THREADS))
    return await anyio.to_thread.run_sync(lambda: _TURNS.run(work, *args), limiter=_THREADS.get())


def pause() -> None:
    """Let other bulk work have its turn, if this has had its own. Outside `run` it does nothing."""
    _TURNS.pause()


def paced(values: Iterable[T]) -> Iterator[T]:
    """`values`, with a `pause` before each."""
    for value in values:
        pause()
        yield value
