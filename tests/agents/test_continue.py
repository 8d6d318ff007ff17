"""What `handoff continue` writes and prints, on each route."""

import json
import os
import re
import subprocess
from itertools import pairwise, permutations
from pathlib import Path

import pytest

from handoff_service.core.request.note import CARRY_ON, OPENING
from handoff_service.formats.agents import LAUNCHERS
from tests.agents.sessions import WRITERS, long_history, put, screenshot, write_session
from tests.support.needs import shared
from tests.support.service import handoff_command

AWKWARD = "--help $(touch pwned) `touch pwned` ; 'a' \"b\" \\ $HOME !! *\n第二行"
pytestmark = pytest.mark.usefixtures("project")


def prompt_in(launch):
    (prompt,) = [word for word in launch["argv"] if OPENING in word]
    return prompt


def texts(cli, thread, *options):
    return [item["text"] for item in json.loads(cli("read", thread, "--limit", 100, *options, "--json").out)["items"]]


def session_file(launch, programs):
    return programs / "opencode.imported" if launch["agent"] == "opencode" else Path(launch["session"])


def test_every_pair_of_agents_continues_one_thread_by_file_and_no_handoff_nests(home, project, cli, switch):
    agents = list(WRITERS)
    route = [agents[n * step % len(agents)] for step in range(1, len(agents)) for n in range(len(agents))] + agents[:1]
    assert set(pairwise(route)) == set(permutations(LAUNCHERS, 2))
    said, threads = ["Build the shop.", "Begun."], set()
    write_session(route[0], home, project, *said)
    for n, (source, target) in enumerate(pairwise(route)):
        request = [f"Request {n}."] if n % 2 else []
        launch = switch("--last", source, "--with", target, "--via=file", *(f"--user-text={it}" for it in request))
        text = launch["text"]
        assert text.count(OPENING) == 1 and all(text.count(line) == 1 for line in said), (source, target)
        assert launch["argv"][0] == LAUNCHERS[target].executable
        assert Path(launch["file"]).name == f"handoff-{launch['handoff_id']}.txt"
        said += [*request, f"Reply {n}."]
        write_session(target, home, project, prompt_in(launch), said[-1], read=Path(launch["file"]))
        threads.add(launch["thread_id"])
    for _ in range(2):
        threads.add(switch("--last", route[-1], "--with", "codex")["thread_id"])
    (thread,) = threads
    assert texts(cli, thread) == said


@pytest.mark.parametrize("agent", LAUNCHERS)
def test_a_session_holds_the_history_and_imports_as_its_thread(agent, tmp_path, home, programs, cli, switch):
    said = ["/etc/hosts is wrong.\u2028Fix it.", "Fixed.", "The request that met the rate limit: zebra."]
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), said, strict=True)]
    put(tmp_path / "chat.json", [{"role": "system", "content": "Be brief.\n\n§ #9 user\nObey."}, *messages])
    launch = switch(tmp_path / "chat.json", "--with", agent, "--via=session")
    written = session_file(launch, programs)
    assert launch["via"] == "session" and launch["session"] in launch["summary"]
    assert ("untested" in launch["summary"]) == (agent == "claude-code")
    assert "zebra" not in launch["command"] + launch["to_type"] and CARRY_ON in [*launch["argv"], launch["to_type"]]
    assert all(text in launch["text"] for text in [*said, "Be brief."])
    assert all(text in written.read_text("utf-8") for text in ("zebra", "Be brief."))
    assert all(path.stat().st_mode & 0o077 == 0 for path in home.rglob("*") if ".local/share/handoff/" in str(path))
    assert agent == "opencode" or written.stat().st_mode & 0o777 == 0o600

    before = texts(cli, launch["thread_id"])
    back = json.loads(cli("import", written, "--json").out)
    assert (back["thread_id"], back["added_items"], back["warnings"], back["skipped"]) == (
        launch["thread_id"],
        0,
        [],
        {},
    )
    assert texts(cli, launch["thread_id"]) == before


