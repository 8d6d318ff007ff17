"""Cache marks: the caller's own, and those that are set on request."""

import json

import pytest

from handoff_service import fit, hand_off
from tests.support.sdk_checks import sdk_faults
from tests.support.service import handoff_command
from tests.wire.histories import assistant, exchange, user

CLAUDE = {"model": "claude-sonnet-4-6", "to": "anthropic"}
BEDROCK = {"model": "us.anthropic.claude-sonnet-4-6", "to": "bedrock"}
TALK = [{"role": "system", "content": "Help."}, user("Go"), *exchange("c1", "a", "one"), *exchange("c2", "a", "two")]


def marked(text, **mark):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", **mark}}]


def places(payload):
    """Where the marks are: "system", "tools" or a message's index, once for each."""
    parts = {key: payload.get(key) for key in ("tools", "system")} | dict(enumerate(payload["messages"]))
    written = {place: json.dumps(part) for place, part in parts.items()}
    return [place for place, it in written.items() for _ in range(it.count("cache_control") + it.count("cachePoint"))]


@pytest.mark.parametrize("target", [CLAUDE, BEDROCK])
def test_marks_follow_the_prompt_the_last_request_and_this_one(target):
    assert places(fit(TALK, **target).payload) == []
    payload = fit(TALK, cache_marks=True, **target).payload
    assert (places(payload), sdk_faults(target["to"], payload)) == (["system", 2, 4], [])
    assert places(hand_off(TALK, cache_marks=True, user_text="On.", **target).payload) == ["system", 0, 2]


def test_nova_gets_no_mark_beside_tool_traffic():
    payload = fit(TALK, model="us.amazon.nova-pro-v1:0", to="bedrock", cache_marks=True).payload
    assert places(payload) == ["system", 0]


@pytest.mark.parametrize(("model", "to"), [("gpt-5.5", "openai-chat"), ("meta.llama3-70b-instruct-v1:0", "bedrock")])
def test_a_model_that_takes_no_marks_gets_none(model, to):
    assert fit(TALK, model=model, to=to, cache_marks=True).payload == fit(TALK, model=model, to=to).payload


@pytest.mark.parametrize("cache_marks", [False, True])
def test_of_the_callers_marks_the_prompts_and_the_newest_stay(cache_marks):
    messages = [it for n in range(6) for it in (user(marked(f"Q{n}")), assistant("A"))][:-1]
    made = fit({"system": marked("Help."), "messages": messages}, cache_marks=cache_marks, **CLAUDE)
    assert (places(made.payload), made.not_carried) == (
        ["system", 6, 8, 10],
        ("earlier cache marks: a request takes 4",),
    )


def test_no_short_lived_mark_is_put_before_a_long_lived_one():
    body = {
        "system": "Help.",
        "messages": [user("A"), assistant("B"), user(marked("C", ttl="1h")), assistant("D"), user("E")],
    }
    assert places(fit(body, cache_marks=True, **CLAUDE).payload) == [2, 4]


def test_a_thread_with_marks_is_still_cached_in_the_other_format():
    made = fit([user(marked("Hi"))], **BEDROCK)
    assert places(made.payload) == [0] and "cache_control" in made.not_carried[0]


def test_the_commands_take_the_flag(tmp_path):
    (path := tmp_path / "talk.json").write_text(json.dumps(TALK))
    options = ("--db", str(tmp_path / "h.db"), "--json")
    thread = json.loads(handoff_command("import", str(path), *options).stdout)["thread_id"]
    made = handoff_command(
        "context", thread, "--model", CLAUDE["model"], "--to", "anthropic", "--cache-marks", *options
    )
    assert places(json.loads(made.stdout)["payload"]) == ["system", 2, 4]
