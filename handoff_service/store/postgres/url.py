"""A PostgreSQL URL with libpq's parameters, as arguments for asyncpg, which sends those it lacks as settings."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from handoff_service.core.errors import HandoffError, Reason

_UNMET = {
    "channel_binding": ("", "prefer", "disable"),
    "gssencmode": ("", "prefer", "disable"),
    "sslcertmode": ("", "allow", "disable"),
    "require_auth": ("",),
    "requirepeer": ("",),
    "sslcrldir": ("",),
}
"""Demands for security that asyncpg cannot meet, each with the values that demand nothing."""

_IGNORED = (
    *("keepalives", "tcp_user_timeout", "client_encoding", "fallback_application_name", "load_balance_hosts"),
    *("sslcompression", "sslsni", "sslkeylogfile", "gssdelegation", "min_protocol_version", "max_protocol_version"),
    *("pgbouncer", "supa", "connection_limit", "pool_timeout"),  # hosting services print these for other clients
)
"""How the names begin of parameters that only tune a client."""


def connect_arguments(url: str, timeout: float) -> dict[str, Any]:
    """`timeout` serves unless the URL has its own. Raises `ValueError` for a URL that cannot be parsed."""
    address, _, query = url.partition("?")
    given = dict(parse_qsl(query, strict_parsing=True)) if query else {}
    for name, harmless in _UNMET.items():
        if given.pop(name, "") not in harmless:
            message = f"Handoff's driver cannot enforce the URL's {name}: remove it, and rely on sslmode=verify-full"
            raise HandoffError(Reason.BAD_CONFIG, message)
    kept = {name: value for name, value in given.items() if not name.startswith(_IGNORED)}
    seconds = float(kept.pop("connect_timeout", timeout))
    arguments: dict[str, Any] = {"timeout": seconds if seconds > 0 else None}
    if {kept.pop("ssl", ""), kept.pop("requiressl", "")} & {"true", "1"}:
        kept.setdefault("sslmode", "require")
    if (host_address := kept.pop("hostaddr", "")) and not urlsplit(address).hostname:
        kept.setdefault("host", host_address)
    if schema := kept.pop("schema", ""):
        kept.setdefault("search_path", schema)
    if kept.get("sslrootcert") == "system":  # which makes libpq verify the server's name too
        arguments["ssl"] = context = ssl.create_default_context()
        if "sslcert" in kept:
            context.load_cert_chain(kept["sslcert"], kept.get("sslkey"), kept.get("sslpassword"))
    return arguments | {"dsn": f"{address}?{urlencode({'application_name': 'handoff'} | kept)}"}
