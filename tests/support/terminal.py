"""A terminal for a program to run in, whose screen a test can read."""

import time
from contextlib import suppress

import pexpect
import psutil
import pyte

_ROWS, _COLUMNS = 60, 200
_PATIENCE_SECONDS = 240
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62;22c"}  # the cursor's place, and the kind of terminal


class _Screen(pyte.Screen):
    """Ignores the requests that pyte would trip over."""

    def report_device_status(self, *_, **__):
        pass

    def select_graphic_rendition(self, *_, **__):
        pass


class Terminal:
    """A pseudo-terminal. Leaving its `with` block ends the program and its children."""

    def __init__(self, command, environment):
        self._child = pexpect.spawn(command[0], command[1:], env=environment, dimensions=(_ROWS, _COLUMNS))
        self._screen = _Screen(_COLUMNS, _ROWS)
        self._stream = pyte.ByteStream(self._screen)
        self.output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._child.pid).children(recursive=True) if self._child.isalive() else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._child.close(force=True)

    @property
    def screen(self):
        rows = (self._screen.buffer[y] for y in range(_ROWS))
        return "\n".join("".join(row[x].data for x in range(_COLUMNS)).rstrip() for row in rows)

    @property
    def status(self):
        """The program's exit status, or None while it runs."""
        return None if self._child.isalive() else self._child.exitstatus

    def wait(self, condition):
        """Until `condition()` holds or, if it is text, is on the screen."""
        holds = condition if callable(condition) else lambda: condition in self.screen
        deadline, ended = time.monotonic() + _PATIENCE_SECONDS, False
        while not holds():
            assert not ended and time.monotonic() < deadline, f"waited for {condition!r} in vain:\n{self.screen}"
            try:
                data = self._child.read_nonblocking(1 << 16, timeout=0.25)
            except pexpect.TIMEOUT:
                continue
            except pexpect.EOF:
                ended = True
                self._child.wait()
                continue
            self.output += data
            self._stream.feed(data)
            for question, answer in _ANSWERS.items():
                if question in data:
                    self._child.send(answer)

    def press(self, keys):
        self._child.send(keys)

    def enter(self, text, until):
        """Type a line. An agent takes an Enter that comes at once for part of a paste, so it is repeated."""
        shown = self.screen.count(text[-20:])
        self.press(text)
        self.wait(lambda: self.screen.count(text[-20:]) > shown)
        due = time.monotonic() + 1

        def taken():
            nonlocal due
            if time.monotonic() > due and not until():
                self.press("\r")
                due = time.monotonic() + 10
            return until()

        self.wait(taken)
