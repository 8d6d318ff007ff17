"""What a started agent may read, and the removal of the files that allow it."""

import json
import re
import subprocess
import tomllib
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

import pytest

from handoff_service.config import Settings
from handoff_service.usecases.agents import receiver
from handoff_service.usecases.common.access import create_key
from handoff_service.usecases.common.service import Scope, open_service
from tests.agents.sessions import put, write_session
from tests.support.service import server_process, user
from tests.tools.connect import call, started

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def source(home, project):
    return write_session("pi", home, project, "The password hint is zebra.", "Noted.")


@pytest.fixture
def other_thread(home, project, cli):
    return cli("import", write_session("codex", home, project, "Another hint is okapi.", "Noted.")).out.strip()


def server_in(launch):
    """The MCP server's command, and the tools that need no approval, read as the agent would read them."""
    agent, argv = launch["agent"], launch["argv"]
    options = dict(pairwise(argv))
    if agent == "opencode":
        config = json.loads(launch["env"]["OPENCODE_CONFIG_CONTENT"])
        return config["mcp"]["handoff"]["command"], [name.removeprefix("handoff_") for name in config["permission"]]
    if agent == "codex":
        server = tomllib.loads("\n".join(b for a, b in pairwise(argv) if a == "-c"))["mcp_servers"]["handoff"]
        allowed = list(server["tools"])
    else:
        server = json.loads(Path(options["--mcp-config"]).read_text())["mcpServers"]["handoff"]
        allowed = options["--allowedTools"].replace("mcp__handoff__", "").split(",")
    return [server["command"], *server["args"]], allowed


def shell(command, **variables):
    return subprocess.run(["/bin/sh", "-c", command], capture_output=True, encoding="utf-8", env=variables, cwd="/")


@pytest.mark.parametrize("agent", ["claude-code", "codex", "opencode"])
async def test_the_two_tools_are_approved_and_open_one_thread(agent, source, other_thread, switch):
    server, allowed = server_in(switch(source, "--with", agent))
    assert allowed == ["thread_read", "thread_search"]
    async with started(server, HANDOFF_DB="empty.db") as client:
        assert "zebra" in await call(client, "thread_search", query="hint")
        refused = await client.call_tool("thread_read", {"thread_id": other_thread, "item_id": "#1"})
        assert refused.is_error and "okapi" not in refused.content[0].text


def test_the_approved_commands_open_one_thread_whatever_is_added(source, other_thread, tmp_path, cli, switch):
    cli("import", source, "--db", tmp_path / "other.db")
    launch = switch(source, "--with", "gemini-cli")
    (rule,) = tomllib.loads(Path(dict(pairwise(launch["argv"]))["--policy"]).read_text())["rule"]
    search, read = rule["commandPrefix"]
    assert f"`{search} WORDS`" in launch["text"] and f"`{read} --item=N`" in launch["text"]
    found = shell(f"{search} the hint {other_thread}", HANDOFF_DB=f"{tmp_path}/empty.db").stdout
    assert "zebra" in found and "okapi" not in found
    assert "hint is zebra" in shell(f"{read} --item=1 --offset=13").stdout
    missing = shell(f"{read} --item=9")
    assert missing.returncode == 1 and "#9" in missing.stdout

    added = f"{other_thread} --thread={other_thread} --whole-project --db={tmp_path}/other.db --config=x --server=x"
    done = shell(f"{read} --item=1 {added}")
    assert done.returncode == 2 and f"unrecognized arguments: {added}" in done.stderr and not done.stdout

    cli("delete", launch["thread_id"])
    assert "the thread is closed" in shell(f"{read} --item=1").stderr


def test_what_decides_the_agents_rights_is_outside_the_folder_that_it_is_given(source, switch):
    for agent in ("claude-code", "gemini-cli", "opencode"):
        file = Path(switch(source, "--with", agent, "--via=file")["file"])
        assert list(file.parent.iterdir()) == [file]


