import pytest

from tests.selection.threads import Sent, agent_thread, assistant, call, small_talk, user, work

PROSE = "and some more words about it " * 20


def todo(task):
    return call("TodoWrite", "ok", todos=[{"content": task, "status": "pending"}])


def code(stem, lines=12):
    return "\n".join(f"def {stem}_step_{n}(): return {n}" for n in range(lines))


def test_the_user_s_messages_outlast_newer_tool_output():
    history = agent_thread(user("Keep the tabs as they are."), user("Go on."))
    assert Sent(history).why("the tabs") == ["user_message"]
    assert Sent(history, policy="recent").why("check 89") == ["recent"]


def test_the_latest_items_are_kept_however_dull():
    assert [Sent(agent_thread(), cap=8_000).why(f"check {n}") for n in range(85, 90)] == [["recent"]] * 5


def test_the_live_plan_is_kept_and_the_one_it_replaced_is_not():
    sent = Sent(agent_thread(todo("Rename old_module.py"), todo("Delete new_module.py")), "What about old_module.py?")
    assert (sent.why("Delete new_module.py"), sent.why("Rename")) == (["live_plan"], [])


def test_a_to_do_list_leaves_an_approved_design_standing():
    design = call("ExitPlanMode", "ok", plan="Move the queue into job_queue.py.")
    assert Sent(agent_thread(design, todo("Start"))).why("job_queue.py") == ["live_plan"]


@pytest.mark.parametrize(("retried", "expected"), [(False, ["unresolved_error"]), (True, [])])
def test_an_error_is_kept_until_the_call_succeeds(retried, expected):
    failure = call("bash", f"disk is full {PROSE}", failed=True, command="make deploy")
    retry = call("bash", "fine", command="make deploy") if retried else []
    assert Sent(agent_thread(failure, retry), cap=4_000).why("disk is full") == expected


def test_a_change_is_kept_as_a_file_touched():
    edit = call("Edit", "ok", file_path="src/limits.py", old_string="max_jobs = 1", new_string="max_jobs = 4")
    assert Sent(agent_thread(edit)).why("+max_jobs = 4") == ["file_touched"]


@pytest.mark.parametrize(
    "later",
    [
        call("Read", code("load") + "\nsecond", file_path="/repo/src/app.py"),
        call("Write", "ok", file_path="src/app.py", content=code("load") + "\nsecond"),
    ],
    ids=["repeated", "overwritten"],
)
def test_a_superseded_read_gives_way(later):
    first = call("Read", code("load") + "\nfirst", file_path="/repo/src/app.py")
    assert Sent(agent_thread(first)).why("first")
    sent = Sent(agent_thread(first, later))
    assert sent.why("second") and not sent.why("first")


def test_a_read_outlives_a_small_edit():
    read = call("Read", code("load", 40), file_path="src/app.py")
    edit = call("Edit", "ok", file_path="src/app.py", old_string="return 3", new_string="return 4")
    sent = Sent(agent_thread(read, edit), "What does load_step_7 return?", 8_000)
    assert sent.why("load_step_39") == ["working_set"]


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("We settled on weekly invoicing for the harbour customers.", "How often are harbour customers invoiced?"),
        ("港口的客户改成每周开一次发票。", "港口客户多久开发票？"),
        ("港の顧客には毎週請求書を送ることにしました。", "請求書はいつ顧客に送りますか？"),
    ],
)
def test_an_old_item_is_kept_when_it_bears_on_the_request(said, asked):
    history = agent_thread(assistant(said))
    assert (Sent(history, asked).why(said), Sent(history).why(said)) == (["matches_request"], [])


def rivals(*stems):
    """Messages of equal size, of which the budget holds one."""
    return [assistant(code(stem, 110)) for stem in stems]


def test_of_equal_items_the_one_with_fresher_names_wins():
    history = [*user("Go."), *rivals("parse")[0], *work(60), *rivals("print")[0], *work(8), *assistant("Done.")]
    sent = Sent(history)
    assert sent.why("print_step_0") and not sent.why("parse_step_0")


