"""Where the server is and how to reach it, by the same variables and the same rule as the `handoff` command."""

import os
from ipaddress import ip_address
from pathlib import Path

import grpc

from handoff_client._status import invalid

Tls = bool | str | os.PathLike[str] | grpc.ChannelCredentials


def address(server: str | None) -> str:
    server = (server or os.environ.get("HANDOFF_SERVER") or "127.0.0.1:7420").strip()
    if "/" in server and not server.startswith("unix:"):
        raise invalid("give the server as HOST:PORT or unix:PATH, not as a URL")
    return server


def secret(key: str | None) -> str:
    key = (os.environ.get("HANDOFF_API_KEY", "") if key is None else key).strip()
    if not (key.isascii() and key.isprintable()):
        raise invalid("the key has a character that no key has: copy it again")
    return key


def credentials(server: str, tls: Tls | None) -> grpc.ChannelCredentials | None:
    """Nothing leaves this machine in the clear, unless the caller says so."""
    if tls is None:
        insecure = os.environ.get("HANDOFF_INSECURE", "").strip().lower() in ("true", "yes", "on", "1")
        tls = os.environ.get("HANDOFF_TLS_CA_FILE") or not (insecure or _is_local(server))
    if isinstance(tls, str | os.PathLike):
        return grpc.ssl_channel_credentials(Path(tls).read_bytes())
    return grpc.ssl_channel_credentials() if tls is True else tls or None


def _is_local(server: str) -> bool:
    host = server.rpartition(":")[0].strip("[]").lower()
    try:
        return server.startswith("unix:") or host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
