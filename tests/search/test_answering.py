"""What lets one search answer a question, and that the tools answer alike with and without a store."""

import json
import re

import pytest

from handoff_service import fit
from tests.search.test_search import FILLER, hits, positions
from tests.support.needs import shared
from tests.support.service import assistant, command, handoff_command, user


async def ask(api, thread, name="thread_search", **arguments):
    call = {"name": name, "arguments": json.dumps(arguments)}
    return (await api.AnswerToolCall(thread_id=thread, call=call, target={"model": "gpt-4o"}))["text"]


def listed(text):
    return [int(n) for n in re.findall(r"^#(\d+) ", text, re.MULTILINE)]


async def test_a_snippet_reaches_past_the_match_and_ends_with_a_line(api):
    text = f"{FILLER}About the staging port: {'we went back and forth, ' * 25}and chose 8443.\n{FILLER}"
    thread = await api.thread(assistant(text))
    for query in ("staging port", "port for staging"):
        (hit,) = await hits(api, thread, query)
        assert "chose 8443." in hit["snippet"] and text.startswith(f"{hit['snippet']}\n", hit["text_offset"])
        assert hit["total_chars"] == len(text)
    (hit,) = await hits(api, thread, "staging port", snippet_chars=80)
    assert "staging port" in hit["snippet"] and len(hit["snippet"]) <= 100


@pytest.mark.both_stores
async def test_near_copies_give_way_and_the_newest_is_still_shown(api):
    retries = [command("deploy", f"try {n} of job {n * 7919:07x}: connection refused") for n in range(40)]
    cause = command("journalctl -u db", f"connection refused, since the disk is full\n{FILLER}")
    thread = await api.thread(*retries[:20], cause, *retries[20:])
    found = await positions(api, thread, "connection refused")
    assert len(found) == 10 and {21, 41} <= set(found[:3])
    distinct = await hits(api, thread, "connection refused", distinct=True)
    assert len(distinct) <= 3 and len(distinct[0]["similar"]) == 5
    answer = await ask(api, thread, query="connection refused")
    assert "the disk is full" in answer and "try 39 " in answer and "near copies: #" in answer


async def test_a_corrected_number_is_not_hidden_as_a_copy(api):
    thread = await api.thread(user("Use port 8443."), user("Use port 9443."))
    answer = await ask(api, thread, query="port")
    assert "9443" in answer and ("8443" in answer or "near copies: #1" in answer)


async def test_a_hit_names_the_words_that_matched(api):
    thread = await api.thread(user("parsing the invoices"), user("an invoice total"))
    found = await hits(api, thread, "parse invoice zebra")
    assert [hit["matched"] for hit in found] == [["parse", "invoice"], ["invoice"]]
    assert "(matched: parse invoice)" in await ask(api, thread, query="parse invoice zebra")


@pytest.mark.both_stores
async def test_an_exact_phrase_and_the_newest_first(api):
    texts = ["stale cache", "the cache is stale", f"{FILLER}Stale\ncache", "only a cache", "unstale caches"]
    thread = await api.thread(*map(assistant, texts))
    assert await positions(api, thread, "stale cache", exact=True) == [1, 3]
    assert await positions(api, thread, "tale cach", exact=True) == [5, 3, 1]
    assert await positions(api, thread, "stale cache", newest_first=True) == [3, 2, 1]
    assert await positions(api, thread, "stale cache", newest_first=True, exact=True, limit=1) == [3]
    assert await positions(api, thread, "is zebra only", newest_first=True) == [4, 2]
    assert listed(await ask(api, thread, query="stale cache", exact="true", newest_first=True)) == [3, 1]
    assert await ask(api, thread, query="cache stale", exact=True) == "No match. Try without exact."


@pytest.mark.both_stores
async def test_the_newest_is_found_behind_more_matches_than_are_read(api):
    thread = await api.thread(*[user("deploy")] * 600, assistant(f"{FILLER}deploy"))
    assert await positions(api, thread, "deploy", newest_first=True, limit=3) == [601, 600, 599]


