"""`fit`: a context with no store."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from handoff_service import HandoffError, fit
from handoff_service.formats.wire import FORMATS
from handoff_service.library import arguments, recent
from tests.support.request_rules import faults

SMALL = {"model": "gpt-5.5", "to": "openai-chat", "context_window": 8_000}


def turns(count, topic="shop"):
    """Each request of a tool-using conversation."""
    history = [{"role": "system", "content": "Be brief."}]
    for n in range(count):
        history.append({"role": "user", "content": f"Check {topic} order {n}."})
        yield list(history)
        function = {"name": "lookup", "arguments": json.dumps({"order": n})}
        history.append(
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": f"c{n}", "type": "function", "function": function}],
            }
        )
        history.append(
            {"role": "tool", "tool_call_id": f"c{n}", "content": f"{topic}{n} code Z{n}Z " + "parcel sent " * 120}
        )
        yield list(history)
        history.append({"role": "assistant", "content": f"Order {n} is on its way."})


def last_turn(count, topic="shop"):
    return list(turns(count, topic))[-1]


@pytest.mark.parametrize("count", [1, 15], ids=["fits by its bytes", "fits by its tokens"])
@pytest.mark.parametrize("ending", [[], [{"role": "assistant", "content": "Done."}]])
def test_a_history_under_the_trigger_comes_back_untouched(count, ending):
    history = last_turn(count) + ending
    before = copy.deepcopy(history)
    result = fit(history, **SMALL, read_tools=True)
    assert result.payload == {"messages": before} and history == before
    assert (result.changed, result.omitted, result.not_carried) == (False, (), ())
    assert 250 * count < result.budget.used_tokens < 400 * count + 50


def test_a_growing_history_fits_and_keeps_its_prefix():
    requests = [fit(history, **SMALL) for history in turns(60)]
    assert all(it.budget.used_tokens <= it.budget.trigger for it in requests)
    sent = [it.payload["messages"] for it in requests if it.changed]
    kept = [after[: len(before)] == before for before, after in pairwise(sent)]
    assert len(kept) > 60 and 0.85 <= sum(kept) / len(kept) < 1


def test_the_result_does_not_depend_on_earlier_calls():
    histories = [history for topic in ("shop", "mill") for history in list(turns(40, topic))[50::3]]
    edited = copy.deepcopy(histories[5])
    edited[3]["content"] = "Changed."
    histories.insert(6, edited)
    with ThreadPoolExecutor(4) as pool:
        warm = list(pool.map(lambda history: fit(history, **SMALL).payload, histories))
    for history, payload in zip(histories, warm, strict=True):
        recent._histories.clear()
        arguments._paused._paused.clear()
        assert fit(history, **SMALL).payload == payload


def test_a_history_that_is_changed_in_place_is_read_anew():
    def sent():
        return json.dumps(fit(history, model="gpt-5.5", to="openai-chat").payload["messages"])

    history = json.loads(json.dumps(last_turn(4)))
    called = next(it for it in reversed(history) if it.get("tool_calls"))["tool_calls"][0]["function"]
    for part, key, value in [(called, "arguments", "{}"), (history[5], "rank", 1), (history[5], "rank", True)]:
        assert sent() == json.dumps(history)
        part[key] = value
    assert sent() == json.dumps(history)
    del history[5:]
    assert sent() == json.dumps(history)


def test_a_call_that_was_open_in_one_request_gets_its_result_in_the_next():
    history = last_turn(3)
    for end in range(2, len(history)):
        fit(history[:end], model="gpt-5.5", to="openai-chat")
    assert fit(history, model="gpt-5.5", to="openai-chat").payload["messages"] == history


@pytest.mark.parametrize("to", FORMATS)
def test_a_cut_history_is_a_sound_request_and_can_be_read_back(to):
    result = fit(last_turn(40), **SMALL | {"to": to}, user_text="And now?")
    assert result.changed and faults(to, result.payload) == []
    assert "And now?" in json.dumps(result.payload) and "thread_read" not in json.dumps(result.payload)
    assert "#15" in result.omitted and "Z4Z" in result.read("#15")


def test_the_read_tools_are_offered_and_answered():
    result = fit(last_turn(40), **SMALL, read_tools=True)
    assert [tool["function"]["name"] for tool in result.payload["tools"]] == ["thread_read", "thread_search"]
    assert "#15" in result.answer("thread_search", '{"thread_id": "local", "query": "Z4Z"}')
    assert "Z4Z" in result.answer("thread_read", {"item_id": "#15"})
    assert "JSON object" in result.answer("thread_read", ["#15"])


def test_a_new_turn_is_sent_once_and_never_cut():
    history = [*last_turn(3), {"role": "user", "content": "Once."}]
    assert json.dumps(fit(history, **SMALL, user_text="Once.").payload).count("Once.") == 1
    with pytest.raises(HandoffError, match="the new user message") as caught:
        fit(history, **SMALL, user_text="word " * 9_000)
    assert caught.value.reason == "CONTEXT_TOO_LARGE"
