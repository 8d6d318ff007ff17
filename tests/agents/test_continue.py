import json
import re
import shlex
import subprocess
import sys
import tomllib
from itertools import pairwise, permutations
from pathlib import Path

import pytest

from handoff_service.config import Settings
from handoff_service.core.request.note import OPENING
from handoff_service.formats.agents import LAUNCHERS
from handoff_service.usecases.common.access import create_key
from handoff_service.usecases.common.service import Scope, open_service
from tests.agents.sessions import WRITERS, write_session
from tests.support.needs import shared
from tests.support.service import handoff_command, server_process, user
from tests.tools.connect import call, started

STAND_IN = "import json, os, sys\nprint(json.dumps({'argv': sys.argv, 'env': dict(os.environ)}))\nsys.exit(7)\n"
AWKWARD = "--help $(touch pwned) `touch pwned` ; 'a' \"b\" \\ $HOME !! *\n第二行"


@pytest.fixture
def home(home, monkeypatch):
    awkward = home / 'a "home" $(touch pwned) é'
    awkward.mkdir()
    monkeypatch.setenv("HOME", str(awkward))
    return awkward


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder. PATH holds stand-ins for the agents, and no real one."""
    folder, programs = tmp_path / "my shop", tmp_path / "bin"
    folder.mkdir()
    programs.mkdir()
    for agent in LAUNCHERS.values():
        (programs / agent.executable).write_text(f"#!{sys.executable}\n{STAND_IN}")
        (programs / agent.executable).chmod(0o700)
    (programs / "env").symlink_to("/usr/bin/env")
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.chdir(folder)
    return folder


def switch(*arguments):
    launch = json.loads(handoff_command("continue", *arguments, "--json").stdout)
    return launch | {"file": Path(launch["file"]), "prompt": prompt_in(launch["argv"])}


def prompt_in(argv):
    (prompt,) = [word for word in argv if OPENING in word]
    return prompt


def server_in(agent, argv, env):
    """The MCP server's command, read as the agent would read it."""
    if agent == "opencode":
        config = env.get("OPENCODE_CONFIG_CONTENT") or Path(env["OPENCODE_CONFIG"]).read_text()
        return json.loads(config)["mcp"]["handoff"]["command"]
    if agent == "codex":
        server = tomllib.loads("\n".join(b for a, b in pairwise(argv) if a == "-c"))["mcp_servers"]["handoff"]
    else:
        server = json.loads(Path(dict(pairwise(argv))["--mcp-config"]).read_text())["mcpServers"]["handoff"]
    return [server["command"], *server["args"]]


def test_every_pair_of_agents_continues_one_thread_and_no_handoff_nests(home, project):
    agents = list(WRITERS)
    route = [agents[n * step % len(agents)] for step in range(1, len(agents)) for n in range(len(agents))] + agents[:1]
    assert set(pairwise(route)) == set(permutations(LAUNCHERS, 2))
    said, threads = ["Build the shop.", "Begun."], set()
    write_session(route[0], home, project, *said)
    for n, (source, target) in enumerate(pairwise(route)):
        request = [f"Request {n}."] if n % 2 else []
        launch = switch("--last", source, "--with", target, *(f"--user-text={text}" for text in request))
        text = launch["file"].read_text("utf-8")
        assert text.count(OPENING) == 1 and all(text.count(line) == 1 for line in said), (source, target)
        assert launch["argv"][0] == LAUNCHERS[target].executable
        said += [*request, f"Reply {n}."]
        write_session(target, home, project, launch["prompt"], said[-1], read=launch["file"])
        threads.add(launch["thread_id"])
    for _ in range(2):
        threads.add(switch("--last", route[-1], "--with", "codex")["thread_id"])
    (thread,) = threads
    page = json.loads(handoff_command("read", thread, "--limit", 100, "--json").stdout)
    assert [item["text"] for item in page["items"]] == said


@pytest.mark.parametrize("agent", LAUNCHERS)
async def test_the_printed_command_starts_the_agent_with_a_way_to_read_back(home, project, agent, monkeypatch):
    write_session("pi", home, project, "The password hint is zebra.", "Noted.")
    monkeypatch.setenv("HANDOFF_DB", "overruled.db")
    options = ["--db", "relative.db", "--model", "some-model", f"--user-text={AWKWARD}"]
    line = handoff_command("continue", "--last", "pi", "--with", agent, *options).stdout
    seen = json.loads(subprocess.run(["/bin/sh", "-c", line], capture_output=True).stdout)
    argv, env, prompt = seen["argv"], seen["env"], prompt_in(seen["argv"])
    assert prompt.endswith(f"\n{AWKWARD}") and "zebra" not in line and argv[1:3] == ["--model", "some-model"]
    assert "HANDOFF_DB" not in env and not list(project.glob("pwned"))

    file = Path(re.search(r"in file (.*?)\): read", prompt)[1])
    assert "zebra" in file.read_text("utf-8")
    files = home / ".local/share/handoff/handoffs"
    assert file.is_relative_to(files) and all(path.stat().st_mode & 0o077 == 0 for path in [files, *files.rglob("*")])

    monkeypatch.chdir(home)
    if LAUNCHERS[agent].tool_prefix:
        async with started(server_in(agent, argv, env), HOME=str(home)) as client:
            assert "zebra" in await call(client, "thread_search", query="hint")
    else:
        search, read = re.findall(r"(?:run|and) `(.*?)`", prompt)[:2]
        for command in (search.replace("WORDS", "hint"), read.replace("--item=N", "--item=1")):
            assert b"zebra" in subprocess.run(shlex.split(command), env=env, capture_output=True).stdout


