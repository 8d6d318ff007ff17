import json

import pytest

from handoff_service.v1.threads_pb2 import EXPORT_FORMAT_MARKDOWN
from tests.support.needs import shared_logs
from tests.support.service import assistant, fails, running, user


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def record(uuid, parent, role, content):
    message = {"id": f"m{uuid}", "role": role, "content": content, "model": "claude-sonnet-4-5"}
    usage = {"usage": {"input_tokens": 100 * int(uuid), "output_tokens": 5}} if role == "assistant" else {}
    return {"type": role, "sessionId": "s1", "uuid": uuid, "parentUuid": parent, "message": message | usage}


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


SESSION = [
    record("1", None, "user", "Build it."),
    record("2", "1", "assistant", [{"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "make"}}]),
    record("3", "2", "user", [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]),
    record("4", "3", "assistant", [{"type": "text", "text": "Built."}]),
    record("5", "4", "user", "Ship it."),
]


def changes(imported):
    return imported["added_items"], imported["updated_items"], imported["undone_items"]


async def test_a_log_that_has_grown_adds_only_the_new_part(api):
    imports = [await api.import_log(jsonl(SESSION[:lines])) for lines in (2, 5, 5, 2)]
    assert list(map(changes, imports)) == [(2, 0, 0), (2, 1, 0), (0, 0, 0), (0, 0, 0)]
    assert len({imported["thread_id"] for imported in imports}) == 1 and "later state" in imports[3]["warnings"][0]
    (provider,) = (await api.GetThread(thread_id=imports[0]["thread_id"]))["provider_threads"]
    assert (provider["agent"], provider["native_id"], provider["usage"]["used_tokens"]) == ("claude-code", "s1", 405)


async def test_a_rewind_since_the_last_import_undoes_the_abandoned_branch(api):
    thread = (await api.import_log(jsonl(SESSION)))["thread_id"]
    rewound = await api.import_log(jsonl([*SESSION, record("6", "4", "user", "Test it.")]))
    assert changes(rewound) == (1, 0, 1) and (await api.texts(thread))[2:] == ["Built.", "Test it."]
    assert changes(await api.import_log(jsonl(SESSION))) == (1, 0, 1)
    assert (await api.texts(thread))[2:] == ["Built.", "Ship it."]


async def test_message_lists_that_only_start_alike_are_separate_threads(api):
    lists = [
        chat("Hi", "Hello"),
        chat("Hi", "Hello", "More"),
        chat("Hi", "Hey"),
        chat("Hi", "Hello"),
        chat("Hi", "Hey"),
    ]
    first, grown, other, shorter, other_again = [(await api.import_log(each))["thread_id"] for each in lists]
    assert first == grown and other == other_again and len({first, other, shorter}) == 3
    assert await api.texts(shorter) == ["Hi", "Hello"]


async def test_import_continues_a_named_thread(api):
    thread = await api.thread(user("earlier"))
    for _ in range(2):
        await api.import_log(chat("Hi", "Hello"), thread_id=thread)
    assert await api.texts(thread) == ["earlier", "Hi", "Hello"]
    with fails("THREAD_NOT_FOUND"):
        await api.import_log(chat("Hi"), thread_id="missing")


async def test_the_same_log_in_two_projects_is_two_threads(api):
    shop, docs, again = [(await api.import_log(jsonl(SESSION), project=p))["thread_id"] for p in ("a", "b", "a")]
    assert shop == again != docs


@pytest.mark.parametrize("log", [jsonl(SESSION), chat("Hi", "Hello")], ids=["session", "list"])
async def test_a_second_thread_and_an_option_without_effect_are_reported(api, log):
    plain, second, again = [await api.import_log(log, project=project) for project in ("", "shop", "shop")]
    assert plain["warnings"] == again["warnings"] == [] and plain["thread_id"] in second["warnings"][0]
    named = await api.import_log(log, thread_id=plain["thread_id"], project="shop", title="New")
    assert ["keeps its project" in named["warnings"][0], "keeps its title" in named["warnings"][1]] == [True, True]
    assert (await api.import_log(chat("Hi", "Hey"), project="blog"))["warnings"] == []


async def test_a_rollback_outlasts_another_import_which_says_so(api):
    thread = (await api.import_log(jsonl(SESSION)))["thread_id"]
    await api.RollBack(thread_id=thread, position=1)
    again = await api.import_log(jsonl(SESSION))
    assert changes(again) == (0, 0, 0) and "leaves out 3 of the log's items" in again["warnings"][0]
    assert changes(await api.import_log(jsonl(SESSION), thread_id=await api.thread())) == (4, 0, 0)


async def test_an_export_takes_the_project_and_title_that_are_given(api):
    exported = await api.export(await api.thread(user("a"), project="shop", title="Old"))
    for added in (1, 0):
        assert (await api.import_log(exported, thread_id="copy", project="blog", title="New"))["added_items"] == added
    thread = (await api.GetThread(thread_id="copy"))["thread"]
    assert (thread["project"], thread["title"]) == ("blog", "New")
    with fails("THREAD_EXISTS"):
        await api.import_log(exported, project="blog")


async def test_what_is_not_understood_is_reported(api):
    imported = await api.import_log(jsonl([*SESSION, {"type": "hologram", "sessionId": "s1"}]) + b'{"type": "us')
    assert list(imported["skipped"].values()) == [1] and "cut off" in imported["warnings"][0]


@pytest.mark.parametrize("content", [b"", b"plain words", b"\x89PNG\0\xff", b'{"name": "package"}'])
async def test_a_file_that_is_no_log_leaves_nothing(api, content):
    with fails("UNREADABLE_LOG"):
        await api.import_log(content)
    assert (await api.ListThreads())["threads"] == []


async def test_an_export_restores_without_loss(api, tmp_path):
    thread = (await api.import_log(jsonl(SESSION), project="shop"))["thread_id"]
    await api.Append(thread_id=thread, runs=[{"run_id": "r"}], items=[assistant("\0🙂", run_id="r"), user("gone")])
    await api.RollBack(thread_id=thread, position=5)
    target = {"provider_thread_id": "p"}
    handoff_id = (await api.prepare(thread, target, user_text="Next.", request_id="r1"))["handoff_id"]
    await api.RecordDelivery(thread_id=thread, handoff_id=handoff_id, state="DELIVERY_STATE_DELIVERED")
    exported = await api.export(thread)
    async with running(tmp_path / "other.db") as other:
        reformatted = json.dumps(json.loads(exported), indent=2, sort_keys=True).encode("utf-16")
        assert [(await other.import_log(reformatted))["added_items"] for _ in range(2)] == [6, 0]
        assert await other.export(thread) == exported
        assert (await other.prepare(thread, target, user_text="Next."))["items"] == []
        assert changes(await other.import_log(jsonl(SESSION))) == (0, 0, 0)
        with fails("THREAD_EXISTS"):
            await other.import_log(exported)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-20], "damaged"),
        (lambda data: data.replace(b'"position":2', b'"position":3'), "item 2 is missing"),
        (lambda data: data.replace(b'"user_message"', b"7"), "kind must be one of"),
        (lambda data: data.replace(b'"handoff_export":1', b'"handoff_export":99'), "newer release"),
    ],
)
async def test_a_damaged_export_is_refused_whole(api, damage, cause):
    exported = await api.export(await api.thread(user("a"), assistant("b")))
    with fails("UNREADABLE_LOG", cause):
        await api.import_log(damage(exported), thread_id="copy")
    assert len((await api.ListThreads())["threads"]) == 1