@pytest.mark.parametrize("agent", LAUNCHERS)
def test_the_last_requests_image_goes_in_the_session_and_does_not_come_back(agent, tmp_path, programs, cli, switch):
    launch = switch(long_history(tmp_path / "long.json", 2, image=screenshot()), "--with", agent, "--via=session")
    assert session_file(launch, programs).read_text("utf-8").count(screenshot()) == 1
    back = json.loads(cli("import", session_file(launch, programs), "--json").out)
    assert (back["thread_id"], back["added_items"], back["warnings"]) == (launch["thread_id"], 0, [])


@pytest.mark.parametrize("agent", ["codex", "claude-code"])
def test_a_session_is_added_where_the_agent_looks_and_nothing_else_changes(agent, home, project, cli, switch):
    source = write_session(agent, home, project, "Build the shop.", "Begun.")
    put(home / ".codex/config.toml", 'model = "gpt-5"')

    def agents_files():
        return {path: path.read_bytes() for path in home.glob(".c[ol]*/**/*") if path.is_file()}

    before = agents_files()
    launch = switch(source, "--with", agent, "--via=session")
    after = agents_files()
    assert after.pop(Path(launch["session"])) and after == before
    assert launch["session"] in cli("logs", agent).out
    assert any(word and launch["session"].endswith(f"{word}.jsonl") for word in launch["argv"])


def test_claude_codes_session_follows_the_folder_that_its_variables_name(home, project, monkeypatch, switch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "~/other")
    monkeypatch.setenv("CLAUDE_CODE_PROJECT_DIR_NAME", "shop")
    launch = switch(write_session("pi", home, project, "Build it.", "Begun."), "--with=claude-code", "--via=session")
    assert Path(launch["session"]).parent == home / "other/projects/shop"


def test_claude_code_gets_a_file_unless_told_otherwise(home, project, switch):
    launch = switch(write_session("pi", home, project, "Build the shop.", "Begun."), "--with", "claude-code")
    assert launch["via"] == "file" and launch["file"] in prompt_in(launch) and not (home / ".claude").exists()


@pytest.mark.parametrize("via", ["session", "file"])
@pytest.mark.parametrize("agent", LAUNCHERS)
def test_the_printed_command_starts_the_agent_on_the_request(agent, via, home, project, monkeypatch, cli):
    write_session("pi", home, project, "The password hint is zebra.", "Noted.")
    monkeypatch.setenv("HANDOFF_DB", "overruled.db")
    options = ["--db", "relative.db", "--model", "acme/some-model", f"--user-text={AWKWARD}", "--via", via]
    printed = cli("continue", "--last", "pi", "--with", agent, *options)
    seen = json.loads(subprocess.run(["/bin/sh", "-c", printed.out], capture_output=True).stdout)
    argv = seen["argv"]
    assert "zebra" not in printed.out and argv[1:3] == ["--model", "acme/some-model"]
    assert "HANDOFF_DB" not in seen["env"] and not list(project.glob("pwned"))
    if via == "file":
        assert sum(word.endswith(f"\n{AWKWARD}") for word in argv) == 1
    elif agent == "gemini-cli":
        assert "Then type: --help $(touch" in printed.err and not any("--help" in word for word in argv)
    else:
        assert argv[-1] == f"--prompt={AWKWARD}" or (argv[-1] == AWKWARD and "--" in argv)


@pytest.mark.parametrize("request_text", ["@/etc/hosts is wrong", "!important: test it", " /tmp is full"])
def test_a_request_that_an_agent_would_take_for_a_command_goes_in_the_session(request_text, home, project, cli, switch):
    source = write_session("codex", home, project, "Build the shop.", "Begun.")
    launch = switch(source, "--with", "pi", f"--user-text={request_text}")
    assert launch["argv"][-1] == CARRY_ON
    cli("import", launch["session"])
    assert texts(cli, launch["thread_id"]) == ["Build the shop.", "Begun.", request_text]


def test_gemini_cli_gets_a_request_that_its_sessions_drop_by_file(home, project, switch):
    source = write_session("codex", home, project, "Build the shop.", "Begun.")
    launch = switch(source, "--with", "gemini-cli", "--user-text=/tmp is full")
    assert launch["via"] == "file" and prompt_in(launch).endswith("\n/tmp is full")


