import re

import pytest

from handoff_service import hand_off
from handoff_service.core.budget.counter import Cost, TokenCounter
from handoff_service.core.budget.profile import ModelProfile
from handoff_service.core.selection import Policy, select
from handoff_service.core.selection.omissions import omission_reasons
from handoff_service.core.thread.items import Item, Kind, ToolCall
from handoff_service.core.thread.meta import LiveItemMeta
from handoff_service.models.tokens import count_tokens
from tests.selection.threads import Sent, agent_thread, assistant, call, user, work

DETAIL = "Here is one more sentence of detail. " * 40
PLAN = "# Plan\n" + "\n".join(f"{n}. Move step_{n} of the queue into its own module." for n in range(12))


def turns(count):
    return [
        message
        for n in range(count)
        for message in (
            *user(f"Please do task {n}, and say how it went."),
            *work(3, 3 * n),
            *assistant(f"Task {n} is done. {DETAIL}"),
        )
    ]


@pytest.mark.parametrize("cap", [1_500, 4_000, 8_000])
def test_each_message_that_is_sent_comes_with_how_its_turn_ended(cap):
    text = Sent(turns(30), cap=cap).text
    asked = re.findall(r"Please do task (\d+)", text)
    assert len(asked) >= min(cap // 400, 30) and asked == re.findall(r"Task (\d+) is done", text)
    assert re.search(r"assistant \(opening only\)\nTask \d+ is done\.[^\n]* detail\.\n", text)


def test_the_last_exchanges_are_whole_and_a_turn_has_one_line_for_its_gaps():
    sent = Sent(turns(60), cap=16_000)
    assert all(sent.why(f"Task {n} is done") for n in range(55, 60))
    assert len(sent.why("Please do task")) == 60 >= sent.text.count("§ omitted")


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        (
            "AskUserQuestion",
            {"questions": [{"question": "Which port?", "options": DETAIL * 9}]},
            '"Which port?"="8443"',
        ),
        ("request_user_input", {"question": "Which port?", "options": DETAIL * 9}, '{"answers":{"port":["8443"]}}'),
        (
            "bash",
            {"command": f"serve 'Which port?' # {DETAIL}"},
            "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\nUse 8443",
        ),
    ],
)
def test_what_the_user_said_through_a_tool_is_kept_as_quoted_output(name, arguments, result):
    history = agent_thread(call(name, result, **arguments))
    messages = hand_off(history, model="gpt-4o", to="openai-chat", user_text="Go", token_cap=2_000).payload["messages"]
    (holder,) = (message for message in messages if f"quoted output:\n{result}" in message["content"])
    assert holder["role"] == "assistant" and re.search(r"(?s)\(excerpt\)\n.{0,30}Which port\?", holder["content"])


def test_a_reason_that_also_follows_as_a_message_is_not_taken_twice():
    said = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\nUse 8443"
    refused = call("bash", said, command=f"serve # {DETAIL * 9}")
    assert Sent(agent_thread(refused, user("Use 8443"))).text.count("Use 8443") == 1


@pytest.mark.parametrize("cap", [3_000, 100_000])
@pytest.mark.parametrize("tools", ["text", "native"])
def test_a_plan_is_not_sent_with_its_echo(cap, tools):
    history = agent_thread(call("ExitPlanMode", f"Approved.\n\n## Approved Plan:\n{PLAN}", plan=PLAN))
    handoff = hand_off(history, model="gpt-4o", to="openai-chat", user_text="Go", token_cap=cap, tools=tools)
    assert str(handoff.payload).count("Move step_7") == 1


def test_a_plan_is_not_sent_with_the_file_that_it_was_saved_to():
    saved = call("Write", "ok", file_path="plans/queue.md", content=PLAN)
    assert Sent(agent_thread(saved, call("ExitPlanMode", "ok", plan=PLAN)), cap=4_000).why("step_7") == ["live_plan"]


def test_what_explains_a_failure_is_kept():
    failure = call("bash", "boom", failed=True, command="make")
    sent = Sent(agent_thread(failure, assistant("The linker needs a newer libc."), assistant("On to the next step.")))
    assert sent.why("newer libc") == ["finding"]


def test_the_project_s_instructions_are_kept():
    read = call("Read", "Never run the release script.", file_path="/repo/AGENTS.md")
    assert Sent(agent_thread(read)).why("release script") == ["instructions"]


def test_a_summary_stands_for_what_it_covers_and_omissions_have_reasons():
    def command(text, output):
        return Item(Kind.COMMAND, command=text, output=output, call=ToolCall("bash"))

    items = [
        Item(Kind.USER_MESSAGE, "Go."),
        Item(Kind.ASSISTANT_MESSAGE, f"Covered. {DETAIL}"),
        Item(Kind.SUMMARY, "So far, so good."),
        command("cat big", "many words " * 3_000),
        command("cat twice", f"Old. {DETAIL}"),
        command("cat twice", f"New. {DETAIL}"),
        Item(Kind.ASSISTANT_MESSAGE, DETAIL),
        Item(Kind.ASSISTANT_MESSAGE, DETAIL),
    ]
    metas = [LiveItemMeta(item, n, count_tokens) for n, item in enumerate(items, 1)]
    room, counter = Cost(2_000, 20_000), TokenCounter(ModelProfile("any"), count_tokens)
    selection = select(metas, room, counter, policy=Policy.RELEVANT, request="Next", native_tools=False)
    reasons = omission_reasons(metas, selection, room, counter)
    assert reasons == {2: "summarised", 4: "too_large", 5: "superseded", 7: "duplicate"}
