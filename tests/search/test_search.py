import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handoff_service.core.read.snippets import Matcher
from tests.support.needs import shared
from tests.support.service import assistant, command, fails, handoff_command, user

pytestmark = pytest.mark.both_stores

FILLER = "Nothing of note happens on this line, in the end.\n" * 400


async def hits(api, thread, query, **fields):
    return (await api.ThreadSearch(thread_id=thread, query=query, **fields))["items"]


async def positions(api, thread, query, **fields):
    return [hit["position"] for hit in await hits(api, thread, query, **fields)]


FINDS = [
    ("src/billing/invoice_store.py:12", ["src/billing/invoice_store.py", "invoice_store.py", "billing", "invoice"]),
    (r"C:\Users\dev\notes\todo.txt", [r"notes\todo.txt", "todo.txt", "notes"]),
    ("fetchUserProfile(id)", ["fetchUserProfile", "UserProfile", "profile", "fetch_user_profile", "user profile"]),
    ("MAX_RETRY_COUNT = 3", ["MAX_RETRY_COUNT", "retry", "maxRetryCount", "`MAX_RETRY_COUNT`", "MAX_RETR*"]),
    ("class HTTPServerError", ["HTTP", "ServerError", "httpservererror", "ServerErr"]),
    ("TypeError: cannot read 'length' of undefined", ["cannot read 'length'", '"TypeError: cannot"', "undefined read"]),
    ("commit 9fceb02d0ae598e95dc970b74767f19372d61af8", ["9fceb02", "9fceb02d0ae5"]),
    ("无法连接到数据库服务器", ["数据库", "连接", "库", "数据库 无法"]),
    ("設定ファイルが見つかりません", ["ファイル", "見つかりません", "設定"]),
    ("데이터베이스에 연결할 수 없습니다", ["데이터베이스", "연결"]),
    ("Größe des Cafés", ["größe", "CAFES", "Cafe\u0301s"]),
    ("he parsed twice", ["parsing", "parses twice"]),
    ("a ?? b 🎉", ["??", "🎉"]),
]


async def test_a_hit_is_first_and_its_offset_leads_to_the_match(api):
    thread = await api.thread(*(command("cat log", f"😀{FILLER}{text}\n{FILLER}") for text, _ in FINDS))
    for position, (text, queries) in enumerate(FINDS, 1):
        for query in queries:
            first = (await hits(api, thread, query))[0]
            assert first["position"] == position and text in first["snippet"], query
            read = await api.ThreadRead(thread_id=thread, item_id=first["item_id"], text_offset=first["text_offset"])
            assert read["items"][0]["text"].startswith(first["snippet"]), query


async def test_the_snippet_is_where_the_rare_words_meet(api):
    text = f"the connection is fine\n{FILLER * 3}the pool dropped a connection after the timeout\n{FILLER}"
    (hit,) = await hits(api, await api.thread(assistant(text)), "timeout in the connection pool")
    assert "pool dropped a connection after the timeout" in hit["snippet"]


async def test_closer_matches_come_first(api):
    texts = ["the cache", "stale, that cache", "Stale  Cache", f"{FILLER}a stale cache", "unrelated"]
    thread = await api.thread(*map(assistant, texts))
    assert await positions(api, thread, "stale cache") == [4, 3, 2, 1]
    assert await positions(api, thread, "stale cache", limit=1) == [4]


async def test_a_query_is_plain_text(api):
    thread = await api.thread(user("alpha"), user("beta"), user("alpha NOT beta"), user("git push --force"))
    for query in ['"', "'", "*", "-", "^", "(", "a:b", "NEAR(a b, 2)", "AND", "%", "\\", "\0", "{terms}: x", "[a-"]:
        assert all(hit["snippet"] for hit in await hits(api, thread, query))
    assert await hits(api, thread, "") == await hits(api, thread, " \n") == await hits(api, thread, ".*") == []
    assert (await positions(api, thread, "alpha NOT beta"))[0] == 3
    assert sorted(await positions(api, thread, "alpha -beta")) == [1, 2, 3]
    assert await positions(api, thread, "--force") == [4]
    with fails("LIMIT_EXCEEDED", "query"):
        await hits(api, thread, "word " * 100_000)


@given(st.text(), st.text(min_size=1, max_size=30).filter(str.strip), st.text(), st.text())
def test_a_snippet_is_the_text_at_its_offset(before, query, after, other):
    matcher = Matcher(query)
    assert matcher.literal(before + query + after)
    for text in (before + query + after, other * 50):
        offset, snippet = matcher.snippet(text)
        assert text.startswith(snippet, offset) and bool(snippet) == bool(text)


async def test_filters_and_limits(api):
    thought = {"kind": "ITEM_KIND_REASONING", "text": "deploy"}
    thread = await api.thread(user("deploy"), assistant("deploy"), command("deploy"), thought)
    for query in ("deploy", "eplo"):
        assert sorted(await positions(api, thread, query)) == [1, 2, 3]
        assert await positions(api, thread, query, role="ROLE_USER") == [1]
        assert sorted(await positions(api, thread, query, role="ROLE_ASSISTANT")) == [2, 3]
        assert await positions(api, thread, query, kinds=["ITEM_KIND_COMMAND"]) == [3]
        assert await positions(api, thread, query, kinds=["ITEM_KIND_COMMAND"], role="ROLE_USER") == []
        assert await positions(api, thread, query, kinds=["ITEM_KIND_REASONING"]) == []
    many = await api.thread(*(user(f"deploy {n}") for n in range(60)))
    assert [len(await hits(api, many, "deploy", limit=limit)) for limit in (0, 3, 10**6)] == [10, 3, 50]
    with fails("THREAD_NOT_FOUND"):
        await hits(api, "absent", "deploy")


