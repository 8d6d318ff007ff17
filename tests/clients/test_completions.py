"""The call that does the whole loop, and the verdicts that steer it."""

import pytest

from handoff_client import AsyncClient, Client, Target, errors
from handoff_client.v1.model_pb2 import Attachment
from tests.clients.samples import NATIVE_GPT, REPLIES, assistant, chat, user
from tests.models.sdk_errors import CASES, caused, limited, malformed

TARGETS = [Target(model=name, format="openai-chat") for name in ("first", "second", "third")]


@pytest.fixture
def long_thread(client, thread):
    client.record(thread, messages=[say(f"{n} word " * 150) for n in range(10) for say in (user, assistant)])
    return thread


def texts(client, thread):
    return [item.text for item in client.list_items(thread)]


def test_one_call_switches_shrinks_reports_and_records(client, long_thread):
    sent, (reply, _) = [], chat("Done.", "{}")

    def send(target, payload):
        sent.append(target.model)
        if target.model == "first":
            raise limited()
        if len(payload["messages"]) > 20:
            raise RuntimeError("prompt is too long: 7000 tokens > 4096 maximum")
        return reply

    note = Attachment(name="a.txt", media_type="text/plain", data=b"attached")
    done = client.complete(long_thread, iter(TARGETS), send, user_text="Go.", attachments=iter([note]))
    assert (sent, done.target, done.response) == (["first", "second", "second"], TARGETS[1], reply)
    assert [(one.target, one.retry_after_seconds) for one in done.skipped] == [(TARGETS[0], 20)]
    assert "attached" in str(done.context.payload) and texts(client, long_thread)[20:22] == ["Go.", "Done."]
    later = client.prepare_context(long_thread, TARGETS[1])
    assert later.details.budget.calibration != done.context.details.budget.calibration


@pytest.mark.parametrize(
    ("make", "tries"), [(malformed, 1), (limited, 3), (lambda: RuntimeError("prompt is too long"), 6)]
)
def test_with_no_reply_the_providers_error_is_raised_and_nothing_is_stored(client, long_thread, make, tries):
    raised = []

    def send(target, payload):
        raised.append(make())
        raise raised[-1]

    with pytest.raises(type(make())) as caught:
        client.complete(long_thread, TARGETS, send, user_text="Go.")
    assert (caught.value, len(raised), len(texts(client, long_thread))) == (raised[-1], tries, 20)


def test_a_target_that_is_too_small_is_skipped_and_a_reply_may_be_text(client, thread):
    tiny = Target(model="tiny", format="text", context_window=1024)
    done = client.complete(thread, [tiny, TARGETS[0]], lambda *_: "Hi.", user_text="word " * 2000)
    assert [one.error.reason for one in done.skipped] == ["CONTEXT_TOO_LARGE"]
    assert texts(client, thread)[1:] == ["Hi."]


def test_a_reply_of_any_provider_is_stored_and_an_unreadable_one_is_not_lost(client):
    for format, reply in REPLIES.items():
        thread, (response, _) = client.create_thread().thread_id, reply("Done.", "{}")
        client.complete(thread, [Target(model="m", format=format)], lambda *_, it=response: it, user_text="Go.")
        assert "Done." in texts(client, thread)
    with pytest.raises(errors.InvalidRequestError) as caught:
        client.complete(thread, TARGETS, lambda *_: {"odd": 1})
    assert caught.value.response == {"odd": 1}
    for targets in ([], TARGETS[0], ["gpt-4o"]):
        with pytest.raises(errors.InvalidRequestError, match="list of one or more Targets"):
            client.complete(thread, targets, print)


async def test_only_the_async_client_awaits_send(server):
    async def send(target, payload):
        if target.model == "first":
            raise limited()
        return "Hi."

    async with AsyncClient(server) as client:
        thread = (await client.create_thread()).thread_id
        assert (await client.complete(thread, TARGETS, send, user_text="Go.")).target == TARGETS[1]
    with Client(server) as blocking, pytest.raises(errors.InvalidRequestError, match="use AsyncClient"):
        blocking.complete(thread, TARGETS, send)


def test_the_sdks_exceptions_get_the_librarys_verdicts(client):
    for error, switch, wait in CASES:
        verdict = client.classify_error(error)
        stated = verdict.retry_after_seconds if verdict.HasField("retry_after_seconds") else None
        assert (verdict.switch, stated) == (switch, wait), repr(error)


@pytest.mark.parametrize("other", [malformed(), TimeoutError()], ids=["refused", "in doubt"])
def test_a_wrapped_failure_is_a_refusal_if_every_try_was(client, thread, other):
    client.record(thread, messages=[user("Hello.")])
    with pytest.raises(RuntimeError), client.hand_off(thread, NATIVE_GPT):
        raise caused(RuntimeError("The step failed."), ExceptionGroup("All failed", [other, limited()]))
    with client.hand_off(thread, NATIVE_GPT, allow_fresh=True) as handoff:
        assert handoff.fresh == isinstance(other, TimeoutError)
