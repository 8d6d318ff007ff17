"""Where a server listens. The rule is tested as a function, so nothing here binds more than loopback."""

import os
import socket
import stat
import tempfile
from itertools import product
from pathlib import Path

import pytest

from handoff_service.cli.commands import serve
from handoff_service.cli.main import build_parser
from handoff_service.config import Settings
from handoff_service.config.listen import connects_with_tls, listen_address, metrics_address, parse_address
from handoff_service.config.server import MetricsSettings, TlsSettings
from handoff_service.rpc import server as rpc_server
from handoff_service.usecases.common.service import open_service
from tests.operations.callers import holding
from tests.support.certificates import certificate
from tests.support.service import fails, handoff_command, server_process, user

LOCAL = ["127.0.0.1:7420", "127.8.9.1:0", "localhost:1", "LOCALHOST:1", "[::1]:7420", "unix:h.sock", "unix:///run/h"]
EXPOSED = ["0.0.0.0:1", "[::]:1", "0:1", "192.0.2.1:1", "a.example:1", "localhost.example:1", "127.0.0.1.example:1"]
TLS = TlsSettings("cert.pem", "key.pem")


@pytest.fixture
async def start(tmp_path):
    """`async with start(listen=...) as address` serves with those settings."""
    async with open_service(Settings(db=str(tmp_path / "db"))) as service:

        def started(**settings):
            return rpc_server.serving(type(service)(service.store, Settings(**settings), service.jobs))

        yield started


@pytest.fixture
def short_folder():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has a small limit
        yield Path(folder)


def test_local_addresses_need_no_set_up():
    assert all(listen_address(text, Settings()).local for text in [Settings().listen, *LOCAL])


@pytest.mark.parametrize("text", EXPOSED)
def test_any_other_address_needs_keys_and_tls_or_the_flag(text):
    for keys, tls, insecure in product((False, True), repeat=3):
        settings = Settings(require_keys=keys, tls=TLS if tls else TlsSettings(), insecure=insecure)
        if insecure or (keys and tls):
            assert str(listen_address(text, settings)) == text
            continue
        with fails("BAD_CONFIG", "--insecure") as caught:
            listen_address(text, settings)
        assert ("require_keys" in str(caught.value), "tls.cert_file" in str(caught.value)) == (not keys, not tls)


@pytest.mark.parametrize(
    "text", ["", "7420", ":7420", "host", "::1:80", "h:65536", "h:-1", "h:٣", "unix:", "http://h:1"]
)
def test_what_is_no_address_is_refused(text):
    with fails("BAD_CONFIG", "HOST:PORT"):
        listen_address(text, Settings(insecure=True))


def test_metrics_stay_on_this_machine_unless_public():
    assert metrics_address(Settings(metrics=MetricsSettings("[::1]:9"))).host == "::1"
    assert metrics_address(Settings(metrics=MetricsSettings("0.0.0.0:9", public=True))).port == 9
    for listen in ("0.0.0.0:9", "unix:m.sock"):
        with fails("BAD_CONFIG"):
            metrics_address(Settings(metrics=MetricsSettings(listen), insecure=True))


def test_a_client_uses_tls_beyond_this_machine_unless_told_not_to():
    near, far = parse_address("localhost:1"), parse_address("a.example:1")
    assert connects_with_tls(far, Settings()) and not connects_with_tls(near, Settings())
    assert not connects_with_tls(far, Settings(insecure=True))
    assert connects_with_tls(near, Settings(tls=TlsSettings(ca_file="ca.pem"), insecure=True))


async def test_the_server_and_the_command_refuse_before_they_bind(start, tmp_path, monkeypatch):
    monkeypatch.setattr(rpc_server, "bind", lambda *_: pytest.fail("it tried to bind"))
    with fails("BAD_CONFIG", "needs API keys and TLS"):
        async with start(listen="0.0.0.0:0"):
            pass
    arguments = build_parser().parse_args(["serve", "--listen", "0.0.0.0:0", "--require-keys"])
    with fails("BAD_CONFIG", "set tls.cert_file"):
        await serve.run(arguments, Settings(db=str(tmp_path / "unmade.db")))
    assert not (tmp_path / "unmade.db").exists()


async def test_a_port_is_never_shared(start):
    async with start(listen="127.0.0.1:0") as address:
        with fails("BAD_CONFIG", "cannot listen"):
            async with start(listen=address):
                pass


async def test_a_unix_socket_is_private_and_is_not_taken_from_a_live_server(start, short_folder):
    path = short_folder / "a b%20#?.sock"
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(path))
    async with start(listen=f"unix:{path}") as address, holding("", address) as api:
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
        with fails("BAD_CONFIG", "a server is listening"):
            async with start(listen=address):
                pass
        assert await api.texts(await api.thread(user("hello"))) == ["hello"]
    assert not path.exists()


async def test_a_file_is_not_replaced_by_a_socket(start, short_folder):
    (short_folder / "notes").write_text("mine")
    with fails("BAD_CONFIG", "cannot listen"):
        async with start(listen=f"unix:{short_folder}/notes"):
            pass
    assert (short_folder / "notes").read_text() == "mine"


async def test_loopback_does_not_go_through_a_proxy(start, monkeypatch):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{dead.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "")
        async with start(listen="127.0.0.1:0") as address, holding("", address) as api:
            assert (await api.ListThreads())["threads"] == []


async def test_tls_serves_only_a_client_that_trusts_its_certificate(start, tmp_path, short_folder):
    ours, stranger = certificate(tmp_path, "ours"), certificate(tmp_path, "stranger")
    for listen in ("127.0.0.1:0", f"unix:{short_folder}/tls.sock"):
        async with start(listen=listen, tls=ours) as address:
            async with holding("", address, tls=ours) as api:
                assert await api.texts(await api.thread(user("hello"))) == ["hello"]
            for tls in (stranger, TlsSettings()):
                async with holding("", address, tls=tls) as api:
                    with fails("SERVER_UNAVAILABLE", "tls.ca_file"):
                        await api.ListThreads()


async def test_bad_tls_files_are_named(start, tmp_path):
    ours, stranger = certificate(tmp_path, "ours"), certificate(tmp_path, "stranger")
    pasted = Path(ours.key_file).read_text()
    for key_file, problem in ((stranger.key_file, "its own key"), (ours.cert_file, "PEM"), (pasted, "tls.key_file")):
        with fails("BAD_CONFIG", problem) as caught:
            async with start(listen="127.0.0.1:0", tls=TlsSettings(ours.cert_file, key_file)):
                pass
        assert "PRIVATE" not in str(caught.value)
    with fails("BAD_CONFIG", "tls.ca_file"):
        async with holding("", "127.0.0.1:0", tls=TlsSettings(ca_file=ours.key_file)):
            pass


def test_the_command_at_both_ends_of_tls_with_a_key(tmp_path):
    tls, db = certificate(tmp_path, "ours"), tmp_path / "db"
    secret = handoff_command("keys", "create", "--db", db).stdout  # with its newline, as from a file
    variables = {"HANDOFF_TLS_CERT_FILE": tls.cert_file, "HANDOFF_TLS_KEY_FILE": tls.key_file}
    with server_process(db, "--require-keys", env=variables) as server:
        client = {"HANDOFF_SERVER": server.address, "HANDOFF_TLS_CA_FILE": tls.ca_file, "HANDOFF_API_KEY": secret}
        thread = handoff_command(
            "import", "-", input='[{"role": "user", "content": "hello"}]', env=os.environ | client
        ).stdout
        assert handoff_command("read", thread.strip(), "--item=1", env=os.environ | client).stdout == "hello\n"
