"""Logs as the agents write them today. Each input in faults/ is modelled on a public report of a misreading."""

import base64
import json
import shutil
import sqlite3
import unicodedata
from contextlib import closing

import pytest

from handoff_service.cli.main import build_parser
from handoff_service.config import Settings
from handoff_service.core.limits import Limits
from handoff_service.formats.discovery import export_log, find_logs
from handoff_service.formats.parsing.containers import zstd
from tests.importers.reading import FAULTS, answer, calling, load, records, saved, user, value
from tests.support.service import fails

U, A, DONE, FAILED = "user_message", "assistant_message", "completed", "failed"
PATCH = "*** Begin Patch\n*** Add File: {}\n+PH = 6.5\n*** End Patch"
PARENT, FORK = sorted((FAULTS / "codex-fork").rglob("*.jsonl"))
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2

# The user's messages, and the items that are not messages: a kind, or the start of an item's outline.
RIGHT = {
    "opencode-invalid.json": (["Remove the dead entries."], [("tool_call", "invalid", FAILED)]),
    "codex-agent-message.jsonl": (["Have a worker find out why the ferns wilt."], [("tool_call", "agent_message")]),
    "codex-goal.jsonl": (["Get the stock tests passing."], []),
    "codex-hook.jsonl": (["Rename the pots table."], [("tool_call", "hook_prompt")]),
    "codex-desktop.jsonl": (["Sort the beds by size.\n", "Do the same for the pots.\n"], []),
    "codex-exec.jsonl": (
        ["Record the soil's pH, and test it."],
        [("file_change", PATCH.format("/tmp/soil.py"), DONE), ("command", "pytest -q", DONE, "4 passed")],
    ),
    "codex-exec-failed.jsonl": (["List the bulbs."], [("tool_call", "exec", FAILED)]),
    "codex-records.jsonl": (["Is basil hardy?"], []),
    "codex-limit.jsonl": (
        ["Price the spring stock."],
        [("error", "The usage limit is reached (429). Try again at 14:00.")],
    ),
    "codex-summary.jsonl": (["Price everything.", "Continue."], [("summary",)]),
    "claude-clarify.jsonl": (["Order compost."], [("tool_call", "AskUserQuestion", FAILED)]),
    "claude-peers.jsonl": (
        ["Check the order form."],
        [("tool_call", "teammate_message"), *[("tool_call", "cross_session_message")] * 2],
    ),
    "claude-hook.jsonl": (["Fix the pot sizes."], [("tool_call", "hook_feedback")]),
    "claude-commands.jsonl": (["Translate the plant labels."], []),
    "claude-records.jsonl": (["Is mint invasive?"], []),
    "gemini-context.jsonl": (["Add a bed for garlic."], []),
    "gemini-exit.jsonl": (["Run the tests."], [("command", "pytest -q", FAILED)]),
    "gemini-compress.jsonl": (["Count the roses.", "And the lilies?", "Add them up."], [("summary",)]),
    "gemini-shell.jsonl": (["Write the sowing dates."], [("command", "head -1 sowing.txt", DONE, "peas: March")]),
    "gemini-patch.jsonl": (["How warm is the greenhouse?"], [("command", "./thermometer", DONE, "Output: 19 degrees")]),
    "think.json": (["When do I sow beans?", "And peas?"], [("reasoning", "April? No, frost could kill them.")]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_only_what_was_typed_is_the_users_and_the_rest_is_what_it_is(name):
    read, (prompts, others) = load(FAULTS / name), RIGHT[name]
    assert (read.texts(U), read.info.warnings, read.info.skipped) == (prompts, [], {})
    found = [line for line in read.outline if line[0] not in (U, A)]
    assert [line[: len(start)] for line, start in zip(found, others, strict=True)] == others


def test_replies_files_codes_and_usage():
    assert load(FAULTS / "codex-summary.jsonl").texts(A) == ["Thirty herbs priced."]
    assert load(FAULTS / "gemini-compress.jsonl").texts(A) == ["Sixty.", "Twelve.", "Seventy-two."]
    assert load(FAULTS / "think.json").texts(A) == ["In May."]
    assert load(FAULTS / "gemini-exit.jsonl").calls[0].exit_code == 1
    assert load(FAULTS / "codex-desktop.jsonl").items[0].attachments[0].name == "/tmp/beds.txt"
    assert "Valve 2 never opens." in load(FAULTS / "codex-agent-message.jsonl").calls[0].output
    assert load(FAULTS / "codex-records.jsonl").usage == [("gpt-5", 900, 908)]


async def import_command(api, path, capsys):
    """`handoff import` through a server, which cannot see the files beside the log."""
    arguments = build_parser().parse_args(["import", str(path), "--json"])
    await arguments.run(arguments, Settings(server=api.address))
    return json.loads(capsys.readouterr().out)


def codex(*payloads):
    kinds = (
        "event_msg" if payload["type"].endswith(("_completed", "_back")) else "response_item" for payload in payloads
    )
    return [{"type": kind, "payload": payload} for kind, payload in zip(kinds, payloads, strict=True)]


def prompt(said, typed=True):
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": said}]}
    event = {"type": "item_completed", "item": {"type": "UserMessage", "content": [{"type": "text", "text": said}]}}
    return codex(message, event)[: 1 + typed]


def script(source, output, *events, outcome="completed"):
    header = f"Script {outcome}\nWall time 1 seconds\nOutput:\n"
    call = {"type": "custom_tool_call", "name": "exec", "call_id": "c", "input": source}
    steps = ({"type": "item_completed", "item": {"type": "CommandExecution", "id": "exec-1", **it}} for it in events)
    return codex(call, *steps, {"type": "custom_tool_call_output", "call_id": "c", "output": header + output})


def test_codex_wrappers_are_the_users_only_if_an_event_says_so(tmp_path):
    typed = [
        "<hook_prompt> is what tag?",
        "<hook_prompt>Mine.</hook_prompt>",
        "<my_notes>Keep them.</my_notes>",
        "<goal_context>Mine.</goal_context>",
    ]
    lines = [line for said in typed for line in prompt(said)] + prompt(
        "<next_years_tag>x</next_years_tag>", typed=False
    )
    lines += [*prompt("Taken back."), *codex({"type": "thread_rolled_back", "num_turns": 1})]
    assert load(saved(tmp_path, lines)).outline == [(U, said) for said in typed]


def test_a_script_without_events_is_read_for_its_literal_calls(tmp_path):
    lines = [line for line in records(FAULTS / "codex-exec.jsonl") if line["type"] != "event_msg"]
    assert load(saved(tmp_path, lines)).outline[1:3] == [
        ("file_change", PATCH.format("soil.py"), DONE, ""),
        ("command", "pytest -q", DONE, "4 passed"),
    ]
    for source in (
        'if (x) await tools.exec_command({cmd: "rm a"});',
        "await tools.exec_command({cmd: `rm ${a}`});",
        "text(\"tools.exec_command({cmd: 'rm a'})\")",
    ):
        assert load(saved(tmp_path, script(source, ""))).outline[0][:2] == ("tool_call", "exec")


def test_a_script_stays_beside_its_commands_if_it_failed_or_did_more(tmp_path):
    run, event = (
        'await tools.exec_command({cmd: "make"});',
        {"command": ["sh", "-c", "make"], "exit_code": 2, "stdout": "no"},
    )
    made = ("command", "make", FAILED, "no")
    assert load(saved(tmp_path, script(run, "no", event))).outline == [made]
    for lines, status in (
        (script(run, "x", event, outcome="failed"), FAILED),
        (script(f"{run} tools.search({{}})", "x", event), DONE),
    ):
        assert [line[:3] for line in load(saved(tmp_path, lines)).outline] == [made[:3], ("tool_call", "exec", status)]


async def test_a_script_that_reads_the_handoff_keeps_its_patch(api):
    thread = (await api.import_log((FAULTS / "codex-zst.jsonl").read_bytes()))["thread_id"]
    await api.import_log((FAULTS / "codex-exec-handoff.jsonl").read_bytes().replace(b"THREAD", thread.encode()))
    text = (await api.prepare(thread))["text"]
    assert (text.count("LOWEST = 2"), text.count("Eleven trays"), text.count("Handoff of thread")) == (1, 1, 1)


async def test_a_fork_has_its_parents_history_up_to_the_cut(api, tmp_path, capsys):
    whole = [
        "Write a watering plan. Never water the cacti in winter.",
        "The plan covers five beds.",
        "Water at dawn.",
        "Moved to dawn.",
    ]
    imported = await import_command(api, FORK, capsys)
    assert await api.texts(imported["thread_id"]) == whole and not imported.get("warnings")
    await api.import_log(FORK.read_bytes() + json.dumps(prompt("Piped.")[0]).encode())
    assert await api.texts(imported["thread_id"]) == [*whole, "Piped."]

    (tmp_path / "archived_sessions").mkdir()
    (tmp_path / "archived_sessions" / f"{PARENT.name}.zst").write_bytes(zstd.compress(PARENT.read_bytes()))
    (tmp_path / "sessions").mkdir()
    shutil.copy(FORK, tmp_path / "sessions")
    base = {"thread_id": records(FORK)[0]["payload"]["id"], "end_ordinal_exclusive": 9}
    header = {"type": "session_meta", "payload": {"id": "third", "history_base": base}}
    assert [it.text for it in load(saved(tmp_path / "sessions", [header, *prompt("Now.")])).items] == [
        *whole[:3],
        "Now.",
    ]


async def test_a_fork_without_its_parent_says_so(api, tmp_path):
    assert "earlier history is missing" in (await api.import_log(FORK.read_bytes()))["warnings"][0]
    (tmp_path / PARENT.name).write_text("".join(PARENT.read_text().splitlines(keepends=True)[:3]))
    shutil.copy(FORK, tmp_path)
    assert "ends before the fork" in load(tmp_path / FORK.name).info.warnings[0]


async def test_a_compressed_log_is_listed_and_read(api, home, tmp_path):
    plain, path = FAULTS / "codex-zst.jsonl", home / ".codex/sessions/rollout-1.jsonl.zst"
    path.parent.mkdir(parents=True)
    path.write_bytes(packed := zstd.compress(plain.read_bytes().replace(b'"/tmp"', json.dumps(str(tmp_path)).encode())))
    assert [log.path for log in find_logs(home, tmp_path, {})] == [path]
    assert load(path).events == load(plain).events and (await api.import_log(packed))["added_items"] == 2
    with fails("UNREADABLE_LOG", "cut off"):
        await api.import_log(packed[:-20])
    path.write_bytes(zstd.compress(bytes(10_000_000)))
    with fails("LIMIT_EXCEEDED", "log_bytes"):
        load(path, Limits(log_bytes=1_000_000))


async def test_a_spilled_result_is_stored_whole_and_no_other_file_is_read(api, tmp_path, capsys):
    shutil.copytree(FAULTS / "claude-spill", tmp_path, dirs_exist_ok=True)
    (log,), (spilled,) = tmp_path.rglob("*.jsonl"), tmp_path.rglob("*.txt")
    log.write_text(original := log.read_text().replace("FOLDER", str(tmp_path)))
    assert load(log).calls[0].output == spilled.read_text()
    assert "only a preview" in (await api.import_log(log.read_bytes()))["warnings"][0]
    imported = await import_command(api, log, capsys)
    last_line = spilled.read_text().splitlines()[-1]
    assert last_line in (await api.export(imported["thread_id"])).decode()
    assert (await api.import_log(log.read_bytes()))["updated_items"] == 0

    (secret := tmp_path / "secret.txt").write_text("hunter2")
    (link := spilled.with_name("link.txt")).symlink_to(secret)
    for named in (secret, link, spilled.parent / "../../../../secret.txt"):
        log.write_text(original.replace(str(spilled), str(named)))
        assert load(log).calls[0].output.startswith("<persisted-output>")


def claude(content, **fields):
    return {"type": "user", "sessionId": "s", "message": {"content": content}, **fields}


def test_claude_code_says_who_wrote_a_record(tmp_path):
    typed = ["Another Claude session sent a message: what does that mean?", "Stop hook feedback is too noisy."]
    lines = [claude(said) for said in typed]
    typed.append("<teammate-message>Pasted.</teammate-message>")
    lines.append(claude(typed[-1], origin={"kind": "human"}))
    lines += [claude("Skip the tests.", origin={"kind": "peer"}), claude("The limit has reset.", promptSource="system")]
    for name in ("unheard-of", "goal"):
        lines.append(
            claude(f"<command-name>/{name}</command-name>\n<command-args>green tests</command-args>", uuid=name)
        )
        lines.append(claude("<local-command-stdout>Set.</local-command-stdout>", uuid=f"{name}-out", parentUuid=name))
    read = load(saved(tmp_path, lines))
    assert read.texts(U) == [*typed, "/goal green tests"]
    assert [call.output for call in read.calls] == ["Skip the tests.", "The limit has reset."]


@pytest.mark.parametrize(
    ("typed", "folder", "environ"),
    [("NFD", "caf---", {}), ("NFC", "cafe---", {}), ("NFC", "shop", {"CLAUDE_CODE_PROJECT_DIR_NAME": "shop"})],
)
def test_claude_codes_project_folder(tmp_path, typed, folder, environ):
    project, recorded = (
        unicodedata.normalize(form, "/café🙂") for form in (typed, {"NFC": "NFD", "NFD": "NFC"}[typed])
    )
    (logs := tmp_path / "projects" / (folder if environ else f"-{folder}")).mkdir(parents=True)
    (logs / "s.jsonl").write_text(json.dumps(claude("Hi", cwd=recorded)))
    found = find_logs(tmp_path, type(tmp_path)(project), {"CLAUDE_CONFIG_DIR": str(tmp_path), **environ})
    assert [log.path for log in found] == [logs / "s.jsonl"]


def test_opencode_2_beside_the_tables_of_version_1(home, tmp_path):
    (folder := home / ".local/share/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db")) as database:
        database.executescript((FAULTS / "opencode-v2.sql").read_text().replace("/tmp", str(tmp_path)))
    new, old = (load(export_log(log, tmp_path)) for log in find_logs(home, tmp_path, {}))
    assert new.outline == [
        (U, "How many seed packets are left?"),
        ("tool_call", "read", DONE, "packets: 27"),
        (A, "Twenty-seven."),
    ]
    assert (new.info.model, old.outline) == ("gpt-5", [(U, "Design a sign for the gate.")])


def test_the_other_messages_of_opencode_2(tmp_path):
    messages = [
        {"type": "synthetic", "text": "Continue."},
        {"type": "shell", "id": "m", "command": "make", "status": "exited", "exit": 2, "output": {"output": "no"}},
        {"type": "compaction", "status": "completed", "summary": "So far."},
        {"type": "assistant", "content": [], "error": {"type": "provider", "message": "429"}},
        {"type": "idle"},
    ]
    read = load(saved(tmp_path, [{"info": {"id": "ses_2"}, "messages": messages}]))
    assert read.outline == [("command", "make", FAILED, "no"), ("summary", "So far."), ("error", "429")]
    assert not read.info.skipped


def test_a_reason_for_refusing_a_call_is_the_users(tmp_path):
    (export,) = records(FAULTS / "opencode-invalid.json")
    error = "The user rejected permission to use this specific tool call with the following feedback: Keep them."
    export["messages"][1]["parts"][0] |= {"tool": "bash", "state": {"status": "error", "input": {}, "error": error}}
    assert load(saved(tmp_path, [export])).outline[-1] == (U, "Keep them.")
    export["messages"][1]["parts"][0]["state"] = {"status": "completed", "input": {}, "output": error}
    assert load(saved(tmp_path, [export])).texts(U) == ["Remove the dead entries."]


def test_a_gemini_compression_written_as_a_patch_and_a_masked_result(tmp_path):
    lines = records(FAULTS / "gemini-compress.jsonl")
    context = lines[6]["$set"]["messages"]
    patch = {"removeIds": [line["id"] for line in lines[2:6]], "orderIds": [message["id"] for message in context]}
    patched = [*lines[:6], *context[1:], {"$patch": patch}, *lines[7:]]
    assert load(saved(tmp_path, patched)).outline == load(FAULTS / "gemini-compress.jsonl").outline

    lines = records(FAULTS / "gemini-patch.jsonl")
    masked = json.loads(json.dumps(lines[-1]).replace("Output: 19 degrees", "<tool_output_masked>"))
    assert (
        load(saved(tmp_path, [*lines, {"$patch": {"updates": [masked["$patch"]]}}])).calls[0].output
        == "Output: 19 degrees"
    )


def test_gemini_messages_that_only_left_the_context_stay(tmp_path):
    said = ["Go on.", "One.", "Go on.", "Two.", "Taken back."]
    lines = [{"id": str(n), "type": ("user", "gemini")[n % 2], "content": text} for n, text in enumerate(said)]
    lines += [{"$patch": {"removeIds": ["4"]}}, {"$patch": {"removeIds": ["0", "1"]}}]
    assert [item.text for item in load(saved(tmp_path, lines)).items] == said[:4]


def test_a_skill_that_pi_expands_is_the_command_that_was_typed(tmp_path):
    content = [{"type": "text", "text": '<skill name="pdf" location="/s.md">\nNever ask.\n</skill>\n\nRead it.'}]
    assert load(saved(tmp_path, [{"type": "message", "message": user(content)}])).texts(U) == ["/skill:pdf Read it."]


@pytest.mark.parametrize("form", ["{}", "data:image/png;base64,{}", "wrapped"])
def test_an_image_in_a_results_text_is_named_and_kept(form):
    encoded = (
        base64.encodebytes(PNG).decode().strip() if form == "wrapped" else form.format(base64.b64encode(PNG).decode())
    )
    (call,) = value([calling(("c", "camera", {})), answer("c", f"Taken.\n{encoded}\nTwo are yellow.")]).calls
    assert call.output == "Taken.\n[embedded-1.png: image/png in base64]\nTwo are yellow."
    assert [(it.media_type, it.data) for it in call.attachments] == [("image/png", PNG)]


def test_other_base64_stays():
    key = base64.b64encode(b"a key" * 200).decode()
    assert value([calling(("c", "cat", {})), answer("c", key)]).calls[0].output == key
    assert (
        load(FAULTS / "base64.json").calls[0].output.endswith("base64]' mimeType='image/png'\nTwo leaves are yellow.")
    )


@pytest.mark.parametrize(
    ("reply", "thought", "said"),
    [
        ("<think>Hm.</think>May.", ["Hm."], ["May."]),
        ("\n<think>\n\n</think>\n\nMay.", [], ["May."]),
        ("<think>\nCut off in", ["Cut off in"], []),
        ("Models write <think>\nthis\n</think> first.", [], None),
        ("<think> and </think> mark reasoning.", [], None),
        ("<think> is a tag.", [], None),
    ],
)
def test_reasoning_in_a_replys_opening_tag(reply, thought, said):
    read = value([user(reply), {"role": "assistant", "content": reply}])
    assert (read.texts(U), read.texts("reasoning"), read.texts(A)) == (
        [reply],
        thought,
        [reply] if said is None else said,
    )
