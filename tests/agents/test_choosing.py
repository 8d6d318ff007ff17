"""Choosing the session and the agent: at a terminal, without one, and by what `handoff logs` prints."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.agents.sessions import WRITERS, put, write_session
from tests.support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("project")


def keep_only(programs, *names):
    for name in {"claude", "codex", "gemini", "opencode", "pi"} - set(names):
        (programs / name).unlink()


def at_a_terminal(*arguments):
    return Terminal([sys.executable, "-m", "handoff_service", "continue", *arguments], dict(os.environ))


def test_at_a_terminal_the_person_picks_and_the_agent_starts(home, project, programs):
    write_session("gemini-cli", home, project, "Paint the \x1b[2Jshop.", "Painted.")
    write_session("codex", home, project, "Build the shop.", "Begun.")
    keep_only(programs, "codex", "gemini", "pi")
    with at_a_terminal() as terminal:
        terminal.wait("Number [1]:")
        assert [line.split()[4:] for line in terminal.screen.split("\n")[1:3]] == [
            ["codex", "Build", "the", "shop."],
            ["gemini-cli", "Paint", "the", "\\u001b[2Jshop."],
        ]
        terminal.press("3\r2\r")
        terminal.wait("3  gemini-cli")
        assert "1  codex\n  2  pi\n" in terminal.screen and "opencode" not in terminal.screen
        terminal.press("2\r")
        terminal.wait(lambda: b'/pi", "--extension"' in terminal.output)
    (session,) = home.rglob("*.private/session.jsonl")
    assert "Painted." in session.read_text()


def test_giving_up_at_the_terminal_writes_nothing(home, project):
    write_session("codex", home, project, "Build the shop.", "Begun.")
    with at_a_terminal() as terminal:
        terminal.wait("which agent?")
        terminal.press("\x04")
        terminal.wait(lambda: terminal.status is not None)
        assert terminal.status == 130 and not (home / ".local").exists()


def test_without_a_terminal_the_newest_session_is_taken_and_nothing_is_asked(home, project, programs, cli, switch):
    assert "no agent's log" in cli("continue", status=1).err
    write_session("codex", home, project, "Build the shop.", "Begun.")
    newest = write_session("pi", home, project, "Paint the shop.", "Painted.")
    launch = switch("--with", "codex")
    assert "Painted." in launch["text"] and f"from pi: {newest}" in launch["summary"]
    assert "add --with and one of claude-code, codex, gemini-cli, opencode [" in cli("continue", status=1).err

    os.utime(launch["session"], (2e9, 2e9))  # written for Codex, and never opened
    keep_only(programs, "pi", "gemini")
    launch = switch()
    assert launch["agent"] == "gemini-cli" and f"from pi: {newest}" in launch["summary"]


def test_import_takes_the_last_log_of_one_agent_or_of_any(home, project, cli):
    logs = [write_session(agent, home, project, f"Hello {agent}.", "Hello.") for agent in ("codex", "pi")]
    threads = [cli("import", log).out for log in logs]
    assert [cli("import", "--last", *agent).out for agent in (["codex"], [])] == threads
    assert "required" in cli("import", status=2).err


def write_opencode_database(path, project):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("""
            CREATE TABLE session (id, directory, parent_id, time_updated);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, session_id, data);""")
        for n in (1, 2):
            part = json.dumps({"type": "text", "text": f"Stored {n}."})
            database.execute("INSERT INTO session VALUES (?, ?, NULL, ?)", (f"ses_{n}", str(project), 1.7e12 + n))
            database.execute("INSERT INTO message VALUES (?, ?, 1, ?)", (f"msg_{n}", f"ses_{n}", '{"role":"user"}'))
            database.execute("INSERT INTO part VALUES (?, ?, ?, ?)", (f"prt_{n}", f"msg_{n}", f"ses_{n}", part))


def test_import_takes_every_path_that_logs_prints(home, project, monkeypatch, cli, switch):
    for agent in WRITERS:
        write_session(agent, home, project, f"Hello {agent}.", "Hello.")
    database = home / ".local/share/opencode/opencode.db"
    write_opencode_database(database, project)

    def first_words(source):
        return cli("read", cli("import", source).out.strip(), "--item=1").out.strip()

    printed = [line.split(maxsplit=3)[3] for line in cli("logs").out.splitlines()[1:]]
    assert sorted(map(first_words, printed)) == sorted([*(f"Hello {a}." for a in WRITERS), "Stored 1.", "Stored 2."])
    listed = json.loads(cli("logs", "--json").out)["logs"]
    assert [log["source"] for log in listed] == printed and all(Path(log["path"]).exists() for log in listed)
    assert first_words(database) == "Stored 2."
    monkeypatch.chdir(home)
    assert len(set(map(first_words, printed))) == len(printed)
    assert "Stored 1." in switch(f"{database}#ses_1", "--with", "pi")["text"]
    assert "ses_3" in cli("import", f"{database}#ses_3", status=1).err


def test_a_refused_file_is_named(home, project, tmp_path, monkeypatch, cli):
    put(tmp_path / "notes.txt", "Not a log.")
    assert f"{tmp_path / 'notes.txt'}: " in cli("import", tmp_path / "notes.txt", status=1).err
    log = write_session("claude-code", home, project, "Build the shop.", "Begun.")
    monkeypatch.setenv("HANDOFF_LIMITS_LOG_BYTES", "100")
    assert f"handoff: {log}: " in cli("continue", "--with", "pi", status=1).err