def test_gemini_clis_own_policies_stay_in_force(source, home, project, switch):
    def policies():
        return [b for a, b in pairwise(switch(source, "--with", "gemini-cli")["argv"]) if a == "--policy"]

    assert policies()[:-1] == [str(home / ".gemini/policies")]
    put(home / ".gemini/settings.json", {"policyPaths": ["~/rules"]})
    assert policies()[:-1] == ["~/rules"]
    put(project / ".gemini/settings.json", {"policyPaths": ["rules"]})
    assert policies() == []


def test_without_the_mcp_extra_every_agent_gets_the_commands(source, switch, monkeypatch):
    monkeypatch.setattr(receiver, "find_spec", lambda name: None)
    launch = switch(source, "--with", "codex")
    assert "mcp" not in launch["command"]
    assert "zebra" in shell(re.search(r"and `(.*?)N` for item", launch["text"])[1] + "1").stdout


async def test_with_a_server_the_tools_get_a_read_token_and_not_the_key(database, source, monkeypatch, cli, switch):
    async with open_service(Settings(db=database)) as service:
        _, key = await create_key(service, "acme", list(Scope))
    with server_process(database, "--require-keys") as server:
        monkeypatch.setenv("HANDOFF_API_KEY", key)
        launch = switch(source, "--with", "claude-code", "--server", server.address)
        files = Path(launch["file"]).parents[1]
        written = "".join(path.read_text("utf-8") for path in files.rglob("*") if path.is_file())
        assert key not in written + launch["command"] and "hrt_" in written and "hrt_" not in launch["command"]
        async with started(server_in(launch)[0]) as client:
            assert "zebra" in await call(client, "thread_read", item_id="#1")
        cli("delete", launch["thread_id"], "--server", server.address)
        assert not files.exists()


async def test_deleting_a_thread_removes_its_files_and_no_others(api, database, home, cli, switch):
    threads = [await api.thread(user("Hello."), thread_id=name) for name in ("../..", "by-call", "by-command")]
    files = [Path(switch(thread, "--with", "pi", "--db", database)["file"]) for thread in threads[1:]]
    await api.DeleteThread(thread_id=threads[0])
    assert all(file.exists() for file in files)
    await api.DeleteThread(thread_id=threads[1])
    assert [file.exists() for file in files] == [False, True]
    cli("delete", threads[2], "--db", database)
    assert not list((home / ".local/share/handoff/handoffs").iterdir())


def test_a_server_removes_the_files_of_its_own_handoffs(source, tmp_path, cli, switch):
    with server_process(tmp_path / "a.db") as server:
        launch = switch(source, "--with", "pi", "--server", server.address)
    cli("delete", cli("import", source).out.strip())
    assert Path(launch["file"]).exists()
    cli("delete", launch["thread_id"], "--db", tmp_path / "a.db")
    assert not Path(launch["file"]).exists()


def test_deleting_a_thread_leaves_the_files_of_its_namesake_in_another_database(source, tmp_path, cli, switch):
    first, second = (switch(source, "--with", "pi", "--db", tmp_path / name) for name in ("a.db", "b.db"))
    assert first["thread_id"] == second["thread_id"]
    cli("delete", second["thread_id"], "--db", tmp_path / "b.db")
    assert Path(first["file"]).exists() and Path(first["session"]).exists() and not Path(second["file"]).exists()
    (tmp_path / "link").symlink_to(tmp_path)
    cli("delete", first["thread_id"], "--db", tmp_path / "link/a.db")
    assert not Path(first["file"]).parents[1].exists()


def test_the_first_releases_files_go_with_their_own_stores_thread(source, home, tmp_path, cli):
    thread = cli("import", source, "--db", tmp_path / "a.db").out.strip()
    folder = home / ".local/share/handoff/handoffs" / sha256(thread.encode()).hexdigest()[:16]
    for name in "ab":
        put(folder / f"h{name}/handoff-h{name}.txt", "zebra")
        put(folder / f"h{name}.toml", f'db = "{tmp_path / name}.db"\napi_key = ""\ntls = {{ca_file = ""}}\n')
    cli("delete", thread, "--db", tmp_path / "a.db")
    assert sorted(path.name for path in folder.iterdir()) == ["hb", "hb.toml"]
