import json
import os
import re
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from handoff_service.core.errors import HandoffError
from handoff_service.core.limits import Limits
from handoff_service.formats.discovery import FINDABLE, export_log, find_logs
from handoff_service.usecases.agents.logs import recent_logs
from tests.importers.reading import SAMPLES, load, records

PROJECT = Path("/srv/menu")
(EXPORT,) = records(SAMPLES["opencode"])


def put(path, text, modified=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    os.utime(path, (modified, modified))
    return path


def sample(name, old="", new=""):
    return SAMPLES[name].read_text("utf-8").replace(old, new)


def opencode_database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE session (id, parent_id, directory, title, version, time_updated)")
        db.execute("CREATE TABLE message (id, session_id, time_created, data)")
        db.execute("CREATE TABLE part (id, message_id, session_id, data)")
        sessions = [("ses_1", None, "/srv/menu"), ("ses_2", "ses_1", "/srv/menu"), ("ses_3", None, "/srv/other")]
        db.executemany("INSERT INTO session VALUES (?, ?, ?, 'Empty menu', '1.4.1', 1772355600000)", sessions)
        for message in reversed(EXPORT["messages"]):
            info = dict(message["info"])
            name = info.pop("id")
            db.execute("INSERT INTO message VALUES (?, 'ses_1', 0, ?)", (name, json.dumps(info)))
            parts = [(f"prt_{n}", name, json.dumps(part)) for n, part in enumerate(message["parts"])]
            db.executemany("INSERT INTO part VALUES (?, ?, 'ses_1', ?)", parts)
    return path


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "a home?"
    claude, codex = home / ".claude/projects/-srv-menu", home / ".codex/sessions/2026/03/01"
    gemini = home / ".gemini/tmp" / sha256(b"/srv/menu").hexdigest() / "chats"
    put(claude / "s-1.jsonl", sample("claude-code"), 4)
    put(claude / "agent-1.jsonl", sample("claude-code", '"sessionId"', '"isSidechain": true, "sessionId"'))
    put(claude / "same-folder-name.jsonl", sample("claude-code", "/srv/menu", "/srv.menu"))
    put(codex / "rollout-1.jsonl", sample("codex"), 3)
    put(codex / "rollout-2.jsonl", sample("codex", "/srv/menu", "/srv/other"))
    put(codex / "rollout-3.jsonl", sample("codex", '"id": "c-1"', '"source": {"subagent": "review"}'))
    put(codex / "rollout-4.jsonl", "damaged")
    put(home / ".pi/agent/sessions/--srv-menu--/1.jsonl", sample("pi"), 2)
    put(gemini / "session-1.jsonl", sample("gemini-cli"))
    put(gemini / "session-2.jsonl", sample("gemini-cli", '"main"', '"subagent"'))
    opencode_database(home / ".local/share/opencode/opencode.db")
    return home


def test_each_agents_own_log_is_found_newest_first_and_can_be_read(home, tmp_path):
    before = {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}
    found = find_logs(home, PROJECT, {})
    assert [log.agent for log in found] == ["opencode", "claude-code", "codex", "pi", "gemini-cli"]
    for log in found:
        assert load(export_log(log, tmp_path)).events == load(SAMPLES[log.agent]).events
        assert log.size_bytes > 0
    assert {path: path.read_bytes() for path in home.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("agent", "variable", "folder"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude"),
        ("codex", "CODEX_HOME", ".codex"),
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent"),
        ("pi", "PI_CODING_AGENT_SESSION_DIR", ".pi/agent/sessions/--srv-menu--"),
        ("opencode", "XDG_DATA_HOME", ".local/share"),
        ("opencode", "OPENCODE_DB", ".local/share/opencode/opencode.db"),
        ("gemini-cli", "GEMINI_CLI_HOME", ""),
    ],
)
def test_an_agents_variable_moves_its_folder(home, tmp_path, agent, variable, folder):
    assert [log.agent for log in find_logs(tmp_path, PROJECT, {variable: str(home / folder)})] == [agent]


def test_one_agent_may_be_chosen(home):
    assert [[log.agent for log in find_logs(home, PROJECT, {}, agent)] for agent in FINDABLE] == [[a] for a in FINDABLE]
    with pytest.raises(HandoffError, match="choose one of claude-code"):
        find_logs(home, PROJECT, {}, "emacs")


def test_geminis_named_folders_and_opencodes_files(tmp_path):
    put(tmp_path / ".gemini/tmp/menu/.project_root", "/srv/menu\n")
    put(tmp_path / ".gemini/tmp/menu/chats/session-1.jsonl", sample("gemini-cli"))
    storage = tmp_path / ".local/share/opencode/storage"
    put(storage / "session/global/ses_1.json", json.dumps(EXPORT["info"]))
    for message in EXPORT["messages"]:
        name = message["info"]["id"]
        put(storage / f"message/ses_1/{name}.json", json.dumps(message["info"]))
        for number, part in enumerate(message["parts"]):
            put(storage / f"part/{name}/prt_{number}.json", json.dumps(part))
    gemini, opencode = find_logs(tmp_path, PROJECT, {})
    assert gemini.agent == "gemini-cli"
    assert load(export_log(opencode, tmp_path)).events == load(SAMPLES["opencode"]).events


def test_damaged_storage_names_the_way_round_and_leaves_nothing(home, tmp_path):
    (found,) = find_logs(home, PROJECT, {}, "opencode")
    found.path.write_text("not a database")
    with pytest.raises(HandoffError, match="opencode export ses_1"):
        export_log(found, tmp_path)
    assert list(tmp_path.iterdir()) == [home]


def test_the_newest_log_is_one_in_which_something_was_said(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(tmp_path))
    for age, text in enumerate(["<command-name>/clear</command-name>", "Build a menu."]):
        record = {"type": "user", "uuid": "u", "cwd": str(tmp_path), "message": {"content": text}}
        put(folder / f"{age}.jsonl", json.dumps(record), modified=10 - age)
    assert next(recent_logs("claude-code", Limits())).found.path == folder / "1.jsonl"
