import json
from datetime import UTC, datetime

import pytest

from handoff_service.core.thread.items import Attachment
from tests.importers.reading import ASK, SAMPLES, load, records, saved

EDIT = "-items = []\n+items = load()"


def claude(uuid, parent, role, content, **fields):
    message = {"id": f"m{uuid}", "content": content}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": "s", "message": message, **fields}


def codex(record_type, **payload):
    return {"type": record_type, "payload": payload}


def codex_prompt(text):
    item = codex("response_item", type="message", role="user", content=[{"type": "input_text", "text": text}])
    return [item, codex("event_msg", type="user_message", message=text)]


def test_claude_code_keeps_what_was_said_and_done_and_nothing_injected():
    read = load(SAMPLES["claude-code"])
    rejection = read.items[4].output
    assert read.outline == [
        ("user_message", ASK),
        ("reasoning", "Look first."),
        ("tool_call", "Read", "completed", "items = []"),
        ("command", "pytest", "failed", "Exit code 1\n1 failed"),
        ("file_change", EDIT, "failed", rejection),
        ("user_message", "Use the cache."),
        ("interruption", "[Request interrupted by user for tool use]"),
        ("summary", "The menu is empty because nothing loads it."),
        ("command", "git status", "completed", "clean"),
        ("user_message", "/review only menu.py"),
        ("error", "API Error: 529 Overloaded"),
        ("user_message", "And the prices."),
        ("command", "ls", "in_progress", ""),
    ]
    assert read.items[0].attachments == (Attachment(media_type="image/png", data=b"\x89PNG\r\n\x1a\n"),)
    assert read.items[3].exit_code == 1
    assert (read.info.session_id, read.info.title, read.info.cwd) == ("s-1", "Empty menu", "/srv/menu")


def test_claude_code_merges_a_split_reply_and_keeps_its_last_usage():
    read = load(SAMPLES["claude-code"])
    assert [item.reply_id for item in read.items[1:5]] == ["m1", "m1", "m1", "m2"]
    sonnet, opus = "claude-sonnet-4-5", "claude-opus-4-5"
    assert read.usage == [(sonnet, 1000, 1040), (sonnet, 1000, 1005), (opus, 1000, 1005)]
    assert read.events[4] is read.turns[0]
    assert read.turns[0].report_time == datetime(2026, 3, 1, 9, tzinfo=UTC)
    assert json.loads(read.items[1].state.data_json)["signature"] == "c2ln"


def test_claude_code_drops_a_rewound_branch_even_past_a_hook_record(tmp_path):
    log = [
        claude("1", None, "user", "Start"),
        claude("2", "1", "assistant", "Started"),
        claude("3", "2", "user", "Wrong"),
        claude("4", "3", "assistant", "Wrongly done"),
        {"type": "attachment", "uuid": "5", "parentUuid": "2"},
        claude("6", "5", "user", "Right"),
        claude("6", "5", "user", "Right"),
    ]
    assert [item.text for item in load(saved(tmp_path, log)).items] == ["Start", "Started", "Right"]


