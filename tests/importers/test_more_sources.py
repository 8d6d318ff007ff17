"""The sources that are only read: Copilot CLI, Cursor, Qwen Code, Kimi CLI, Antigravity and ChatGPT."""

import io
import json
import zipfile

import pytest

from handoff_service.cli.main import build_parser
from handoff_service.config import Settings
from handoff_service.core.limits import Limits
from handoff_service.formats.importers import file_to_upload
from tests.importers.reading import load, saved
from tests.importers.test_fuzz import check, mutated
from tests.support.media import png
from tests.support.needs import shared
from tests.support.service import fails

U, A = "user_message", "assistant_message"


def copilot(kind, agent=None, **data):
    return {"type": kind, "data": data, "agentId": agent}


def cursor(role, *blocks):
    return {
        "role": role,
        "message": {"content": [{"type": "text", "text": it} if isinstance(it, str) else it for it in blocks]},
    }


def qwen(uuid, parent, kind, *parts, **fields):
    return {
        "uuid": uuid,
        "parentUuid": parent,
        "sessionId": "q",
        "type": kind,
        "message": {"parts": list(parts)},
        **fields,
    }


def kimi_said(said, kind="user"):
    message = {"role": "user", "content": [{"type": "text", "text": said}], "origin": {"kind": kind}}
    return {"type": "context.append_message", "message": message, "time": 5}


def kimi(kind, **event):
    return {"type": "context.append_loop_event", "event": {"type": kind, **event}}


def step(index, source, kind, content="", **fields):
    return {"step_index": index, "source": source, "type": kind, "status": "DONE", "content": content, **fields}


def chat(title, time, *messages):
    """Each message is (id, parent, role, content, further fields). The last one is shown."""
    nodes = {"root": {"message": None, "parent": None}}
    for key, parent, role, content, fields in messages:
        content = content if isinstance(content, dict) else {"content_type": "text", "parts": [content]}
        nodes[key] = {"parent": parent, "message": {"author": {"role": role}, "content": content, **fields}}
    return {"title": title, "update_time": time, "conversation_id": f"id-{time}", "mapping": nodes, "current_node": key}


