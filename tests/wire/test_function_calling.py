"""The chat format's older form of tools: `functions`, `function_call` and the role `function`."""

import pytest

from handoff_service import fit, hand_off
from tests.support.request_rules import faults
from tests.wire.histories import assistant, call, result, user
from tests.wire.recordings import GPT, SCHEMA, context, imported, recorded

OLD, TO = "gpt-4o", "openai-chat"
CLOCK = {"name": "clock", "description": "The time.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": CLOCK}]
CALLED = {"function_call": {"name": "clock", "arguments": '{"zone": "UTC"}'}}


def returned(content):
    return {"role": "function", "name": "clock", "content": content}


MESSAGES = [
    user("Time?"),
    assistant(None) | CALLED,
    returned("12:00"),
    assistant("Once more.") | CALLED,
    returned("12:01"),
]


@pytest.mark.parametrize(("named", "model"), [({}, OLD), ({"model": OLD}, OLD), ({"model": "local"}, "local")])
@pytest.mark.parametrize("functions", [{}, {"functions": [CLOCK]}])
def test_it_comes_back_as_it_was(named, model, functions):
    made = fit({**named, **functions, "messages": MESSAGES}, model=model, to=TO, context_window=8_000)
    assert (made.payload, made.not_carried, made.warnings) == ({**functions, "messages": MESSAGES}, (), ())


@pytest.mark.parametrize("store", [imported, recorded])
async def test_it_comes_back_from_a_stored_thread(api, store):
    made = await context(api, await store(api, {"model": OLD, "messages": MESSAGES}), OLD, TO)
    assert (made["payload"], made["not_carried"]) == ({"messages": MESSAGES}, [])


def test_a_cut_keeps_the_form():
    body = {"functions": [CLOCK], "messages": [*MESSAGES[:-1], returned("tick\n" * 20_000)]}
    payload = fit(body, model=OLD, to=TO, context_window=8_000).payload
    assert (payload["functions"], payload["messages"][-2]) == ([CLOCK], MESSAGES[-2])
    assert payload["messages"][-1]["role"] == "function" and "left out" in payload["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("model", "options"),
    [(GPT, {}), ("gpt-5-chat-latest", {}), ("qwen3-8b", {}), ("mistral-large", {}), (OLD, {"tool_definitions": TOOLS})],
)
def test_another_model_or_a_request_with_tools_gets_the_newer_form_throughout(model, options):
    payload = fit({"functions": [CLOCK], "messages": MESSAGES}, model=model, to=TO, **options).payload
    assert (list(payload), payload["tools"], faults(TO, payload)) == (["messages", "tools"], TOOLS, [])


def test_a_handoff_gets_the_newer_form():
    payload = hand_off({"functions": [CLOCK], "messages": MESSAGES}, model=OLD, to=TO, tools="native").payload
    assert (payload["tools"], faults(TO, payload)) == (TOOLS, [])


@pytest.mark.parametrize(
    "exchange",
    [
        [assistant(None) | CALLED, result("c1", "12:00")],
        [assistant(None) | CALLED, result("", "12:00")],
        [assistant(None) | {"tool_calls": [call("c1", "clock")]}, returned("12:00")],
        [assistant(None) | {"tool_calls": [call("", "clock")]}, returned("12:00")],
        [assistant(None) | {"tool_calls": [call("", "clock")]}, result("", "12:00")],
        [assistant("So.") | {"function_call": {"name": "clock", "arguments": {}}}, returned("12:00")],
    ],
)
def test_a_mix_of_the_two_forms_is_mended(exchange):
    payload = fit({"model": OLD, "messages": [user("Time?"), *exchange]}, model=OLD, to=TO).payload
    assert (payload["messages"][-1]["content"], faults(TO, payload)) == ("12:00", [])
