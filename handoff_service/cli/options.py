"""The options that commands share."""

import argparse
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeAlias

from handoff_service.config import Settings
from handoff_service.core.errors import invalid
from handoff_service.core.text import text_encoding
from handoff_service.rpc.codec import enum_numbers

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Run = Callable[[argparse.Namespace, Settings], Awaitable[None]]


def command(
    commands: Commands, name: str, run: Run, summary: str, example: str, *, remote: bool = True, json: bool = True
) -> argparse.ArgumentParser:
    """Add a command with `--db` and `--config`, and unless told otherwise `--server` and `--json`."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run, server=None)
    common = parser.add_argument_group("common options")
    where = common.add_mutually_exclusive_group()
    where.add_argument("--db", metavar="PATH_OR_URL", help="the database (default: one in your data folder)")
    if remote:
        where.add_argument("--server", metavar="HOST:PORT", help="use a running server instead")
    common.add_argument("--config", type=Path, metavar="FILE", help="the TOML config file")
    if json:
        common.add_argument("--json", action="store_true", help="print the response as JSON")
    return parser


def command_group(commands: Commands, name: str, summary: str) -> Commands:
    """Add a command whose actions are then added to the result."""
    group = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
    return group.add_subparsers(title="actions", metavar="ACTION", required=True)


def count(text: str, bits: int = 32) -> int:
    """An argument that fits a proto's int32, or its int64."""
    most = 2 ** (bits - 1) - 1
    digits = text.replace(",", "").replace("_", "")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 19 and int(digits) <= most):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {most}")
    return int(digits)


def enum_value(enum: Any, word: str) -> Any:
    """The value of a proto enum that an option's word stands for."""
    return enum_numbers(enum.DESCRIPTOR)[word.replace("-", "_")]


def add_redact(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--redact", action="store_true", help="hide keys, tokens and passwords")


def json_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode(text_encoding(data))
    except UnicodeDecodeError:
        raise invalid(f"{path} is not Unicode text: save it as UTF-8") from None
