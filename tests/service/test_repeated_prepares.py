"""What a handoff leaves in the store, and what a repeated request gets."""

import pytest

from handoff_service import hand_off
from handoff_service.store.record_types import DELIVERIES, DELIVERY_TOTALS
from tests.support.service import TARGET, assistant, command, fails, user


async def thread_key(api, thread):
    async with api.service.store.read() as tx:
        return (await tx.threads.get("default", thread)).key


async def test_fifty_handoffs_under_automatic_ids_take_less_room_than_their_thread(api):
    thread = await api.thread(*(say(f"{n} " + "menu item " * 70) for n in range(50) for say in (user, assistant)))
    before = len(await api.export(thread))
    for n in range(50):
        await api.prepare(thread, user_text="Not to be stored.", request_id=f"auto:{n}")
    export = await api.export(thread)
    assert len(export) - before < 70_000 < before and b"Not to be stored." not in export


async def test_a_retry_under_an_automatic_id_is_the_same_handoff_and_replaces_the_native_thread_once(api):
    thread = await api.thread(user("Build a menu."), assistant("Built."))
    asked = {"user_text": "Go.", "request_id": "auto:1", "replace_native_thread": True}
    first = await api.prepare(thread, {"provider_thread_id": "b"}, **asked)
    assert await api.prepare(thread, {"provider_thread_id": "b"}, **asked) == first
    assert (await api.GetThread(thread_id=thread))["provider_threads"][0]["epoch"] == 1


async def test_a_saved_response_without_its_handoff_is_an_error_and_its_export_is_refused(api):
    thread = await api.thread(user("Build a menu."), assistant("Built."))
    first = await api.prepare(thread, user_text="Go.", request_id="mine")
    key = await thread_key(api, thread)
    async with api.service.store.write() as tx:
        await tx.records.delete(DELIVERIES, key, [first["handoff_id"]])
    with fails("HANDOFF_NOT_FOUND"):
        await api.prepare(thread, user_text="Go.", request_id="mine")
    export = await api.export(thread)
    await api.DeleteThread(thread_id=thread)
    with fails("UNREADABLE_LOG", "lacks the record of handoff"):
        await api.import_log(export)


async def test_a_delta_is_the_same_from_the_totals_and_from_the_handoffs_own_records(api):
    thread, target = await api.thread(user("Build a menu.")), {"provider_thread_id": "b"}
    for n, state in enumerate(["DELIVERED", "FAILED", "DELIVERED"]):
        await api.Append(
            thread_id=thread, items=[assistant(f"long {n} " * 900), assistant(f"Step {n}."), user("More.")]
        )
        handoff = await api.prepare(thread, target, token_cap=1024)
        await api.RecordDelivery(thread_id=thread, handoff_id=handoff["handoff_id"], state=f"DELIVERY_STATE_{state}")
    await api.Append(thread_id=thread, items=[assistant("Elsewhere.")])
    from_totals, key = await api.prepare(thread, target, user_text="Go."), await thread_key(api, thread)
    async with api.service.store.write() as tx:
        await tx.records.delete(DELIVERY_TOTALS, key, ["0:b"])
    assert (
        from_totals["never_given"]
        and (await api.prepare(thread, target, user_text="Go."))["text"] == from_totals["text"]
    )


@pytest.mark.parametrize("attachments", [[], [{"name": "a.txt", "media_type": "text/plain", "data": "QUJD"}]])
async def test_a_stored_turn_that_a_system_message_follows_is_sent_once_by_both_views(api, attachments):
    thread = await api.thread(user("The question."), {"kind": "ITEM_KIND_SYSTEM_MESSAGE", "text": "Be brief."})
    for view in (api.PrepareContext, api.PrepareHandoff):
        payload = (await view(thread_id=thread, target=TARGET, user_text="The question.", attachments=attachments))[
            "payload"
        ]
        assert payload.count("The question.") == payload.count("Be brief.") == 1
        assert ("ABC" in payload) == bool(attachments)


def test_a_token_cap_of_zero_is_the_default():
    result = hand_off([{"role": "user", "content": "Hi"}], model="gpt-5.5", to="openai-chat", token_cap=0)
    assert (result.budget.token_cap, result.warnings) == (16_000, ())


async def test_a_handoff_shows_an_item_as_it_is_now_and_not_as_the_last_one_had_it(api):
    running = command("make", "compiling a", item_id="c", status="ITEM_STATUS_IN_PROGRESS")
    thread = await api.thread(user("Build it."), running)
    assert "compiling a" in (await api.prepare(thread, user_text="Go."))["text"]
    await api.Append(thread_id=thread, items=[command("make", "linked b", item_id="c")])
    text = (await api.prepare(thread, user_text="Go."))["text"]
    assert "linked b" in text and "compiling a" not in text
