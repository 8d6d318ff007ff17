"""A real llama.cpp server on loopback, with the small model that scripts/install_tools.sh makes."""

import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support import needs

TOOLS = Path(os.environ.get("TOOLS_DIR") or needs.ROOT / ".tools")
SERVER = TOOLS / "bin" / "llama-server"
MODEL = TOOLS / "smol.gguf"
TOKENIZER = TOOLS / "tokenizer.json"
START_SECONDS = 120
# So small a model rambles until its limit, which fails a summary. This grammar ends its reply in time.
ONE_SENTENCE = 'root ::= [A-Z] [^.\\n]{20,60} "."'


@contextmanager
def llama_server(window, *arguments):
    """Yields the server's root URL. The Anthropic SDK takes it as it is, and the OpenAI SDK with `/v1` added."""
    needs.require(SERVER.exists() and MODEL.exists(), "llama.cpp and its test model")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = {"--model": MODEL, "--host": "127.0.0.1", "--port": port, "--ctx-size": window, "--parallel": 1}
    # Several threads wait for each other by spinning, and crawl when other tests share the cores.
    options |= {"--threads": 1, "--temp": 0, "--flash-attn": "on"}
    command = [SERVER, *arguments, *(str(word) for option in options.items() for word in option)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            url = f"http://127.0.0.1:{port}"
            _wait_until_ready(url, process, log)
            yield url
        finally:
            process.kill()
            process.wait()


def _wait_until_ready(url, process, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(f"{url}/health", timeout=5).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    log.seek(0)
    raise RuntimeError(f"llama-server did not start:\n{log.read().decode(errors='replace')[-2000:]}")