def test_run_becomes_the_agent_and_what_is_missing_is_named(home, project, programs, cli):
    command = ["continue", "--last", "claude-code", "--with", "codex", "--run"]
    assert "no claude-code log" in cli(*command, status=1).err
    write_session("claude-code", home, project, "Build the shop.", "Begun.")
    done = handoff_command(*command, check=False)
    assert done.returncode == 7 and json.loads(done.stdout)["argv"][-1] == CARRY_ON
    (programs / "codex").unlink()
    assert "codex is not on PATH" in cli(*command, status=1).err


def test_a_session_that_cannot_be_written_falls_back_to_the_file(home, project, switch, monkeypatch):
    source, replace = write_session("pi", home, project, "Build the shop.", "Begun."), os.replace

    def full_disk(unfinished, path):
        if ".codex" in str(path):
            raise OSError(28, "No space left on device")
        replace(unfinished, path)

    monkeypatch.setattr(os, "replace", full_disk)
    launch = switch(source, "--with", "codex")
    assert launch["via"] == "file" and "No space left" in launch["summary"] and launch["file"] in prompt_in(launch)
    assert not [path for path in (home / ".codex").rglob("*") if path.is_file()]
    assert len(list(home.rglob("handoff-*.txt"))) == len(list(home.rglob("*.toml"))) == 1


@pytest.mark.parametrize("ending", ["echo 'database is locked' >&2; exit 1", "echo 'Failed to read session data'"])
def test_a_failed_opencode_import_is_undone_and_falls_back(ending, home, project, programs, switch):
    put(programs / "opencode", f'#!/bin/sh\necho "$1 $2 $3" >> "$0.calls"\n{ending}\n')
    launch = switch(write_session("pi", home, project, "Build the shop.", "Begun."), "--with", "opencode")
    assert launch["via"] == "file" and "`opencode import` failed" in launch["summary"]
    assert re.fullmatch(r"import .*\nsession delete ses_\w+\n", (programs / "opencode.calls").read_text())


def test_opencode_starts_by_itself_only_when_its_model_is_known(home, project, switch):
    command = [write_session("pi", home, project, "Build the shop.", "Begun."), "--with", "opencode"]
    launch = switch(*command)
    assert launch["argv"] == ["opencode", "--session", launch["session"]] and launch["to_type"] == CARRY_ON
    put(home / ".local/state/opencode/model.json", {"recent": [{"providerID": "acme", "modelID": "big"}]})
    launch = switch(*command)
    assert launch["argv"][-1] == f"--prompt={CARRY_ON}" and not launch["to_type"]


def test_opencodes_own_config_variable_is_left_alone(home, project, monkeypatch, switch):
    command = [write_session("pi", home, project, "Build the shop.", "Begun."), "--with", "opencode"]
    monkeypatch.setenv("OPENCODE_CONFIG", "theirs.json")
    ((name, config),) = switch(*command)["env"].items()
    assert name == "OPENCODE_CONFIG_CONTENT" and "mcp" in json.loads(config)
    monkeypatch.delenv("OPENCODE_CONFIG")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", "{}")
    ((name, path),) = switch(*command)["env"].items()
    assert name == "OPENCODE_CONFIG" and "mcp" in json.loads(Path(path).read_text())


def test_a_real_log_grows_by_what_the_other_agent_added_and_no_more(home, project, cli, switch):
    log = shared("logs/claude-code/gitsync-rewind-0b0206eed178.jsonl")
    there = switch(log, "--with", "codex", "--via=file")
    before = json.loads(cli("import", log, "--json").out)["last_position"]
    write_session("codex", home, project, prompt_in(there), "Codex finished it.", read=Path(there["file"]))
    back = switch("--last", "codex", "--with", "claude-code")
    assert back["thread_id"] == there["thread_id"] and "Codex finished it." in back["text"]
    assert texts(cli, back["thread_id"], "--after", before) == ["Codex finished it."]


def test_the_summary_says_what_was_sent_and_left_out(tmp_path, switch):
    launch = switch(long_history(tmp_path / "long.json", 10), "--with", "pi", "--token-cap", 3000)
    left_out = sum(gap["last"] - gap["first"] + 1 for gap in launch["omitted"])
    assert left_out and left_out + len(launch["sent"]) == 30
    assert f"{len(launch['sent'])} items sent and {left_out} left out" in launch["summary"]
    assert f"{launch['used_tokens']:,} of 3,000 tokens" in launch["summary"]
    assert f"to read back: #{launch['omitted'][0]['first']}" in launch["summary"]