BEANS = chat(
    "Beans",
    1_700_000_000,
    ("0", "root", "user", {"content_type": "user_editable_context", "user_instructions": "Be brief."}, {}),
    ("x", "0", "user", "Edited away.", {}),
    ("1", "0", "user", "When?", {}),
    ("2", "1", "assistant", {"content_type": "code", "text": "search('beans')"}, {"recipient": "web"}),
    ("3", "2", "tool", "After frost.", {}),
    ("4", "3", "tool", "In May.", {}),
    ("5", "4", "assistant", '\ue203In \ue200entity\ue202["month","May"]\ue201.\ue204 \ue200cite\ue202turn0\ue201', {}),
)
PEAS = chat("Peas\x1b[2J", 1_800_000_000, ("1", "root", "user", "And peas?", {}))
MAKE = {"command": "make"}
FAILED_MAKE = ("command", "make", "failed")
LOGS = {
    "copilot-cli": (
        [
            copilot("session.start", sessionId="c", context={"cwd": "/srv"}),
            copilot("system.message", content="You are Copilot."),
            copilot("user.message", content="Build.", transformedContent="<time/>Build."),
            copilot("user.message", content="A skill's text.", source="skill-pdf"),
            copilot(
                "assistant.message",
                content="On it.",
                toolRequests=[{"toolCallId": n, "name": "bash", "arguments": MAKE} for n in "12"],
            ),
            copilot("user.message", "worker", content="A sub-agent's task."),
            copilot(
                "tool.execution_complete", toolCallId="1", success=True, result={"content": "<exited with exit code 2>"}
            ),
            copilot("permission.completed", toolCallId="2", result={"feedback": "Not twice."}),
            copilot("tool.execution_complete", toolCallId="2", success=False, error={"message": "Refused"}),
            copilot("session.compaction_complete", summaryContent="So far."),
            copilot("session.error", message="429"),
        ],
        [
            (U, "Build."),
            (A, "On it."),
            FAILED_MAKE,
            FAILED_MAKE,
            (U, "Not twice."),
            ("summary", "So far."),
            ("error", "429"),
        ],
    ),
    "cursor": (
        [
            cursor("user", "<timestamp>Monday</timestamp>\n<user_query>\nBuild.\n</user_query>"),
            cursor("assistant", "On it.\n\n[REDACTED]", {"type": "tool_use", "name": "Shell", "input": MAKE}),
            cursor("assistant", "[REDACTED]"),
            cursor("assistant", "The key is [REDACTED] here."),
            {"type": "turn_ended", "status": "error", "error": "429"},
        ],
        [
            (U, "Build."),
            (A, "On it."),
            ("command", "make", "completed"),
            (A, "The key is [REDACTED] here."),
            ("error", "429"),
        ],
    ),
    "qwen-code": (
        [
            qwen(
                "1",
                None,
                "user",
                {"text": "Build @a."},
                {"text": "\n--- Content from referenced files ---"},
                {"text": "x"},
            ),
            qwen(
                "2",
                "1",
                "assistant",
                {"text": "Hm.", "thought": True},
                {"functionCall": {"id": "c", "name": "run_shell_command", "args": MAKE}},
            ),
            qwen(
                "3", "2", "tool_result", {"functionResponse": {"id": "c", "response": {"output": "no\nExit Code: 2"}}}
            ),
            qwen("4", "3", "user", {"text": "Rewound."}),
            qwen("5", "3", "system", subtype="rewind"),
            qwen("6", "5", "user", {"text": "A task ended."}, provenance="system", subtype="notification"),
            qwen(
                "7",
                "6",
                "system",
                subtype="chat_compression",
                systemPayload={"compressedHistory": [{"parts": [{"text": "So far."}]}]},
            ),
        ],
        [
            (U, "Build @a."),
            ("reasoning", "Hm."),
            FAILED_MAKE,
            ("tool_call", "notification", "completed"),
            ("summary", "So far."),
        ],
    ),
    "kimi-cli": (
        [
            {"type": "metadata", "protocol_version": "1.4", "created_at": 1},
            {"type": "turn.prompt", "input": [{"type": "text", "text": "Build."}]},
            kimi_said("Build."),
            kimi_said("Mind the plan.", "injection"),
            kimi("content.part", part={"type": "think", "think": "Hm."}),
            {"type": "permission.record_approval_result", "toolCallId": "c", "result": {"feedback": "Use just."}},
            kimi("tool.call", toolCallId="c", name="Bash", args=MAKE),
            kimi("tool.result", toolCallId="c", result={"output": "Refused", "isError": True}),
            kimi_said("Undone."),
            kimi("content.part", part={"type": "text", "text": "Undone too."}),
            {"type": "context.undo", "count": 1},
            {"type": "context.apply_compaction", "summary": "So far."},
        ],
        [(U, "Build."), ("reasoning", "Hm."), FAILED_MAKE, (U, "Use just."), ("summary", "So far.")],
    ),
    "antigravity": (
        [
            step(
                0,
                "USER_EXPLICIT",
                "USER_INPUT",
                "<USER_REQUEST>\nBuild.\n</USER_REQUEST>\n<MORE>x</MORE>",
                created_at=9,
            ),
            step(2, "MODEL", "RUN_COMMAND", "Created At: noon\n\n\t\tThe command failed with exit code: 2\n"),
            step(
                1,
                "MODEL",
                "PLANNER_RESPONSE",
                tool_calls=[
                    {"name": "run_command", "args": {"CommandLine": '"make"'}},
                    {"name": "write_to_file", "args": {"TargetFile": '"a"', "CodeContent": '"b"'}},
                ],
            ),
            step(3, "SYSTEM", "CHECKPOINT", "The earlier parts have been truncated."),
            step(4, "MODEL", "CODE_ACTION", "Created file"),
            step(5, "MODEL", "PLANNER_RESPONSE", "It fails."),
        ],
        [(U, "Build."), FAILED_MAKE, ("file_change", "+b", "completed"), (A, "It fails.")],
    ),
    "chatgpt": ([[BEANS]], [(U, "When?"), ("tool_call", "web", "completed"), (A, "In May.")]),
}


