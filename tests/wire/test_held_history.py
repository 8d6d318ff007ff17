"""A Responses request that continues a history which its provider holds."""

import json

import pytest

from handoff_service import fit
from tests.support.request_rules import faults
from tests.wire.histories import user
from tests.wire.recordings import CLAUDE, GPT, context, imported

TO = "openai-responses"
HELD = {"previous_response_id": "resp_1"}
WARNING = "the request continues a history that its provider holds; that part is not here"


def output(id, said="ok"):
    return {"type": "function_call_output", "call_id": id, "output": said}


ASKED = {"type": "function_call", "call_id": "c3", "name": "f", "arguments": "{}"}


@pytest.mark.parametrize("held", [HELD, {"conversation": "conv_1"}, {"conversation": {"id": "conv_1"}}])
@pytest.mark.parametrize(
    "items",
    [
        [user("And?")],
        [output("c1")],
        [output("c2"), output("c1"), user("And?")],
        [{"role": "developer", "content": "Help."}, output("c1"), ASKED, output("c3")],
    ],
)
def test_it_comes_back_with_its_link_and_its_answers(held, items):
    made = fit({"model": GPT, **held, "input": items}, model=GPT, to=TO)
    assert (made.payload, made.not_carried, made.warnings) == ({**held, "input": items}, (), (WARNING,))


def test_a_long_answer_is_shortened_in_its_place():
    body = {"model": GPT, **HELD, "input": [output("c1"), output("c2", "a line\n" * 20_000)]}
    payload = fit(body, model=GPT, to=TO, context_window=8_000).payload
    answers = {it["call_id"]: it["output"] for it in payload["input"] if "call_id" in it}
    assert (payload["previous_response_id"], list(answers)) == ("resp_1", ["c1", "c2"])
    assert "characters left out" in answers["c2"]


@pytest.mark.parametrize("turns", range(0, 40, 3))
def test_no_cut_parts_the_answers_from_each_other_or_from_the_link(turns):
    items = [output("c1", "word " * 900), output("c2"), *(user(f"{n} " * 100) for n in range(turns))]
    payload = fit({"model": GPT, **HELD, "input": items}, model=GPT, to=TO, context_window=4_000).payload
    answered = [it["call_id"] for it in payload["input"] if "call_id" in it]
    assert answered == (["c1", "c2"] if "previous_response_id" in payload else [])


@pytest.mark.parametrize(("model", "to"), [("qwen3-8b", TO), (GPT, "openai-chat"), (CLAUDE, "anthropic")])
def test_any_other_target_gets_a_request_that_stands_alone(model, to):
    made = fit({"model": GPT, **HELD, "input": [output("c1", "Sunny"), user("And?")]}, model=model, to=to)
    assert "Sunny" in json.dumps(made.payload) and "resp_1" not in json.dumps(made.payload)
    assert faults(to, made.payload) == [] and any("previous_response_id" in line for line in made.not_carried)


async def test_a_stored_thread_stands_alone(api):
    body = {"model": GPT, **HELD, "input": [output("c1"), user("And?")]}
    payload = (await context(api, await imported(api, body), GPT, TO))["payload"]
    assert list(payload) == ["input"] and faults(TO, payload) == []
