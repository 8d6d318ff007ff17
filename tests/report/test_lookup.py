"""Looking up handoffs: what their records tell, and how little they take."""

import json
import random
import shutil
from dataclasses import replace

import pytest

from handoff_service.core.handoff.account import WHYS
from handoff_service.rpc.codec import enum_names
from handoff_service.store.record_types import DELIVERIES
from handoff_service.v1.handoff_pb2 import Why
from tests.support.needs import ROOT
from tests.support.service import assistant, command, fails, running, user


async def look_up(api, prepared):
    return (await api.GetHandoff(thread_id=prepared["thread_id"], handoff_id=prepared["handoff_id"]))["handoff"]


def each(groups, field):
    """By position, a field of the item's group, without its enum's prefix."""
    return {at: it[field].split("_", 1 + (field == "reason"))[-1].lower() for it in groups for at in it["positions"]}


def chatter(count):
    return [
        say(f"Step {n} of the {say.__name__}. " + f"word{n} " * 60) for n in range(count) for say in (user, assistant)
    ]


@pytest.mark.both_stores
async def test_a_look_up_agrees_with_the_prepare_and_gives_the_reasons(api):
    thread = await api.thread(
        {"kind": "ITEM_KIND_SYSTEM_MESSAGE", "text": "Be brief."},
        user("Build a menu."),
        command("cat huge.log", "a line of the log\n" * 5000, exit_code=0),
        {"kind": "ITEM_KIND_REASONING", "text": "Hmm."},
        command("make test", "first run " * 100, exit_code=0),
        *chatter(30),
        command("make test", "ok", exit_code=0),
        assistant("Done."),
        user("And now?"),
    )
    prepared = await api.prepare(thread, token_cap=2000)
    await api.RecordDelivery(thread_id=thread, handoff_id=prepared["handoff_id"], state="DELIVERY_STATE_FAILED")
    await api.Append(thread_id=thread, items=[assistant("Later.")])
    found = await look_up(api, prepared)

    assert (found["model"], found["format"], found["state"]) == ("gpt-4o", "openai-chat", "DELIVERY_STATE_FAILED")
    assert found["budget"] == prepared["budget"] and found["create_time"] and found["also_sent"] == [1, 68]
    costs = {
        at: (it["why"], n) for it in found["selected"] for at, n in zip(it["positions"], it["tokens"], strict=True)
    }
    assert costs == {item["position"]: (item["why"], item["tokens"]) for item in prepared["items"]}
    treatments, reasons = each(found["omitted"], "treatment"), each(found["omitted"], "reason")
    assert len(treatments) == sum(it["item_count"] for it in prepared["omitted"])
    assert sorted(at for at in treatments if treatments[at] == "previewed") == prepared["previewed"]
    assert {at for at in treatments if treatments[at] == "pointed"} == {*prepared["pointed"]} - {*prepared["previewed"]}
    assert (reasons.pop(3), reasons.pop(5), set(reasons.values())) == ("too_large", "superseded", {"no_room"})
    assert each(found["not_considered"], "reason") == {4: "private"}

    by_recency = await look_up(api, await api.prepare(thread, token_cap=2000, policy="POLICY_RECENT"))
    assert each(by_recency["omitted"], "reason")[5] == "no_room"


async def test_a_delta_tells_what_its_target_held_from_what_it_was_never_given(api):
    thread, target = await api.thread(*chatter(20)), {"provider_thread_id": "b"}
    first = await api.prepare(thread, target, token_cap=1024)
    await api.RecordDelivery(thread_id=thread, handoff_id=first["handoff_id"], state="DELIVERY_STATE_DELIVERED")
    big = command("cat a", "text " * 5000), assistant("Its own.", provider_thread_id="b"), command("cat b", "x " * 9000)
    await api.Append(thread_id=thread, items=[*big, assistant("Elsewhere.")])
    found = await look_up(api, await api.prepare(thread, target, token_cap=1024))
    sent = {item["position"] for item in first["items"]}
    expected = {at: "held" if at in sent else "never_given" for at in range(1, 41)} | {42: "held"}
    assert each(found["not_considered"], "reason") == expected
    assert each(found["omitted"], "reason") == {41: "too_large", 43: "too_large"}

    async with api.service.store.write() as tx:  # as the first release recorded them
        key = (await tx.threads.lock("default", thread)).key
        records = await tx.records.all(DELIVERIES, key, "b")
        await tx.records.put(DELIVERIES, key, *(replace(it, account=None, selected=it.sent_whole) for it in records))
    found = await look_up(api, found)
    assert each(found["not_considered"], "reason") == expected
    assert each(found["omitted"], "reason") == {41: "unspecified", 43: "unspecified"}


