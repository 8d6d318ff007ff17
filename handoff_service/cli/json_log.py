"""The log: one JSON object a line, on standard error.

It is built from what is known to be safe, never by masking what is not: our own fixed messages, numbers, a few named
fields, and the types and places of exceptions. A message's arguments, an exception's message and all that a library
says are left out, since any of them can quote a thread, a key or a password.
"""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from pathlib import PurePath
from traceback import walk_tb

from handoff_service.config.server import LogLevel

_OURS = "handoff_service"
_TEXT_FIELDS = frozenset({"address", "job", "key_id", "method", "reason", "result", "tenant"})
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({})))
_MOST_CAUSES = 8
_MOST_FRAMES = 20

logger = logging.getLogger(__name__)


class JsonFormatter(logging.Formatter):
    """Writes each log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line: dict[str, object] = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        if record.name.partition(".")[0] == _OURS and isinstance(record.msg, str):
            line["message"] = record.msg
            for name, value in vars(record).items():
                if name not in _STANDARD_FIELDS and (isinstance(value, int | float) or name in _TEXT_FIELDS):
                    line[name] = value
        else:
            line |= {"message": "a library reported a problem", "place": _place(record.pathname, record.lineno)}
        if record.exc_info and record.exc_info[1]:
            line["exceptions"] = [{"type": type(e).__name__, "stack": stack_of(e)} for e in _causes(record.exc_info[1])]
        return json.dumps(line, default=lambda value: type(value).__name__)


def start_logging(level: LogLevel) -> None:
    """Also takes over the routes by which Python itself would print an exception or a warning."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, getattr(logging, level.name)), force=True)
    logging.getLogger(_OURS).setLevel(level.name)
    logging.raiseExceptions = False  # a failed write would print the record's arguments
    logging.captureWarnings(True)
    sys.unraisablehook = lambda event: logger.error("a finaliser crashed", exc_info=event.exc_value)
    threading.excepthook = lambda event: logger.error("a thread crashed", exc_info=event.exc_value)


def stack_of(error: BaseException) -> list[str]:
    """Innermost last."""
    frames = list(walk_tb(error.__traceback__))[-_MOST_FRAMES:]
    return [f"{_place(frame.f_code.co_filename, line)} in {frame.f_code.co_name}" for frame, line in frames]


def _causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for cause in found:
        members = cause.exceptions if isinstance(cause, BaseExceptionGroup) else [cause.__cause__ or cause.__context__]
        found += [member for member in members if member][: _MOST_CAUSES - len(found)]
    return found


def _place(path: str, line: int) -> str:
    return f"{'/'.join(PurePath(path).parts[-2:])}:{line}"
