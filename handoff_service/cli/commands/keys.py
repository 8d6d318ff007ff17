"""`handoff keys`"""

import argparse
from contextlib import AbstractAsyncContextManager
from datetime import datetime

from handoff_service.cli.options import Commands, command, count
from handoff_service.cli.output import say, say_json, say_stderr, say_table
from handoff_service.config import Settings
from handoff_service.core.errors import invalid
from handoff_service.usecases.common.access import Key, create_key, list_keys, revoke_key
from handoff_service.usecases.common.service import DEFAULT_TENANT, Scope, Service, open_service


def configure(commands: Commands) -> None:
    group = commands.add_parser("keys", help="manage API keys", description="Manage API keys, in the database itself.")
    actions = group.add_subparsers(title="actions", metavar="ACTION", required=True)

    example = "handoff keys create --tenant acme --name orchestrator --scope write"
    parser = command(actions, "create", _create, "make a key and print its secret, once", example, remote=False)
    parser.add_argument("--tenant", default=DEFAULT_TENANT, metavar="T", help=f"whose (default: {DEFAULT_TENANT})")
    parser.add_argument(
        "--scope",
        action="append",
        choices=[scope.value for scope in Scope],
        help="may be repeated; write includes read (default: write)",
    )
    parser.add_argument("--name", default="", help="a label for the list")
    parser.add_argument("--days", type=count, metavar="N", help="expire after this many days (default: never)")

    parser = command(actions, "list", _list, "list the keys in force", "handoff keys list --tenant acme", remote=False)
    parser.add_argument("--tenant", metavar="T", help="only this tenant's")
    parser.set_defaults(expects_data=True)

    summary = "end a key and the read tokens that it asked for"
    parser = command(actions, "revoke", _revoke, summary, "handoff keys revoke k3f9a", remote=False)
    parser.add_argument("key", metavar="KEY", help="its id, or a key's or read token's secret")


async def _create(arguments: argparse.Namespace, settings: Settings) -> None:
    scopes = [Scope(name) for name in arguments.scope or [Scope.WRITE]]
    async with _opened(settings) as service:
        key, secret = await create_key(service, arguments.tenant, scopes, arguments.name, arguments.days)
    if arguments.json:
        say_json(_fields(key) | {"secret": secret})
    else:
        say_stderr(f"key {key.key_id} for tenant {key.tenant} ({', '.join(key.scopes)}); its secret is shown only once")
        say(secret)


async def _list(arguments: argparse.Namespace, settings: Settings) -> None:
    async with _opened(settings) as service:
        keys = await list_keys(service, arguments.tenant)
    if arguments.json:
        say_json({"keys": list(map(_fields, keys))})
    elif keys:
        rows = [
            (k.key_id, k.tenant, ",".join(k.scopes), _day(k.create_time), _day(k.expire_time), k.name) for k in keys
        ]
        say_table([("KEY", "TENANT", "SCOPES", "CREATED", "EXPIRES", "NAME"), *rows])
    else:
        say_stderr("no keys: make one with `handoff keys create`")


async def _revoke(arguments: argparse.Namespace, settings: Settings) -> None:
    async with _opened(settings) as service:
        key = await revoke_key(service, arguments.key.strip())
    if arguments.json:
        say_json(_fields(key))
    else:
        say_stderr(f"revoked {key.key_id} of tenant {key.tenant}")


def _opened(settings: Settings) -> AbstractAsyncContextManager[Service]:
    if settings.server and not settings.db:
        raise invalid("keys are managed in the database, not through a server: give the server's database with --db")
    return open_service(settings)


def _fields(key: Key) -> dict[str, object]:
    times = {"create_time": key.create_time, "expire_time": key.expire_time}
    plain = {"key_id": key.key_id, "tenant": key.tenant, "scopes": key.scopes, "name": key.name}
    return plain | {name: time and time.isoformat(timespec="seconds") for name, time in times.items()}


def _day(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d}" if time else "never"