async def test_items_that_were_erased_or_rolled_back_since_are_still_accounted_for(api):
    thread = await api.thread(*chatter(21))
    await api.RollBack(thread_id=thread, position=40)
    await api.Append(thread_id=thread, items=chatter(2))
    prepared = await api.prepare(thread, token_cap=1024, policy="POLICY_RECENT")
    before = await look_up(api, prepared)
    await api.EraseItem(thread_id=thread, item_id="#6")
    await api.RollBack(thread_id=thread, position=30)
    after = await look_up(api, prepared)
    assert after["state"] == "DELIVERY_STATE_SUPERSEDED"
    assert each(after["selected"], "why") == each(before["selected"], "why")
    reasons = each(after["omitted"], "reason")
    assert reasons.keys() == each(before["omitted"], "reason").keys() and not {41, 42} & reasons.keys()
    assert (reasons[6], reasons[8], reasons[32]) == ("changed", "no_room", "changed")


@pytest.mark.both_stores
async def test_the_list_is_paged_newest_first_across_targets(api):
    thread = await api.thread(user("Hi"), assistant("Hello"))
    assert (await api.ListHandoffs(thread_id=thread))["handoffs"] == []
    made = [await api.prepare(thread, {"provider_thread_id": name}) for name in ("", "b", "", "c")]
    first = await api.ListHandoffs(thread_id=thread, page_size=2)
    await api.prepare(thread)
    second = await api.ListHandoffs(thread_id=thread, page_size=2, page_token=first["next_page_token"])
    assert first["handoffs"] + second["handoffs"] == [await look_up(api, it) for it in reversed(made)]
    assert not second["next_page_token"]
    with fails("HANDOFF_NOT_FOUND"):
        await api.GetHandoff(thread_id=thread, handoff_id="h0")


async def test_a_record_stays_small_for_a_thread_of_many_small_items(api):
    rng = random.Random(1)
    kinds = [user, assistant, assistant, lambda text: command(f"cat f{rng.randrange(300)}.py", text)]
    texts = (" ".join(f"w{rng.randrange(500)}" for _ in range(rng.randrange(1, 15))) for _ in range(2000))
    thread = await api.thread(*(rng.choice(kinds)(text) for text in texts))
    before = len(await api.export(thread))
    prepared = await api.prepare(thread, user_text="What of w17 and f3.py?")
    assert len(prepared["items"]) > 300 and prepared["omitted"]
    assert len(await api.export(thread)) - before < 1000


async def test_a_record_of_the_first_release_lists_with_what_it_has(tmp_path):
    release = ROOT / "tests/store/releases/0.1.0"
    records = json.loads((release / "shop.json").read_bytes())["records"]
    (record,) = (it["value"] for it in records if it["shelf"] == "handoff")
    async with running(shutil.copy(release / "handoff.db", tmp_path)) as api:
        (found,) = (await api.ListHandoffs(thread_id="shop"))["handoffs"]
    assert (found["handoff_id"], found["state"]) == (record["handoff_id"], "DELIVERY_STATE_DELIVERED")
    assert each(found["selected"], "why") == dict.fromkeys(record["selected"], "unspecified")
    assert found["provider_thread_id"] == "b" and "budget" not in found


async def test_pruned_items_are_accounted_for(tmp_path):
    async with running(shutil.copy(ROOT / "tests/store/releases/0.1.0/handoff.db", tmp_path)) as api:
        found = await look_up(api, await api.prepare("long", token_cap=1024))
    assert each(found["not_considered"], "reason")[2] == "pruned"
    groups = found["selected"] + found["omitted"] + found["not_considered"]
    assert sorted([*each(groups, "why"), *found["also_sent"]]) == list(range(1, found["last_position"] + 1))


def test_stored_marks_keep_their_meaning():
    assert dict(enumerate(WHYS, 1)) == enum_names(Why.DESCRIPTOR)