async def test_what_an_item_holds_beside_its_text_is_found(api):
    call = {"name": "shell", "arguments": json.dumps({"cmd": "make", "workdir": "/srv/ledger_api"})}
    thread = await api.thread(user("See.", attachments=[{"name": "floor_plan.png"}]), command("make", call=call))
    for position, name in enumerate(["floor_plan.png", "ledger_api"], 1):
        (hit,) = await hits(api, thread, name)
        assert (hit["position"], hit["text_offset"]) == (position, 0) and name in hit["snippet"]


async def test_the_index_follows_updates_and_rollbacks(api):
    thread = await api.thread(command("make", "compiling", item_id="c", status="ITEM_STATUS_IN_PROGRESS"))
    await api.Append(thread_id=thread, items=[command("make", "linked", item_id="c"), user("linked, undone")])
    await api.RollBack(thread_id=thread, position=1)
    assert [await positions(api, thread, query) for query in ("compiling", "linked", "undone")] == [[], [1], []]


async def test_a_fork_searches_what_it_inherited_even_without_its_parent(api):
    parent = await api.thread(user("zebra before"), user("zebra after"))
    fork = (await api.ForkThread(thread_id=parent, position=1))["thread"]["thread_id"]
    await api.Append(thread_id=fork, items=[user("zebra in the fork")])
    second = (await api.ForkThread(thread_id=fork))["thread"]["thread_id"]
    assert {hit["snippet"] for hit in await hits(api, parent, "zebra")} == {"zebra before", "zebra after"}
    await api.DeleteThread(thread_id=parent)
    for thread in (fork, second):
        found = {(hit["thread_id"], hit["snippet"]) for hit in await hits(api, thread, "zebra")}
        assert found == {(thread, "zebra before"), (thread, "zebra in the fork")}


async def test_a_project_is_searched_only_on_request_and_never_with_a_read_token(api):
    home = await api.thread(user("zebra at home"), project="shop")
    sibling = await api.thread(user("zebra next door"), project="shop")
    await api.ForkThread(thread_id=home)
    await api.thread(user("zebra abroad"), project="bank")
    loose = [await api.thread(user("zebra alone")) for _ in range(2)]
    assert [hit["thread_id"] for hit in await hits(api, home, "zebra")] == [home]
    assert [hit["thread_id"] for hit in await hits(api, home, "zebra", whole_project=True)] == [home, sibling]
    assert [hit["thread_id"] for hit in await hits(api, loose[0], "zebra", whole_project=True)] == loose[:1]
    token = (await api.prepare(home, user_text="Go.", read_token_seconds=600))["read_token"]
    assert len(await hits(api, home, "zebra", secret=token)) == 1
    for fields in ({"thread": home, "whole_project": True}, {"thread": sibling}):
        with fails("PERMISSION_DENIED"):
            await hits(api, query="zebra", secret=token, **fields)


async def test_a_note_is_a_whole_hit_unless_items_are_asked_for(api):
    text = f"{'Some background. ' * 40}Deploy with zebractl."
    await api.AddEntry(project="shop", title="Deploying", text=text)
    thread = await api.thread(user("Hello."), project="shop")
    (hit,) = await hits(api, thread, "zebractl")
    assert hit["source"] == "HIT_SOURCE_KNOWLEDGE" and text in hit["snippet"]
    assert await hits(api, thread, "zebractl", role="ROLE_USER") == []
    call = {"name": "thread_search", "arguments": '{"query": "zebractl"}'}
    assert "\nproject note: " in (await api.AnswerToolCall(thread_id=thread, call=call))["text"]


def test_the_command_prints_where_to_read(tmp_path):
    log, db = tmp_path / "chat.json", ("--db", tmp_path / "h.db")
    log.write_text(json.dumps([{"role": "user", "content": f"{FILLER}use --no-cache\x1b[2J"}]))
    thread = json.loads(handoff_command("import", log, "--json", *db).stdout)["thread_id"]
    shown = handoff_command("search", *db, "--role", "user", "--", thread, "--no-cache").stdout
    assert shown == f"#1 user message, offset {len(FILLER)}\n    use --no-cache\\u001b[2J\n"
    assert json.loads(handoff_command("search", thread, "zebra", "--json", *db).stdout)["items"] == []


@pytest.mark.parametrize("name", ["claude-code-ccl-deep-manifest-a7da6a22", "pi-authgo-v3-7407a21c1092"])
async def test_the_facts_of_a_real_log_are_found(api, name):
    case = json.loads(shared(f"recall/cases/{name}.json").read_bytes())
    cut = case["cuts"][-1]
    thread = (await api.import_log(case["messages"][: cut["at"]]))["thread_id"]
    assert cut["facts"]
    for fact in cut["facts"]:
        assert any(fact in hit["snippet"] for hit in await hits(api, thread, fact, limit=5)), fact
