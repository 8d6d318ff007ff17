"""`handoff continue` hides secrets unless it is told not to, and so does all that it attaches."""

import json
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest

from handoff_service.formats.agents import LAUNCHERS
from tests.agents.sessions import write_session
from tests.agents.test_continue import session_file
from tests.agents.test_read_back import server_in, shell
from tests.support.secrets import leaked, made_up_secrets
from tests.tools.connect import call, started

pytestmark = pytest.mark.usefixtures("project")

PLANTED = made_up_secrets(6)
PASSWORD = next(it.value for it in PLANTED if it.kind == "env-password")


@pytest.fixture
def source(home, project):
    return write_session("pi", home, project, "\n".join(it.line for it in PLANTED), "Noted.")


@pytest.mark.parametrize("agent", LAUNCHERS)
def test_nothing_that_the_agent_is_given_holds_a_secret(agent, source, programs, cli, switch):
    by_file = switch(source, "--with", agent, "--via=file", f"--user-text=Log in with {PASSWORD}")
    assert "Log in with [REDACTED:password:" in by_file["command"] + by_file["to_type"]
    launch = switch(source, "--with", agent, "--via=session")
    session = session_file(launch, programs)
    assert leaked(PLANTED, json.dumps([by_file, launch]) + session.read_text("utf-8")) == []
    assert f"hid {len(PLANTED)} secrets (" in launch["summary"] and launch["redacted"] == len(PLANTED)
    back = json.loads(cli("import", session, "--json").out)
    assert (back["thread_id"], back["added_items"]) == (launch["thread_id"], 0)


def test_no_redact_sends_them(source, switch):
    launch = switch(source, "--with", "codex", "--no-redact")
    assert len(leaked(PLANTED, launch["text"])) == len(PLANTED) and "hid " not in launch["summary"]


async def test_the_attached_tools_and_commands_hide_them_by_the_same_rules(source, tmp_path, switch):
    (tmp_path / "config.toml").write_text("[redaction]\npatterns = ['No\\w+d']\n")
    server, _ = server_in(switch(source, "--with", "codex", "--config", tmp_path / "config.toml"))
    async with started(server) as client:
        results = [await call(client, "thread_read", redact=False), await call(client, "thread_search", query="think")]
    assert "[REDACTED:custom:" in results[0]
    launch = switch(source, "--with", "gemini-cli")
    (rule,) = tomllib.loads(Path(dict(pairwise(launch["argv"]))["--policy"]).read_text())["rule"]
    read = rule["commandPrefix"][1]
    results.append(shell(f"{read} --item=1").stdout)
    assert all("[REDACTED:" in it for it in results) and leaked(PLANTED, "".join(results)) == []
    refused = shell(f"{read} --item=1 --no-redact")
    assert refused.returncode == 2 and not refused.stdout


def test_the_other_commands_take_redact(source, cli):
    thread = cli("import", source).out.strip()
    target = ("--model", "gpt-4o", "--to", "openai-chat")
    for name, *more in (("prepare", *target), ("context", *target), ("read",), ("search", "think")):
        assert leaked(PLANTED, cli(name, thread, *more).out)
        assert leaked(PLANTED, cli(name, thread, *more, "--redact").out) == []
