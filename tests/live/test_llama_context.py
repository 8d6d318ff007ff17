"""Real servers are the chat model and the summariser. This shows the mechanism, not the quality of summaries."""

import json

import openai
import pytest

from handoff_service.config.summaries import SummarySettings
from handoff_service.core.endpoint import Endpoint
from tests.support.llama import ONE_SENTENCE, llama_server
from tests.support.service import running, user

WINDOW = 1_280
SUMMARISER_WINDOW = 2_048
MODEL = "smollm2-135m-instruct"
TASK = "We are taking stock of a warehouse. Answer each report with one short sentence."
GOODS = ("apples", "bolts", "candles", "drills", "envelopes", "funnels", "gloves")


@pytest.fixture(scope="module")
def url():
    with llama_server(WINDOW, "--grammar", ONE_SENTENCE) as url:
        yield f"{url}/v1"


@pytest.fixture
def summariser():
    with llama_server(SUMMARISER_WINDOW, "--grammar", ONE_SENTENCE) as url:
        yield Endpoint(MODEL, base_url=f"{url}/v1", context_window=SUMMARISER_WINDOW, timeout_seconds=1_200)


@pytest.fixture
async def chat(url):
    async with openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0, timeout=1_200) as client:
        yield lambda made: client.chat.completions.create(
            model=MODEL, max_tokens=8, temperature=0, **json.loads(made["payload"])
        )


def report(number):
    rows = (f"Aisle {number} shelf {n} holds {number * 37 + n * 11} {GOODS[n % 7]}." for n in range(14))
    return user(" ".join(rows))


def asking(thread, window):
    target = {"model": MODEL, "format": "openai-chat", "context_window": window, "max_output_tokens": 8}
    return {"thread_id": thread, "target": target}


async def record(api, made, reply):
    await api.ReportUsage(thread_id=made["thread_id"], context_id=made["context_id"], usage_json=reply.to_json())
    await api.Append(thread_id=made["thread_id"], response_json=reply.to_json())


@pytest.mark.timeout(900)  # the model shares the processors with the other tests
async def test_a_conversation_of_five_windows_runs_to_its_end(database, summariser, chat):
    async with running(database, summaries=SummarySettings(chat=summariser, summary_tokens=128)) as api:
        thread = await api.thread(user(TASK))
        added, held, cuts, summarised = [], 0, 0, 0
        while sum(added) < 5 * WINDOW:
            turns = len(added) + 1
            await api.Append(thread_id=thread, items=[report(turns)])
            made = await api.PrepareContext(**asking(thread, WINDOW))
            reply = await chat(made)
            assert TASK in made["payload"] and report(turns)["text"] in made["payload"]
            assert reply.usage.total_tokens < WINDOW
            # The server's own count of what each turn added. At a cut it cannot be seen, and is taken as the least.
            added.append(min(added) if made["compacted"] else reply.usage.total_tokens - held)
            held = reply.usage.total_tokens
            cuts, summarised = cuts + made["compacted"], summarised + bool(made["summary_ids"])
            await record(api, made, reply)
            await api.service.jobs.idle()
        print(f"{turns} turns of {sum(added):,} tokens, {cuts} cuts, {summarised} requests with a summary")
        assert cuts >= 3 and summarised


async def test_an_overflow_from_a_wrong_window_is_recovered_in_one_retry(api, chat):
    thread = await api.thread(user(TASK))
    for number in range(8):
        await api.Append(
            thread_id=thread, items=[{"kind": "ITEM_KIND_ASSISTANT_MESSAGE", "text": "Noted."}, report(number)]
        )
    request = asking(thread, 16 * WINDOW)
    made = await api.PrepareContext(**request)
    with pytest.raises(openai.BadRequestError) as refusal:
        await chat(made)

    error = {"message": str(refusal.value), "status": refusal.value.status_code}
    retry = (await api.ReportOverflow(request=request, context_id=made["context_id"], **error))["context"]
    reply = await chat(retry)
    assert retry["budget"]["window"] == WINDOW and reply.usage.total_tokens < WINDOW
    assert TASK in retry["payload"] and report(7)["text"] in retry["payload"]
    await record(api, retry, reply)
    assert (await api.PrepareContext(**request, user_text="Thanks."))["budget"]["window"] == WINDOW
