"""Peak memory with a thread of 200 screenshots of 1 MB each: `python -m benchmarks.screenshots`.

Each step is a process of its own, and its peak resident size is what the kernel reports when it ends.
"""

import argparse
import base64
import io
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

MOST_MB = 300
MODEL, FORMAT = "claude-sonnet-4-6", "anthropic"
_SIDE = 1_000
_LIBRARY = f"""
import json, sys, handoff_service
print(json.dumps(handoff_service.{{}}(sys.argv[1], model="{MODEL}", to="{FORMAT}").payload))
"""


def screenshot(seed: int) -> dict[str, Any]:
    """A grey PNG of noise, which no compression or deduplication makes smaller."""
    file = io.BytesIO()
    Image.frombytes("L", (_SIDE, _SIDE), random.Random(seed).randbytes(_SIDE**2)).save(file, "PNG", compress_level=0)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def messages(count: int) -> Iterator[dict[str, Any]]:
    yield {"role": "user", "content": [screenshot(0), {"type": "text", "text": "Make the page match this."}]}
    for n in range(1, count):
        call = {"type": "tool_use", "id": f"t{n}", "name": "screenshot", "input": {"step": n}}
        yield {"role": "assistant", "content": [call]}
        yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": f"t{n}", "content": [screenshot(n)]}]}


def write_inputs(folder: Path, count: int) -> list[Path]:
    """The same thread as one JSON message list and as a log of Claude Code."""
    paths = [folder / "list.json", folder / "log.jsonl"]
    with paths[0].open("w") as listed, paths[1].open("w") as log:
        for n, message in enumerate(messages(count)):
            listed.write(("," if n else "[") + json.dumps(message))
            place = {"uuid": str(n), "parentUuid": str(n - 1) if n else None, "sessionId": "s", "cwd": "/"}
            log.write(json.dumps({"type": message["role"], **place, "message": {"id": f"m{n}", **message}}) + "\n")
        listed.write("]")
    return paths


def measure(name: str, output: Path, *arguments: object) -> float:
    """Run Python with these arguments, print its row, and return its peak in MB."""
    with output.open("wb") as file:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{name} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    images = output.stat().st_size // (_SIDE**2 * 4 // 3)
    print(f"| {name} | {peak:.0f} MB | {images} | {usage.ru_utime + usage.ru_stime:.1f} s |", flush=True)
    return peak


def run(path: Path) -> float:
    """The highest peak of the steps on one input."""
    out, export = path.with_suffix(".out"), path.with_suffix(".export")

    def command(name: str, *arguments: object, output: Path = out, store: str = ".db") -> float:
        database = path.with_suffix(store)
        return measure(f"{path.name}: {name}", output, "-m", "handoff_service", *arguments, "--db", database)

    peaks = [command("import", "import", path, "--json")]
    thread, target = json.loads(out.read_bytes())["thread_id"], ("--model", MODEL, "--to", FORMAT, "--json")
    peaks += [
        command("handoff", "prepare", thread, *target),
        command("context", "context", thread, *target),
        command("export", "export", thread, output=export),
        command("restore", "import", export, store=".restored"),
        *(measure(f"{path.name}: `{name}`", out, "-c", _LIBRARY.format(name), path) for name in ("hand_off", "fit")),
    ]
    return max(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.screenshots", description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="how many screenshots")
    count = parser.parse_args().count
    print("| step | peak memory | images written | CPU |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        peak = max(map(run, write_inputs(Path(folder), count)))
    if peak > MOST_MB:
        raise SystemExit(f"the highest peak, {peak:.0f} MB, is over {MOST_MB} MB")


if __name__ == "__main__":
    main()