async def test_a_model_can_ask_for_one_kind(api):
    thread = await api.thread(user("deploy"), assistant("deploy"), command("deploy"))
    for arguments, expected in [
        ({"kind": "assistant"}, [2]),
        ({"kind": "Tool"}, [3]),
        ({"kinds": ["user_message", "command"]}, [1, 3]),
        ({"role": "assistant"}, [2, 3]),
        ({"kind": None}, [1, 2, 3]),
    ]:
        assert sorted(listed(await ask(api, thread, query="deploy", **arguments))) == expected
    for wrong in ({"kind": "reasoning"}, {"role": "tool"}):
        assert 'must be "user"' in await ask(api, thread, query="deploy", **wrong)


async def test_a_model_does_not_find_its_own_calls(api):
    def own(name, output=""):
        call = {"name": name, "arguments": '{"query": "staging port"}'}
        return {"kind": "ITEM_KIND_TOOL_CALL", "call": call, "output": output}

    said = user("The port for staging is 8443.")
    thread = await api.thread(said, own("thread_search"), own("mcp__handoff__thread_read", said["text"]))
    assert listed(await ask(api, thread, query="staging port")) == [1]
    assert sorted(await positions(api, thread, "staging port")) == [1, 2, 3]


async def test_the_whole_record_of_the_work_is_read_like_an_item(api):
    changes = [{"kind": "ITEM_KIND_FILE_CHANGE", "paths": [f"src/m{n}.py"], "change": "+x"} for n in range(300)]
    thread = await api.thread(user("Go."), *changes, command("make", "error: no rule", exit_code=2))
    pieces, offset = [], 0
    while offset is not None:
        read = await api.ThreadRead(thread_id=thread, item_id="work", text_offset=offset, max_chars_per_item=1000)
        pieces.append(read["items"][0]["text"])
        offset = read["items"][0].get("next_text_offset")
    record = "".join(pieces)
    assert len(pieces) > 1 and "error: no rule" in record and all(f"m{n}.py" in record for n in range(300))
    assert record in await ask(api, thread, "thread_read", item_id="work")
    await api.RollBack(thread_id=thread, position=1)
    assert "No work is on record" in await ask(api, thread, "thread_read", item_id="work")
    named = await api.thread(user("Mine.", item_id="work"))
    assert (await api.ThreadRead(thread_id=named, item_id="work"))["items"][0]["text"] == "Mine."


def test_the_command_takes_the_options(tmp_path):
    log, db = tmp_path / "chat.json", ("--db", tmp_path / "h.db")
    log.write_text(json.dumps([{"role": "user", "content": text} for text in ("old port", "port, old", "old port")]))
    thread = json.loads(handoff_command("import", log, "--json", *db).stdout)["thread_id"]
    shown = handoff_command("search", thread, "old port", "--exact", "--newest-first", "--distinct", *db).stdout
    assert shown == "#3 user message, offset 0, near copies: #1\n    old port\n"


async def test_the_library_answers_as_the_server_does(api):
    case = json.loads(shared("recall/cases/claude-code-ccl-deep-manifest-a7da6a22.json").read_bytes())
    messages = case["messages"][:208]
    thread = (await api.import_log(messages))["thread_id"]
    fitted = fit(messages, model="gpt-4o", to="openai-chat")
    assert fitted.read("work") in fitted.answer("thread_read", {"item_id": "work"})
    searches = [{"query": query} for query in ("tar", "tests pass coverage", "zebra", "MAX_RETR", "which archives?")]
    searches += [{"query": "git commit", "newest_first": True}, {"query": "zip file", "exact": True, "kind": "tool"}]
    reads = [{}, {"item_id": 5, "text_offset": 3}, {"item_id": "#3-#9"}, {"from_tail": True}, {"item_id": "#9999"}]
    reads += [{"item_id": "work"}]
    for name, calls in (("thread_search", searches), ("thread_read", reads)):
        for arguments in calls:
            assert fitted.answer(name, arguments) == await ask(api, thread, name, **arguments), arguments
