import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from handoff_service.cli import main as command_line
from handoff_service.formats.agents import LAUNCHERS

STAND_IN = """
import json, os, sys
if sys.argv[1:2] == ["import"]:
    session = open(sys.argv[2]).read()
    open(sys.argv[0] + ".imported", "w").write(session)
    print("Imported session:", json.loads(session)["info"]["id"])
else:
    print(json.dumps({"argv": sys.argv, "env": dict(os.environ)}))
    sys.exit(7)
"""


@pytest.fixture
def home(home, monkeypatch):
    awkward = home / 'a "home" $(touch pwned) é'
    awkward.mkdir()
    monkeypatch.setenv("HOME", str(awkward))
    return awkward


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """All of PATH: stand-ins for the agents, which say how they were started. tests/agents/real has the real ones."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for agent in LAUNCHERS.values():
        (folder / agent.executable).write_text(f"#!{sys.executable}\n{STAND_IN}")
        (folder / agent.executable).chmod(0o700)
    (folder / "env").symlink_to("/usr/bin/env")
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch, programs):
    """The current folder."""
    folder = tmp_path / "my shop"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs the command in this process, which is many times quicker than starting it."""
    monkeypatch.setattr(command_line, "start_logging", lambda level: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["handoff", *map(str, arguments)])
        capfd.readouterr()
        with ThreadPoolExecutor(1) as pool:  # a test may have an event loop of its own
            ended = pool.submit(command_line.main).exception()
        printed = capfd.readouterr()
        assert (ended.code if ended else 0) == status, printed.err
        return printed

    return run


@pytest.fixture
def switch(cli):
    """Runs `handoff continue --json`. The result also has the file's `text`, and the `summary` on standard error."""

    def run(*arguments):
        printed = cli("continue", *arguments, "--json")
        launch = json.loads(printed.out)
        return launch | {"text": Path(launch["file"]).read_text("utf-8"), "summary": printed.err}

    return run