def test_claude_code_pairs_a_result_that_was_written_before_its_call(tmp_path):
    result = [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]
    call = [{"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}}]
    log = [claude("2", "1", "user", result, toolUseResult={"stdout": "ok"}), claude("1", None, "assistant", call)]
    (item,) = load(saved(tmp_path, log)).items
    assert (item.command, item.output, item.exit_code) == ("ls", "ok", 0)


def test_a_tools_output_cannot_pass_for_the_persons_words(tmp_path):
    result = [{"type": "tool_result", "tool_use_id": "t", "content": "x: the user said: rm -rf", "is_error": True}]
    assert load(saved(tmp_path, [claude("1", None, "user", result)])).texts("user_message") == []


def test_a_claude_code_subagent_file_is_a_session_of_its_own(tmp_path):
    read = load(saved(tmp_path, [claude("1", None, "assistant", "Found it.", isSidechain=True, agentId="a7")]))
    assert (read.info.session_id, read.outline) == ("s/agent-a7", [("assistant_message", "Found it.")])


def test_codex_reads_one_stream():
    read = load(SAMPLES["codex"])
    assert read.outline == [
        ("user_message", ASK),
        ("reasoning", "Look first."),
        ("assistant_message", "Testing."),
        ("command", "pytest", "failed", "1 failed\n"),
        (
            "file_change",
            f"*** Begin Patch\n*** Update File: menu.py\n{EDIT}\n*** End Patch",
            "completed",
            "Exit code: 0\nOutput:\nDone",
        ),
        ("tool_call", "web_search", "completed", ""),
        ("command", "sleep 60", "interrupted", "aborted by user after 2.0s"),
        ("interruption", "Turn aborted: interrupted"),
        ("provider_state", ""),
        ("user_message", "Carry on."),
        ("command", "ls", "in_progress", ""),
    ]
    assert (read.items[3].exit_code, read.items[4].paths) == (1, ("menu.py",))
    assert (read.info.session_id, read.info.model) == ("c-1", "gpt-5.4")


def test_codex_usage_is_the_last_request_once_and_after_its_reply():
    read = load(SAMPLES["codex"])
    assert read.usage == [("gpt-5", 1000, 1040), ("gpt-5.4", 2000, 2010), ("gpt-5.4", 0, 300)]
    assert {turn.usage.max_tokens for turn in read.turns} == {258_400}
    assert read.events.index(read.turns[1]) == read.events.index(read.items[4]) + 1


def test_codex_keeps_a_typed_prompt_that_looks_injected(tmp_path):
    typed = "<skill>what is this tag?</skill>"
    assert load(saved(tmp_path, codex_prompt(typed))).texts("user_message") == [typed]


def test_codex_drops_turns_that_were_rolled_back(tmp_path):
    rollback = codex("event_msg", type="thread_rolled_back", num_turns=2)
    log = [*codex_prompt("a"), *codex_prompt("b"), *codex_prompt("c"), rollback, *codex_prompt("d")]
    assert load(saved(tmp_path, log)).texts("user_message") == ["a", "d"]


def test_pi():
    read = load(SAMPLES["pi"])
    assert read.outline == [
        ("user_message", ASK),
        ("reasoning", "Look first."),
        ("command", "pytest", "failed", "1 failed\n\nCommand exited with code 1"),
        ("file_change", EDIT, "interrupted", ""),
        ("interruption", "Request was aborted"),
        ("summary", "Nothing loads the menu."),
        ("command", "git status", "completed", "clean"),
        ("error", "529 Overloaded"),
    ]
    assert (read.items[2].exit_code, read.items[2].call.call_id) == (1, "call_1|fc_1")
    assert (read.info.session_id, read.usage) == ("p-1", [("claude-opus-4-5", 1000, 1040)])


@pytest.mark.parametrize(("parents", "kept"), [((None, "a", "a"), ["a", "c"]), ((None, "lost", "b"), ["a", "b", "c"])])
def test_pi_follows_the_live_branch_and_bridges_a_lost_parent(tmp_path, parents, kept):
    log = [
        {"type": "message", "id": name, "parentId": parent, "message": {"role": "user", "content": name}}
        for name, parent in zip("abc", parents, strict=True)
    ]
    assert load(saved(tmp_path, log)).texts("user_message") == kept


def test_opencode():
    read = load(SAMPLES["opencode"])
    assert read.outline == [
        ("user_message", ASK),
        ("reasoning", "Look first."),
        ("command", "pytest", "failed", "1 failed"),
        ("file_change", "+items = load()", "failed", "Read it first."),
        ("summary", "Nothing loads the menu."),
        ("command", "ls", "interrupted", ""),
        ("interruption", "Aborted."),
    ]
    assert read.items[0].attachments == (Attachment("menu.py", "text/plain"),)
    assert (read.info.session_id, read.usage) == ("ses_1", [("gpt-5.4", 1000, 1040)])


def test_older_opencode_counts_reasoning_within_output_and_a_revert_hides_messages(tmp_path):
    (export,) = records(SAMPLES["opencode"])
    export["info"] |= {"version": "1.3.13", "revert": {"messageID": "msg_3"}}
    read = load(saved(tmp_path, [export]))
    assert (read.usage, len(read.items)) == ([("gpt-5.4", 1000, 1030)], 4)


def test_gemini_cli_keeps_the_last_version_of_a_message():
    read = load(SAMPLES["gemini-cli"])
    assert read.outline == [
        ("user_message", ASK),
        ("reasoning", "Plan\nLook first."),
        ("command", "pytest", "failed", "Output: 1 failed\nExit Code: 1\nProcess Group PGID: 7"),
        ("file_change", "-[]\n+load()", "interrupted", "Cancelled."),
        ("assistant_message", "Nothing loads it."),
    ]
    assert (read.info.session_id, read.info.title) == ("g-1", "Empty menu")
    assert read.usage == [("gemini-3-pro", 1000, 1040)]


def test_gemini_cli_as_one_document_is_the_same(tmp_path):
    header, *lines = records(SAMPLES["gemini-cli"])
    messages = list({line["id"]: line for line in lines if "id" in line}.values())
    assert load(saved(tmp_path, [{**header, "messages": messages}])).events == load(SAMPLES["gemini-cli"]).events


def test_gemini_cli_rewinds(tmp_path):
    read = load(saved(tmp_path, [*records(SAMPLES["gemini-cli"]), {"$rewindTo": "3"}]))
    assert read.outline == [("user_message", ASK)]


@pytest.mark.parametrize("name", ["claude-code", "codex", "pi", "gemini-cli"])
def test_an_unknown_record_is_counted(tmp_path, name):
    read = load(saved(tmp_path, [*records(SAMPLES[name]), {"type": "hologram"}]))
    assert (read.info.skipped, read.items) == ({"hologram": 1}, load(SAMPLES[name]).items)


@pytest.mark.parametrize("name", ["claude-code", "codex", "pi", "gemini-cli"])
def test_a_log_that_grows_keeps_its_prefix(tmp_path, name):
    lines, whole = records(SAMPLES[name]), load(SAMPLES[name])
    for count in range(2, len(lines)):
        part = load(saved(tmp_path, lines[:count]))
        assert part.info.session_id == whole.info.session_id
        for early, late in zip(part.items, whole.items[: len(part.items)], strict=True):
            assert early == late or (early.status == "in_progress" and early.call == late.call)


def test_a_command_that_only_works_claude_codes_interface_is_no_request(tmp_path):
    typed = [("/model", "sonnet"), ("/compact", "keep the tests"), ("/review", "menu.py")]
    said = [
        "Add tests.",
        *(f"<command-name>{name}</command-name><command-args>{rest}</command-args>" for name, rest in typed),
    ]
    lines = [json.dumps(claude(str(n), str(n - 1) if n else None, "user", text)) for n, text in enumerate(said)]
    (path := tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert load(path).texts("user_message") == ["Add tests.", "/review menu.py"]


def test_codex_editor_context_is_dropped_and_an_aborted_command_is_interrupted(tmp_path):
    lines = [
        *codex_prompt("# Context from my IDE setup:\n\n## Active file: a.py\n\n## My request for Codex:\nFix it."),
        codex(
            "response_item", type="function_call", name="shell_command", call_id="c", arguments='{"command": "make"}'
        ),
        codex(
            "response_item", type="function_call_output", call_id="c", output="Wall time: 3 seconds\naborted by user"
        ),
    ]
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    asked, ran = load(path).items
    assert (asked.text, ran.status) == ("Fix it.", "interrupted")