async def test_a_markdown_export_keeps_text_as_text(api):
    exported = await api.export(await api.thread(user("```\n# Not a heading")), format=EXPORT_FORMAT_MARKDOWN)
    assert exported.decode().endswith("## #1 user\n\n````text\n```\n# Not a heading\n````\n")


@pytest.mark.parametrize("path", shared_logs("claude-code", "codex", "pi"))
async def test_a_real_log_imported_as_it_grows_gives_the_same_thread(tmp_path, path):
    lines = path.read_bytes().splitlines(keepends=True)[:400]
    async with running(tmp_path / "handoff.db") as api:
        whole = (await api.import_log(b"".join(lines), project="whole"))["thread_id"]
        for share in (2, 3, 4):
            grown = (await api.import_log(b"".join(lines[: len(lines) * share // 4]), project="grown"))["thread_id"]
        pages = [(await api.ListItems(thread_id=thread, page_size=1_000))["items"] for thread in (whole, grown)]
    expected, found = ([item | {"position": 0} for item in page] for page in pages)
    assert found == expected != []


async def test_an_upload_that_is_refused_in_mid_write_gets_the_servers_reason(api):
    log = json.dumps([{"role": "user", "content": "word " * 4_000_000}]).encode()
    for _ in range(10):
        with fails("THREAD_NOT_FOUND"):
            await api.import_log(log, thread_id="absent")
