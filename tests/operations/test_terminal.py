"""No command lets a thread's control characters reach a terminal raw."""

import argparse
import io
import json
import re
import sys
import unicodedata
from contextlib import redirect_stderr, redirect_stdout

import pytest

from handoff_service.cli import main
from tests.support.fake_model import fake_model

# Set the title, clear the screen in 7 and in 8 bits, go back over the line, and reverse the text.
CONTROLS = "mark\x1b]0;x\x07\x1b[2J\x9b2J\rover\x08\x7f\u202eend"
# An id may hold no control character, but may hold what reverses text.
NAME = "mark\u202eend"
OUR_PROGRESS_BAR = re.compile(r"\r\w+ [█░]+ +\d+%|\r\x1b\[K")
WRITE_ONLY_JSON = {"handoff serve", "handoff mcp"}


class Terminal(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO(), encoding="utf-8", newline="", write_through=True)

    def isatty(self):
        return True


def commands_of(parser):
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return {name for sub in groups[0].choices.values() for name in commands_of(sub)} if groups else {parser.prog}


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """Runs a command at a terminal, checks what it showed, and returns its output. `ran` has the commands' lines."""
    monkeypatch.setattr(main, "start_logging", lambda level: None)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, ok=True, quotes=True):
        monkeypatch.setattr(sys, "argv", ["handoff", *arguments])
        out, err, code = Terminal(), Terminal(), 0
        with redirect_stdout(out), redirect_stderr(err):
            try:
                main.main()
            except SystemExit as stop:
                code = stop.code
        output = out.buffer.getvalue().decode()
        text = output + OUR_PROGRESS_BAR.sub("", err.buffer.getvalue().decode())
        assert (code == 0) == ok and "[INTERNAL]" not in text, text
        assert not [c for c in text if c == "\u202e" or (unicodedata.category(c) == "Cc" and c not in "\n\t")], text
        assert "mark" in text or not quotes, text
        run.ran.append(f"handoff {' '.join(arguments)} ")
        return output

    run.ran = []
    with fake_model() as model:
        run.model = model
        monkeypatch.setenv("HANDOFF_SUMMARIES_UTILITY_MODEL", NAME)
        monkeypatch.setenv("HANDOFF_SUMMARIES_UTILITY_CONTEXT_WINDOW", "8000")
        monkeypatch.setenv("HANDOFF_SUMMARIES_UTILITY_BASE_URL", model.endpoint().base_url)
        yield run


def test_every_command_at_a_terminal(shown, tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": CONTROLS, "arguments": json.dumps({CONTROLS: 1})}}
    parts = [{"type": "text", "text": CONTROLS}, {"type": CONTROLS}, {"type": "file", "file": {"filename": CONTROLS}}]
    messages = [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": CONTROLS, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": f"{CONTROLS} " * 100},
        {"role": "assistant", "content": CONTROLS},
        {"role": "user", "content": CONTROLS},
    ]
    file = f"{CONTROLS}.json"
    (tmp_path / file).write_text(json.dumps(messages))
    thread = shown("import", file, "--title", CONTROLS, "--project", NAME).strip()
    target, project = ("--model", NAME, "--to", "anthropic"), ("--project", NAME)

    shown.model.default = CONTROLS
    shown("compact", thread, "--through=4")
    shown("knowledge", "add", *project, "--title", "Rule", CONTROLS, ok=False, quotes=False)
    entry = shown("knowledge", "add", *project, "--title", "Rule", "mark", quotes=False).strip()
    shown("keys", "create", "--tenant", NAME, "--name", NAME)
    shown.model.default = json.dumps(
        {"entries": [{"item": 1, "category": "trap", "title": CONTROLS, "text": CONTROLS}]}
    )
    for form in ((), ("--json",)):
        for arguments in (
            ("threads",),
            ("read", thread),
            ("read", thread, "--item=3"),
            ("search", thread, "over"),
            ("prepare", thread, *target, "--user-text", CONTROLS),
            ("context", thread, *target),
            ("continue", thread, "--with=codex", "--user-text", CONTROLS),
            ("export", thread),
            ("export", thread, "--markdown"),
            ("summaries", thread),
            ("knowledge", "list", *project),
            ("knowledge", "export", *project, f"{CONTROLS}.md"),
            ("keys", "list"),
        ):
            shown(*arguments, *form)
        for arguments in (
            ("logs",),
            ("handoffs", "list", thread),
            ("handoffs", "show", thread),
            ("knowledge", "import", *project, f"{CONTROLS}.md"),
            ("knowledge", "update", entry, "--text", "marked"),
            ("knowledge", "curate", thread),
            ("prune", thread, "--max-age-days=0", "--dry-run"),
        ):
            shown(*arguments, *form, quotes=False)
    context = json.loads(shown("context", thread, *target, "--json"))["context_id"]
    shown("report", "usage", thread, context, quotes=False)
    shown("report", "overflow", thread, context, *target, "--error", CONTROLS, ok=False, quotes=False)
    (tmp_path / file).write_text(json.dumps({"type": "compaction", "content": CONTROLS}))
    shown("checkpoints", "save", thread, file, *target, "--provider", NAME, quotes=False)
    shown("checkpoints", "list", thread)
    shown("checkpoints", "create", thread, *target, ok=False, quotes=False)
    shown("backup", f"{CONTROLS}.db")
    shown("keys", "revoke", json.loads(shown("keys", "list", "--json"))["keys"][0]["key_id"])

    shown("read", thread, "--item=3", "--raw", ok=False, quotes=False)
    for refused in (("read", NAME), ("read", thread, "--item", NAME), ("import", CONTROLS), ("threads", CONTROLS)):
        shown(*refused, ok=False)
    shown("knowledge", "delete", entry, quotes=False)
    shown("erase", thread, "--item=3", quotes=False)
    shown("delete", thread, quotes=False)

    missed = {name for name in commands_of(main.build_parser()) if not any(f"{name} " in line for line in shown.ran)}
    assert missed == WRITE_ONLY_JSON