@pytest.mark.parametrize("where", ["request", "last answer"])
def test_plain_words_pick_out_the_names_that_hold_them(where):
    history = agent_thread(*rivals("parse", "print"))
    assert not Sent(history).why("parse_step_0")
    if where == "request":
        assert Sent(history, "Now the parsing.").why("parse_step_0")
    else:
        assert Sent([*history, *assistant("Shall I do the parsing?")], "Yes.").why("parse_step_0")


def test_a_name_that_was_written_outweighs_one_that_only_passed_by():
    sent = Sent(agent_thread(*rivals("parse"), call("bash", code("print", 110), command="ls")))
    assert sent.why("parse_step_0") and not sent.why("print_step_0")


def test_the_keys_of_a_call_are_not_names_to_keep():
    poll = call("poll", "", session_id=4, yield_time_ms=1000, max_output_tokens=10)
    assert Sent(agent_thread(poll)).why("yield_time_ms") == []


def buried(*exchange, labels=("", "")):
    return [*small_talk(100, labels), *(m for part in exchange for m in part), *small_talk(300, labels)]


def test_an_answer_comes_with_the_question_that_matches():
    history = buried(user("Where did you spend the honeymoon?"), assistant("In Lisbon, by the river."))
    assert Sent(history, "Remind me about the honeymoon.").why("Lisbon") == ["matches_request"]
    assert Sent(history).why("Lisbon") == []


@pytest.mark.parametrize("rule", ["Never suggest a restaurant that serves pork.", "以后不要推荐有猪肉的餐厅。"])
def test_a_rule_is_kept_when_the_user_s_messages_cannot_all_be(rule):
    assert Sent(buried(user(rule), assistant("Noted."))).why(rule) == ["user_message"]


def test_all_of_the_user_s_side_of_a_conversation_is_kept_when_it_fits():
    history = [m for n in range(30) for m in (*user(f"Tell me about topic {n}."), *assistant(PROSE * 3))]
    assert len(Sent(history, cap=4_000).why("Tell me about")) == 30


@pytest.mark.parametrize("form", ["{me}: {words}", "[8 May, 1:56 pm] {me}: {words}", "{words} Right, {you}?"])
@pytest.mark.parametrize("name", ["Ana", "Ben"])
def test_the_speaker_whom_the_request_names_is_preferred(form, name):
    history = []
    for n in range(200):
        for side, me, you in ((user, "Ana", "Ben"), (assistant, "Ben", "Ana")):
            words = "I went climbing" if 20 < n < 120 and n % 2 else "I stayed in"
            history += side(
                form.format(
                    me=me,
                    you=you,
                    words=f"{words} on day {n}, and then did a good many other things until it grew dark outside.",
                )
            )
    sent = Sent(history, f"When did {name} go climbing?")
    roles = [history[int(ref[1:]) - 1]["role"] for ref in sent.handoff.selected if "climbing" in sent.handoff.read(ref)]
    assert roles.count("user" if name == "Ana" else "assistant") > 0.7 * len(roles) > 0


def test_a_request_with_no_subject_gets_the_end_of_the_conversation():
    kept = [int(name[1:]) for name in Sent(small_talk(400), "Go on.").handoff.selected]
    assert kept[:2] == [1, 2] and len(kept) > 30 and kept[-30:] == list(range(371, 401)) and kept[2] > 330


@pytest.mark.parametrize(
    ("question", "needed"),
    [("When did I adopt the beagle?", ["[5 May 2023]", "beagle"]), ("What did I say on 14 May 2023?", ["Leeds"])],
)
def test_a_session_and_its_date_go_together(question, needed):
    facts = {5: "I adopted a beagle yesterday.", 14: "I signed a lease in Leeds."}
    history = []
    for day in range(1, 31):
        history += [*user(f"[{day} May 2023] Hello again."), *small_talk(12)[1:], *user(facts.get(day, "No news."))]
        history += small_talk(8)[1:]
    sent = Sent(history, question, 3_000)
    assert all(map(sent.why, needed))
