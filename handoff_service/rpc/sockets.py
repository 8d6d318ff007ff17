"""gRPC's two ends, over TCP or a Unix socket, with or without TLS."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from handoff_service.config.listen import Address
from handoff_service.config.server import TlsSettings
from handoff_service.core.errors import HandoffError, Reason


def bind(server: grpc.aio.Server, address: Address, tls: TlsSettings) -> Address:
    """The address, with the real port in place of a 0."""
    credentials = _server_credentials(tls) if tls.serves else None
    refuse_if_served(address)
    target = _target(address)
    try:
        with private_files():
            port = server.add_secure_port(target, credentials) if credentials else server.add_insecure_port(target)
    except RuntimeError:
        raise cannot_listen(address) from None
    return address if address.path else replace(address, port=port)


def refuse_if_served(address: Address) -> None:
    """Binding a Unix socket would take it over in silence."""
    if address.path and _answers(address):
        raise HandoffError(Reason.BAD_CONFIG, f"a server is listening on {address}: stop it, or give another path")


def cannot_listen(address: Address) -> HandoffError:
    advice = "an unused path of under 100 bytes, in a folder that exists" if address.path else "a free HOST:PORT"
    return HandoffError(Reason.BAD_CONFIG, f"cannot listen on {address}: give {advice}")


@contextmanager
def private_files() -> Iterator[None]:
    """A socket's file that is made in the block is its owner's alone from its first moment."""
    mask = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(mask)


def open_channel(address: Address, tls: TlsSettings | None, api: Any = grpc.aio) -> Any:
    """An async channel, or with `grpc` as the `api` a blocking one."""
    options: list[tuple[str, int | str]] = [("grpc.max_receive_message_length", -1)]
    if address.local:  # gRPC would send even this through the proxy in `http_proxy`
        options.append(("grpc.enable_http_proxy", 0))
    if address.path:
        options.append(("grpc.default_authority", "localhost"))
    if tls is None:
        return api.insecure_channel(_target(address), options)
    return api.secure_channel(_target(address), _channel_credentials(tls), options)


def _target(address: Address) -> str:
    return f"unix:{quote(os.fsencode(os.path.expanduser(address.path)))}" if address.path else str(address)


def _answers(address: Address) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(os.path.expanduser(address.path))
        except OSError:
            return False
    return True


def _server_credentials(tls: TlsSettings) -> grpc.ServerCredentials:
    """gRPC reports a bad certificate as a port that it cannot bind, so `ssl` tries the files first."""
    certificate, key = Path(os.path.expanduser(tls.cert_file)), Path(os.path.expanduser(tls.key_file))
    pair = _read("key_file", key), _read("cert_file", certificate)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        message = "tls.cert_file and tls.key_file must be a PEM certificate and its own key, with no passphrase"
        raise HandoffError(Reason.BAD_CONFIG, message) from None
    return grpc.ssl_server_credentials([pair])


def _channel_credentials(tls: TlsSettings) -> grpc.ChannelCredentials:
    if not tls.ca_file:
        return grpc.ssl_channel_credentials()
    roots = _read("ca_file", Path(os.path.expanduser(tls.ca_file)))
    if b"-----BEGIN CERTIFICATE-----" not in roots:
        raise HandoffError(Reason.BAD_CONFIG, "tls.ca_file must hold PEM certificates")
    return grpc.ssl_channel_credentials(roots)


def _read(setting: str, path: Path) -> bytes:
    """The path is not repeated in an error, since a key is sometimes pasted in its place."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise HandoffError(Reason.BAD_CONFIG, f"cannot read the file in tls.{setting}: {error.strerror}") from None
