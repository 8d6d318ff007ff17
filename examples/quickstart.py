"""Hand a conversation with an OpenAI model over to Claude through a real server, then read back what was left out.

No model is called and no key is needed. The token cap is small so that this short conversation does not fit.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HANDOFF = [sys.executable, "-m", "handoff_service"]
HERE = Path(__file__).parent


@contextmanager
def server() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [*HANDOFF, "serve", "--db", f"{folder}/demo.db", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stderr or ():
                    if found := re.search(r"listening on (127\.0\.0\.1:\d+)", line):
                        yield found[1]
                        return
                    print(line, end="", file=sys.stderr)
                sys.exit("the server did not start")
            finally:
                process.terminate()


def handoff(*arguments: str, show: bool = False) -> str:
    print(f"\n$ handoff {shlex.join(arguments)}", flush=True)
    stdout = None if show else subprocess.PIPE
    return subprocess.run([*HANDOFF, *arguments], cwd=HERE, stdout=stdout, encoding="utf-8", check=True).stdout


def main() -> None:
    with server() as address:
        thread = handoff("import", "conversation.json", "--server", address).strip()
        prepare = ["prepare", thread, "--server", address, "--model", "claude-sonnet-4-6", "--to", "anthropic"]
        prepare += ["--token-cap", "1024", "--user-text", "Fix the renewals too."]
        if sys.stdout.isatty():
            handoff(*prepare, show=True)
        response = json.loads(handoff(*prepare, "--json"))
        print("The messages of its payload:")
        for message in response["payload"]["messages"]:
            content = message["content"]
            text = content if isinstance(content, str) else "\n".join(block["text"] for block in content)
            print(f"--- {message['role']}\n{text}")
        handoff("read", thread, "--server", address, "--item", str(response["omitted"][0]["last"]), show=True)


if __name__ == "__main__":
    main()
