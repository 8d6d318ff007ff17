"""Real frameworks fall back from a model that answers 429 to one that refuses more than 16,000 tokens."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import anyio
import httpx
import litellm
import openai
import pytest

from handoff_service import HandoffError
from handoff_service.integrations import fitter
from handoff_service.integrations.litellm import HandoffCallback
from tests.frameworks.agents import ALL, ASYNC, LangChain, LangChainSync, PydanticAI, deployment
from tests.frameworks.provider import FIRST, LIMIT, QUESTION, SYSTEM, TOOLS, conversation, shelves, tokens, tool_names
from tests.support import needs
from tests.support.llama import llama_server
from tests.support.media import b64, png
from tests.support.request_rules import faults

LONG = conversation()
MEDIUM = conversation(aisles=12)
SHORT = conversation(aisles=2)
ASKED = {"role": "user", "content": QUESTION}

every_way = pytest.mark.parametrize("framework", ALL)
every_framework = pytest.mark.parametrize("framework", ASYNC)
streaming_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(autouse=True)
def fresh_litellm(monkeypatch):
    """LiteLLM keeps its callbacks, and the windows that a Router was given, in its module."""
    lists = ("callbacks", "input_callback", "success_callback", "failure_callback")
    for name in (*lists, "_async_success_callback", "_async_failure_callback"):
        monkeypatch.setattr(litellm, name, [])
    yield
    for name in ("small", "openai/small"):
        litellm.model_cost.pop(name, None)


def answer_of(framework, seal="4417"):
    return f"Z{seal}" if framework.reads_back else "Done."


@every_way
@streaming_or_not
async def test_the_fallback_fails_without_the_line_and_succeeds_with_it(provider, framework, stream, caplog):
    with pytest.raises(Exception) as refusal:
        await framework(provider.url, adapter=None).ask(LONG, stream)
    assert "maximum context length" in f"{refusal.value} {getattr(refusal.value, 'exceptions', '')}"
    (unfitted, *_), (refused, *_) = provider.sent_to("busy"), provider.sent_to("small")
    assert tokens(refused) > 100_000
    provider.requests.clear()

    with caplog.at_level(logging.INFO, "handoff_service"):
        assert await framework(provider.url).ask(LONG, stream) == answer_of(framework)
    assert provider.sent_to("busy")[0] == unfitted
    fitted, *later = provider.sent_to("small")
    assert tokens(fitted) < LIMIT and bool(fitted.get("stream")) == stream
    assert fitted["messages"][0] == refused["messages"][0] and SYSTEM in json.dumps(fitted["messages"][0])
    assert FIRST in json.dumps(fitted) and "Z4417" not in json.dumps(fitted)
    assert fitted["messages"][-2:] == refused["messages"][-2:]
    assert tool_names(fitted) == (["look", "thread_read", "thread_search"] if framework.reads_back else ["look"])
    assert ("thread_read" in json.dumps(fitted["messages"])) == framework.reads_back
    assert not later or "left out" not in later[-1]["messages"][-1]["content"]
    assert len(later) == (2 if framework.reads_back else 0)
    assert all(body["messages"][: len(fitted["messages"])] == fitted["messages"] for body in later)
    assert "16000-token window of" in caplog.text and "(#" in caplog.text


@every_framework
async def test_a_request_that_fits_is_sent_as_it_is(provider, framework):
    await framework(provider.url, adapter=None).ask(SHORT)
    await framework(provider.url).ask(SHORT)
    without, with_adapter = provider.sent_to("small")
    assert with_adapter == without


@pytest.mark.parametrize(("framework", "known"), list(zip(ALL, [None] * 3 + [200_000] * 3, strict=True)))
async def test_an_overflow_is_retried_once_and_its_limit_remembered(provider, framework, known):
    """The framework knows no window, or a wrong one."""
    setup = framework(provider.url, window=known)
    assert await setup.ask(MEDIUM, stream=bool(known)) == answer_of(framework)
    assert [tokens(body) > LIMIT for body in provider.sent_to("small")[:2]] == [True, False]
    provider.requests.clear()
    await setup.ask([{"role": "user", "content": "Another audit."}, *MEDIUM[1:]])
    assert max(map(tokens, provider.sent_to("small"))) < LIMIT


@every_framework
async def test_a_second_overflow_is_the_callers(provider, framework):
    provider.states_limit = False
    with pytest.raises(Exception):  # noqa: B017 - each framework has its own
        await framework(provider.url, window=None).ask(conversation(aisles=40))
    first, second = map(tokens, provider.sent_to("small"))
    assert LIMIT < second < first * 0.7


async def test_an_overflow_that_no_cut_helps_does_not_spoil_the_conversation(provider):
    setup = LangChain(provider.url, window=None)
    provider.states_limit = False
    with pytest.raises(openai.BadRequestError):
        setup.agent.invoke({"messages": [*SHORT, ("user", shelves(1, 1_500))]})
    assert len(provider.sent_to("small")) == 1
    assert await setup.ask(MEDIUM) == "Z4417"


def sizes(bodies):
    return [len(json.dumps(body)) for body in bodies]


def screenshots(count, padding=100_000):
    """Chat messages that take many bytes and few tokens."""
    messages = []
    for n in range(count):
        link = f"data:image/png;base64,{b64(png(n, (800, 600), padding))}"
        content = [{"type": "text", "text": f"Screen {n}."}, {"type": "image_url", "image_url": {"url": link}}]
        messages += [{"role": "user", "content": content}, {"role": "assistant", "content": f"Seen {n}."}]
    return messages


@pytest.mark.parametrize("framework", [LangChain, LangChainSync, PydanticAI])
async def test_a_413_is_retried_with_fewer_bytes_and_only_that_conversation_stays_cut(provider, framework):
    provider.most_bytes = 25_000
    setup, history = framework(provider.url, window=None), conversation(aisles=6)
    assert await setup.ask(history) == "Z4417"
    refused, *later = sizes(provider.sent_to("small"))
    assert len(later) == 3 and max(later) <= provider.most_bytes < refused

    provider.most_bytes = None
    await setup.ask([{"role": "user", "content": "Another audit."}, *history[1:]])
    assert sizes(provider.sent_to("small"))[-1] > refused - 100


@pytest.mark.parametrize("is_async", [True, False], ids=["async", "sync"])
async def test_litellms_retry_after_a_413_has_fewer_bytes(provider, is_async):
    provider.most_bytes, litellm.callbacks = 1_200_000, [HandoffCallback()]
    router = litellm.Router([deployment("large", provider.url)], num_retries=0, retry_policy={"DefaultRetries": 1})
    request = "large", [*screenshots(12), ASKED]
    for _ in range(2):
        await (router.acompletion(*request) if is_async else anyio.to_thread.run_sync(router.completion, *request))
    assert [size > provider.most_bytes for size in sizes(provider.requests)] == [True, False, False]


async def test_a_413_for_images_drops_the_oldest_and_leaves_the_window(provider):
    provider.most_bytes = 1_200_000
    setup, history = LangChain(provider.url, {"read_tools": False}, first="large"), screenshots(12)
    assert await setup.ask(history) == "Done."
    refused, sent = provider.requests
    assert sent["messages"][-3:] == refused["messages"][-3:] and "Screen 0." in json.dumps(sent)

    await setup.ask([*history, ASKED, {"role": "assistant", "content": "Done."}])
    assert provider.requests[2]["messages"][: len(sent["messages"])] == sent["messages"]
    await setup.ask([*history[:2], *LONG])
    assert len(provider.requests[3]["messages"]) == len(LONG) + 4


async def test_a_413_that_no_cut_helps_is_the_callers_and_does_not_spoil_the_conversation(provider):
    provider.most_bytes = 1_200_000
    setup = LangChain(provider.url, {"read_tools": False}, first="large")
    with pytest.raises(openai.APIStatusError, match="413"):
        setup.agent.invoke({"messages": [*MEDIUM, screenshots(1, 1_000_000)[0]]})
    assert len(provider.sent_to("large")) == 1
    await setup.ask(LONG)
    assert len(provider.sent_to("large")[1]["messages"]) == len(LONG) + 2


@every_framework
async def test_the_callers_window_wins_and_read_tools_can_be_declined(provider, framework):
    options = {"context_window": {"small": 6_000}} | ({"read_tools": False} if framework.reads_back else {})
    assert await framework(provider.url, options, window=200_000).ask(MEDIUM) == "Done."
    (sent,) = provider.sent_to("small")
    assert tokens(sent) < 6_000 and "thread_" not in json.dumps(sent)


@pytest.mark.parametrize("window", [0, "16000", {"small": -1}])
def test_a_wrong_window_is_refused_at_once(window):
    with pytest.raises(HandoffError, match="context_window"):
        HandoffCallback(context_window=window)


@every_framework
async def test_a_huge_result_is_shortened_beside_its_own_call(provider, framework):
    history = conversation(aisles=4)
    history[-2]["content"] += shelves(3, 3_000)
    assert await framework(provider.url).ask(history) == answer_of(framework)
    call, result = provider.sent_to("small")[0]["messages"][-4:-2]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] == "call_3"
    assert result["content"].startswith("aisle 3 shelf 0:") and "characters left out" in result["content"]


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
async def test_concurrent_conversations_each_read_their_own_history(provider, framework):
    setup, answers = framework(provider.url, tools=False), {}

    async def ask(seal):
        answers[seal] = await setup.ask(conversation(seal, aisles=12))

    async with anyio.create_task_group() as tasks:
        for seal in ("101", "202", "303"):
            tasks.start_soon(ask, seal)
    assert answers == {"101": "Z101", "202": "Z202", "303": "Z303"}


@every_framework
async def test_fitting_is_off_the_event_loop_and_its_failure_only_warns(provider, framework, monkeypatch, caplog):
    threads = []

    def broken(*_, **__):
        threads.append(threading.current_thread())
        raise RuntimeError("out of order")

    monkeypatch.setattr(fitter, "fit", broken)
    assert await framework(provider.url, {"context_window": 4_000}, first="large").ask(MEDIUM) == "Done."
    assert tokens(provider.sent_to("large")[0]) > LIMIT
    assert threads and threading.current_thread() not in threads
    assert "sent as it is" in caplog.text and "out of order" in caplog.text


async def test_litellms_own_fallbacks_each_get_the_whole_history_to_fit(provider):
    litellm.callbacks = [HandoffCallback(context_window={"busy": 4_000})]
    request = {"model": "openai/busy", "fallbacks": ["openai/large"], "messages": [*MEDIUM, ASKED], "max_retries": 0}
    await litellm.acompletion(**request, api_base=provider.url, api_key="unused")
    await anyio.to_thread.run_sync(lambda: litellm.completion(**request, api_base=provider.url, api_key="unused"))
    assert [(tokens(it) < 4_000, tokens(it) > LIMIT) for it in provider.requests] == [(True, False), (False, True)] * 2


async def test_litellms_pre_call_checks_work_with_a_window_that_only_the_callback_knows(provider):
    litellm.callbacks = [HandoffCallback(context_window={"small": LIMIT})]
    router = litellm.Router([deployment("small", provider.url)], enable_pre_call_checks=True)
    assert (await router.acompletion("small", [*MEDIUM, ASKED])).choices[0].message.content == "Done."


@pytest.mark.parametrize("api", ["completion", "anthropic_messages", "aresponses"])
async def test_litellms_other_apis(provider, api):
    litellm.callbacks = [HandoffCallback(context_window=LIMIT)]
    chat = conversation(aisles=4)[:-1]
    chat[-1]["content"] += shelves(3, 3_000)
    to = "openai-responses" if api == "aresponses" else "anthropic"
    request = (
        {"messages": chat} if api == "completion" else fitter.fit(chat, model="x", to=to, context_window=10**6).payload
    )
    request |= {"model": "openai/small"} if api == "aresponses" else {"model": "anthropic/small", "max_tokens": 9}
    with pytest.raises(litellm.BadRequestError, match="recorded"):
        await getattr(litellm, api)(**request, api_base=provider.url, api_key="unused")
    (sent,) = provider.requests
    assert len(json.dumps(sent)) < LIMIT * 2 and "characters left out" in json.dumps(
        sent.get("input", sent.get("messages"))[-1]
    )
    assert not faults(to, sent)


@pytest.fixture
def proxy(provider, tmp_path):
    """Starts LiteLLM's proxy from a config file, and gives a client for it."""
    config = {
        "model_list": [deployment("busy", provider.url), deployment("small", provider.url, LIMIT)],
        "router_settings": {"fallbacks": [{"busy": ["small"]}], "num_retries": 0},
        "litellm_settings": {"callbacks": "handoff_service.integrations.litellm.callback"},
        "general_settings": {"master_key": "sk-only-for-this-test"},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        Path(sys.executable).with_name("litellm"),
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    log = tmp_path / "proxy.log"
    with (
        log.open("w") as out,
        subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(needs.ROOT)}, stdout=out, stderr=out
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 240
            while not _is_up(f"http://127.0.0.1:{port}/health/liveliness"):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3_000:]
                time.sleep(0.2)
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}", api_key="sk-only-for-this-test", max_retries=0)
        finally:
            process.kill()


def _is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def test_the_litellm_proxy(provider, proxy):
    request = {"model": "busy", "messages": [*LONG, ASKED], "tools": TOOLS}
    assert proxy.chat.completions.create(**request).choices[0].message.content == "Done."
    assert (
        "".join(it.choices[0].delta.content or "" for it in proxy.chat.completions.create(**request, stream=True))
        == "Done."
    )
    assert tokens(provider.sent_to("busy")[0]) > 100_000
    assert [tokens(body) < LIMIT for body in provider.sent_to("small")] == [True, True]


async def test_a_real_server_whose_window_is_learned_from_its_refusal(provider):
    with llama_server(2_048) as url:
        options = {"window": None, "fallback_url": f"{url}/v1", "max_tokens": 4, "tools": False}
        with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
            await LangChain(provider.url, adapter=None, **options).ask(LONG)
        assert await LangChain(provider.url, **options).ask(LONG, stream=True)