def test_run_becomes_the_agent_and_what_is_missing_is_named(home, project, tmp_path):
    command = ["continue", "--last", "claude-code", "--with", "codex", "--run"]
    assert "no claude-code log" in handoff_command(*command, check=False).stderr
    write_session("claude-code", home, project, "Build the shop.", "Begun.")
    done = handoff_command(*command, check=False)
    assert done.returncode == 7 and "Carry on" in prompt_in(json.loads(done.stdout)["argv"])
    (tmp_path / "bin/codex").unlink()
    done = handoff_command(*command, check=False)
    assert done.returncode == 1 and "codex is not on PATH" in done.stderr


def test_opencodes_own_config_variable_is_left_alone(home, project, monkeypatch):
    write_session("pi", home, project, "Build the shop.", "Begun.")
    monkeypatch.setenv("OPENCODE_CONFIG", "theirs.json")
    launch = switch("--last", "pi", "--with", "opencode")
    assert list(launch["env"]) == ["OPENCODE_CONFIG_CONTENT"] and "mcp" in server_in("opencode", [], launch["env"])


def test_a_long_line_is_folded_for_a_reader_that_would_cut_it(home, project):
    words = [f"w{n}" for n in range(1500)]
    write_session("codex", home, project, " ".join(words), "Begun.")
    text = switch("--last", "codex", "--with", "claude-code")["file"].read_text("utf-8")
    assert max(map(len, text.split("\n"))) <= 2000 and re.findall(r"\bw\d+", text) == words


def test_a_real_log_grows_by_what_the_other_agent_added_and_no_more(home, project):
    log = shared("logs/claude-code/gitsync-rewind-0b0206eed178.jsonl")
    there = switch(log, "--with", "codex")
    before = json.loads(handoff_command("import", log, "--json").stdout)["last_position"]
    write_session("codex", home, project, there["prompt"], "Codex finished it.", read=there["file"])
    back = switch("--last", "codex", "--with", "claude-code")
    assert back["thread_id"] == there["thread_id"] and "Codex finished it." in back["file"].read_text("utf-8")
    added = json.loads(handoff_command("read", back["thread_id"], "--after", before, "--json").stdout)["items"]
    assert [item["text"] for item in added] == ["Codex finished it."]


async def test_deleting_a_thread_removes_its_files_and_no_others(api, database, home):
    threads = [await api.thread(user("Hello."), thread_id=name) for name in ("../..", "by-call", "by-command")]
    files = [switch(thread, "--with", "pi", "--db", database) for thread in threads[1:]]
    await api.DeleteThread(thread_id=threads[0])
    assert all(launch["file"].exists() for launch in files)
    await api.DeleteThread(thread_id=threads[1])
    assert [launch["file"].exists() for launch in files] == [False, True]
    handoff_command("delete", threads[2], "--db", database)
    assert not list((home / ".local/share/handoff/handoffs").iterdir())


async def test_with_a_server_the_tools_get_a_read_token_and_not_the_key(database, home, project, monkeypatch):
    async with open_service(Settings(db=database)) as service:
        _, key = await create_key(service, "acme", list(Scope))
    write_session("codex", home, project, "The password hint is zebra.", "Noted.")
    with server_process(database, "--require-keys") as server:
        monkeypatch.setenv("HANDOFF_API_KEY", key)
        launch = switch("--last", "codex", "--with", "claude-code", "--server", server.address)
        files = launch["file"].parents[1]
        written = "".join(path.read_text("utf-8") for path in files.rglob("*.*"))
        assert key not in written + launch["command"] and "hrt_" in written and "hrt_" not in launch["command"]
        async with started(server_in("claude-code", launch["argv"], {}), HOME=str(home)) as client:
            assert "zebra" in await call(client, "thread_read", item_id="#1")
        handoff_command("delete", launch["thread_id"], "--server", server.address)
        assert not files.exists()


async def test_a_model_too_small_for_the_agents_own_prompt_is_named_as_the_cause(api, database, home):
    options = ("--with", "opencode", "--model", "acme-7b-32768", "--db", database)
    done = handoff_command("continue", await api.thread(user("Hello.")), *options, check=False)
    assert done.returncode == 1 and "opencode's own prompt takes about 34,000 tokens" in done.stderr