@pytest.mark.parametrize("format", LOGS)
def test_a_source_is_told_by_its_content_and_read(tmp_path, format):
    lines, outline = LOGS[format]
    read = load(saved(tmp_path, lines))
    assert (read.info.format, read.info.warnings, read.info.skipped) == (format, [], {})
    assert [line[:3] for line in read.outline] == outline


@pytest.mark.parametrize("format", LOGS)
def test_wrong_types(tmp_path, format):
    check(lambda lines: load(saved(tmp_path, lines)), LOGS[format][0], mutated)


async def test_a_log_that_grows_continues_its_thread(api, tmp_path):
    for format, (lines, outline) in LOGS.items():
        await api.import_log(saved(tmp_path, lines[:3]).read_bytes(), project=format)
        await api.import_log(saved(tmp_path, lines).read_bytes(), project=format)
        (thread,) = (await api.ListThreads(project=format))["threads"]
        assert thread["last_position"] == len(outline), format


def test_a_count_written_as_text_is_read(tmp_path):
    usage = {"inputOther": "90", "inputCacheRead": 10, "output": "5"}
    assert load(saved(tmp_path, [kimi("step.end", usage=usage)])).usage == [("", 100, 105)]


def test_steps_that_antigravity_cut_are_reported(tmp_path):
    read = load(saved(tmp_path, [step(0, "MODEL", "PLANNER_RESPONSE", "It", truncated_fields=["content"])]))
    assert "transcript_full.jsonl" in read.info.warnings[0]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


EXPORTS = {
    "json": json.dumps([BEANS, PEAS]).encode(),
    "zip": zipped({"chat.html": "", "conversations.json": [BEANS, PEAS], "shared_conversations.json": []}),
    "parts": zipped({"export/conversations-000.json": [BEANS], "export/conversations-001.json": [PEAS]}),
}


@pytest.mark.parametrize("form", EXPORTS)
async def test_an_export_lists_its_conversations_and_takes_a_choice(api, tmp_path, capsys, form):
    async def command(*options):
        arguments = build_parser().parse_args(["import", str(tmp_path / "export"), *options])
        await arguments.run(arguments, Settings(server=api.address))
        return capsys.readouterr()

    (tmp_path / "export").write_bytes(EXPORTS[form])
    with fails("INVALID_ARGUMENT", "holds 2 conversations.*--conversation"):
        await command()
    assert capsys.readouterr().err.splitlines() == [
        "   1  id-1800000000  2027-01-15  Peas\\u001b[2J",
        "   2  id-1700000000  2023-11-14  Beans",
    ]
    (thread,) = {(await command("--conversation", choice)).out.strip() for choice in ("id-1700000000", "beans", "2")}
    assert (await api.import_log(EXPORTS[form], conversation="Beans"))["thread_id"] == thread
    assert (await api.texts(thread))[0] == "When?"
    for choice, problem in (("leeks", "0 conversations match"), ("ea", "2 conversations match")):
        with fails("INVALID_ARGUMENT", problem):
            await api.import_log(EXPORTS[form], conversation=choice)


def picture(pointer, *words):
    part = {"content_type": "image_asset_pointer", "asset_pointer": pointer}
    return {"content_type": "multimodal_text", "parts": [part, *words]}


