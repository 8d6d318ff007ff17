"""Long CPU work, run so that it leaves the interpreter to small calls.

A small call gives up the GIL dozens of times, and each time waits one switch interval for every thread that is busy.
So bulk threads take turns, which leaves one of them busy; that one gives way to small calls for most of the time that
they run; and the interval is short while there is bulk work.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TypeVar, TypeVarTuple

import anyio
from anyio.lowlevel import RunVar

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SWITCH_SECONDS = 0.000_05
_SLICE_SECONDS = 0.001
_GIVING_WAY_SECONDS = 0.003
"""After each slice, bulk work waits up to this long for small calls. So they slow it by at most four times."""

_SMALL_SECONDS = 0.1
"""A call that has run longer is not small, or is waiting for something else."""

_TURN_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 0.25
"""One huge item may keep a turn for seconds. The others then go on without it."""

_THREADS = RunVar[anyio.CapacityLimiter]("bulk threads")
_MOST_THREADS = 64


class _SmallCalls:
    """The calls in progress that have done no bulk work, each with the time at which it began."""

    def __init__(self) -> None:
        self.current = ContextVar[object]("small call", default=None)
        self._began: dict[object, float] = {}
        self._none = threading.Event()

    def add(self, call: object) -> None:
        self._began[call] = monotonic()
        self._none.clear()

    def discard(self, call: object) -> None:
        self._began.pop(call, None)
        if not self._began:
            self._none.set()

    def give_way(self) -> None:
        if monotonic() - max(self._began.copy().values(), default=0) < _SMALL_SECONDS:
            self._none.wait(_GIVING_WAY_SECONDS)


class _Turns:
    """A first-come, first-served queue of worker threads with long CPU work, of which only the first may run."""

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
        mine = self._mine
        if not 0 < getattr(mine, "slice_end", 0) < monotonic():
            return
        if len(self._queue) > 1 and mine.until < monotonic():
            with self._changed:
                self._leave()
                self._wait()
        _SMALL_CALLS.give_way()
        mine.slice_end = monotonic() + _SLICE_SECONDS

    def _wait(self) -> None:
        self._queue.append(me := threading.get_ident())
        in_turn = self._changed.wait_for(lambda: self._queue[0] == me, _LONGEST_WAIT_SECONDS)
        self._mine.until = monotonic() + (_TURN_SECONDS if in_turn else _LONGEST_WAIT_SECONDS)
        self._mine.slice_end = monotonic() + _SLICE_SECONDS

    def _leave(self) -> None:
        self._queue.remove(threading.get_ident())
        self._mine.slice_end = 0
        self._changed.notify_all()


_SMALL_CALLS = _SmallCalls()
_TURNS = _Turns()


@contextmanager
def small_call() -> Iterator[None]:
    """Let a call go before bulk work, until it does some of its own."""
    _SMALL_CALLS.add(call := object())
    token = _SMALL_CALLS.current.set(call)
    try:
        yield
    finally:
        _SMALL_CALLS.current.reset(token)
        _SMALL_CALLS.discard(call)


def demote() -> None:
    """Take the current call's priority away."""
    _SMALL_CALLS.discard(_SMALL_CALLS.current.get())


async def run(work: Callable[[*Args], T], *args: *Args) -> T:
    """Run `work` in a thread apart from those of small calls. It should call `pause` every few milliseconds."""
    demote()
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
