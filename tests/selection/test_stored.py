"""The selection of stored threads: its forms are read back, and older rows get it too."""

import json

import pytest

from handoff_service import fit, hand_off
from tests.selection.test_exchanges import DETAIL, PLAN, turns
from tests.selection.threads import assistant, call, user

HISTORY = [
    *user("Go."),
    *call("ask_user", "Port 8443", question="Which port?", options=DETAIL * 9),
    *call("ExitPlanMode", f"Approved:\n{PLAN}", plan=PLAN),
    *call("Write", "ok", file_path="src/queue.py", content=DETAIL * 9),
    *assistant(f"{DETAIL} Shall I go on?"),
    *user("yes"),
    *assistant("Run.\n```\n" + "make\n" * 900 + f"```\n1. Keep it. {DETAIL}\n2. Drop it. {DETAIL}\nWhich one?"),
    *user("do 2"),
    *turns(12),
]
FORMS = ("(opening only)", "(opening and end only)", "(excerpt)", "record of the work", "[the same plan again]")
FORMS += ("(parts only)", "]\\n```")


async def stored(api):
    thread = (await api.import_log(json.dumps(HISTORY).encode()))["thread_id"]
    return thread, await prepared(api, thread)


async def prepared(api, thread):
    target = {"model": "gpt-4o", "format": "openai-chat"}
    return (await api.PrepareHandoff(thread_id=thread, target=target, user_text="Next", token_cap=4_000))["payload"]


async def test_a_handoff_with_every_form_is_proven_and_continues_its_thread(api):
    thread, payload = await stored(api)
    assert all(form in payload for form in FORMS)
    before = await api.texts(thread)
    log = [*json.loads(payload)["messages"], *assistant("Carried on.")]
    assert (await api.import_log(json.dumps(log).encode()))["thread_id"] == thread
    assert await api.texts(thread) == [*before, "Next", "Carried on."]


def test_a_handoff_with_every_form_does_not_nest_without_a_store():
    first = hand_off(HISTORY, model="gpt-4o", to="openai-chat", user_text="Next", token_cap=4_000).payload["messages"]
    second = hand_off([*first, *assistant("Carried on.")], model="gpt-4o", to="text", user_text="More").payload["text"]
    assert second.count("Handoff of thread") == 1 and "¶" not in second
    assert "Files created, with the last write:\nsrc/queue.py" in second and "Port 8443" in second


@pytest.mark.both_stores
async def test_rows_with_the_features_of_an_earlier_release_give_the_same_handoff(api):
    thread, payload = await stored(api)
    async with api.service.store.write() as tx:
        await tx.connection.execute("UPDATE items SET gist = ?", b"\x01 the earlier format")
        await tx.connection.execute("UPDATE items SET chars = 9000, tokens = 3000 WHERE kind = 'plan'")
        keys = await tx.connection.fetch("SELECT key FROM threads")
    for (key,) in keys:
        api.service.forget(key)
    assert await prepared(api, thread) == payload


def test_a_context_gets_exchanges_and_the_record_where_it_has_no_summary():
    history = [*HISTORY, *turns(40), *user("Next")]
    text = json.dumps(fit(history, model="gpt-4o", to="openai-chat", context_window=32_000).payload)
    assert "(opening only)" in text and "Files created, with the last write:\\n#4 src/queue.py" in text