NOTES = {"metadata": {"attachments": [{"id": "file-N1", "name": "notes.txt", "mime_type": "text/plain"}]}}
DRAWN = [
    ("1", "root", "user", picture("file-service://file-A1", "Redraw this."), NOTES),
    ("2", "1", "tool", picture("sediment://file_00b2"), {}),
    ("3", "2", "user", picture("file-service://file-Gone", "And this."), {}),
]
MEDIA = {
    "file-A1-my-shed.png": png(1),
    "file-A12.png": png(2),
    "file-N1-notes.txt": b"Red roof.",
    "dalle-generations/file_00b2.dat": png(3, padding=50_000),
}


def contents(read):
    return [[it.data for it in item.attachments] for item in read.items]


def test_an_exports_zip_brings_the_chosen_conversations_files_and_no_others(tmp_path):
    (path := tmp_path / "export").write_bytes(zipped({"conversations.json": [chat("Shed", 5, *DRAWN), PEAS], **MEDIA}))
    wanted = [[png(1), b"Red roof."], [png(3, padding=50_000)], [b""]]
    assert contents(load(path, Limits(), None, "Shed")) == wanted
    upload = file_to_upload(path, tmp_path, Limits(), "Shed")
    assert contents(load(upload)) == wanted and png(2) not in upload.read_bytes()

    with fails("LIMIT_EXCEEDED", "conversation's files"):
        load(path, Limits(log_bytes=20_000), None, "Shed")


@pytest.mark.parametrize("fault", ["too large", "damaged"])
def test_a_file_that_cannot_be_kept_is_named_with_a_warning(tmp_path, fault):
    data = bytearray(zipped({"conversations.json": [chat("Shed", 5, *DRAWN)], **MEDIA}))
    limits = Limits(item_bytes=60_000, log_bytes=20_000) if fault == "too large" else Limits()
    if fault == "damaged":
        data[data.index(b"00b2.dat") + 30] ^= 1
    (path := tmp_path / "export").write_bytes(data)
    for read in (load(path, limits), load(file_to_upload(path, tmp_path, limits), limits)):
        assert contents(read) == [[png(1), b"Red roof."], [b""], [b""]]
        assert [warning.partition(":")[0] for warning in read.info.warnings] == ["file_00b2 is only named"]


async def test_a_thread_gains_an_exports_files_and_keeps_them(api):
    async def images():
        return str((await api.prepare(thread, user_text="Go on."))["payload"]).count("data:image/png;base64")

    export = [chat("Shed", 5, *DRAWN)]
    thread = (await api.import_log(json.dumps(export).encode()))["thread_id"]
    assert await images() == 0
    for data in (zipped({"conversations.json": export, **MEDIA}), json.dumps(export).encode()):
        again = await api.import_log(data)
        assert (again["thread_id"], again["last_position"], await images()) == (thread, 3, 2)

    edited = [chat("Shed", 5, *DRAWN, ("4", "2", "user", "No, paint it.", {}))]
    await api.import_log(json.dumps(edited).encode())
    texts = await api.texts(thread)
    assert (len(texts), texts[-1], await images()) == (3, "No, paint it.", 2)

    await api.import_log(json.dumps(export).encode().replace(b"file-A1", b"file-B"))
    assert await images() == 1

    restarted = [chat("Shed", 5, *DRAWN, ("5", "root", "user", picture("file-service://file-A12", "Other shed."), {}))]
    await api.import_log(json.dumps(restarted).encode())
    assert [text.partition("\n")[0] for text in await api.texts(thread)] == ["Other shed."]


async def test_an_archive_that_is_no_export_is_refused(api):
    for data, problem in ((zipped({"a": 1, "b": 2}), "no conversations.json"), (EXPORTS["zip"][:-30], "damaged")):
        with fails("UNREADABLE_LOG", problem):
            await api.import_log(data)


@pytest.mark.parametrize("format", LOGS)
def test_real_logs_are_understood(format):
    for path in shared(f"more-logs/{format}").iterdir():
        read = load(path)
        assert (read.info.format, read.info.warnings, read.info.skipped) == (format, [], {})
        assert read.texts(U) and not any(said.startswith("<") for said in read.texts(U))
        assert {call.status for call in read.calls} <= {"completed", "failed"}
