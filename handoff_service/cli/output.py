"""Everything that the command prints goes through here, so that no thread's text can drive a terminal."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from handoff_service.core.text import printable, well_formed
from handoff_service.rpc.codec import enum_names
from handoff_service.v1.handoff_pb2 import Redaction

_JSON_FIELDS = ("payload", "history")
_BAR_WIDTH = 30


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    shown = printable(well_formed(text).replace("\r\n", "\n"))
    sys.stdout.buffer.write(f"{shown}\n".encode(encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def say_stderr(text: str) -> None:
    """One line on standard error."""
    print(printable(" ".join(text.splitlines())), file=sys.stderr, flush=True)


def warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say_stderr(f"warning: {warning}")


def say_json(response: Message | dict[str, Any]) -> None:
    """A response, with the JSON that it carries in strings decoded."""
    if isinstance(response, Message):
        response = MessageToDict(response, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
        response |= {name: json.loads(response[name] or "null") for name in _JSON_FIELDS if name in response}
    text = json.dumps(response, ensure_ascii=False, indent=2)
    del response  # which may hold many megabytes of images
    say(text)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def words(message: Message, field: str) -> str:
    """An enum field's value in words."""
    names = enum_names(message.DESCRIPTOR.fields_by_name[field].enum_type)
    return names.get(getattr(message, field), "").replace("_", " ")


class ProgressLine:
    """A bar on standard error, where that is a terminal."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._shown = False

    def show(self, share: float) -> None:
        if sys.stderr.isatty():
            self._shown = True
            bar = ("█" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "░")
            print(f"\r{self._label} {bar} {share:4.0%}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def hidden_line(redaction: Redaction) -> str:
    kinds = f" ({', '.join(redaction.kinds)})" if redaction.kinds else ""
    return f"hid {redaction.count:,} {'secret' if redaction.count == 1 else 'secrets'}{kinds}"
