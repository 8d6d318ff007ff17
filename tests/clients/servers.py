"""Servers for the clients to call."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.certificates import certificate
from tests.support.service import handoff_command, server_process

REPLY = "It is 8443."
_TEXT = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": REPLY}]}
_USAGE = {"input_tokens": 20, "output_tokens": 5, "total_tokens": 25}
_ANSWERS = {
    "/v1/messages": {"role": "assistant", "content": [{"type": "text", "text": REPLY}], "usage": _USAGE},
    "/v1/chat/completions": {"choices": [{"message": {"role": "assistant", "content": REPLY}}]},
    "/v1/responses": {"id": "r", "output": [_TEXT], "usage": _USAGE},
    "/v1/responses/compact": {"output": [{"type": "compaction", "encrypted_content": "opaque"}], "usage": _USAGE},
}


def configured_server(folder, config):
    (folder / "config.toml").write_text(config)
    return server_process(folder / "handoff.db", env={"HANDOFF_CONFIG": str(folder / "config.toml")})


@contextmanager
def guarded_server(folder):
    """A server with TLS and keys. Yields the client's options for it."""
    tls = certificate(folder, "ours")
    config = f"require_keys = true\ntls = {{ cert_file = '{tls.cert_file}', key_file = '{tls.key_file}' }}"
    with configured_server(folder, config) as process:
        where = ("--db", folder / "handoff.db", "--config", folder / "config.toml")
        key = handoff_command("keys", "create", *where).stdout.strip()
        yield {"server": process.address, "key": key, "tls": tls.ca_file}


@contextmanager
def paid_apis():
    """Stands in for Anthropic's and OpenAI's services, with one whole reply for each path. Yields its root URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(_ANSWERS[self.path]).encode())

    def log_message(self, *_):
        pass
