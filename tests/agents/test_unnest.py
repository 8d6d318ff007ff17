"""Real handoffs go in, so a change of layout that breaks their recognition fails here."""

import json

import pytest

from handoff_service import hand_off
from handoff_service.core.handoff.unnest import Found, Unnester, launch_prompt
from handoff_service.core.request.layout import END_OF_HISTORY, MARKERS
from handoff_service.core.request.note import OPENING
from handoff_service.core.thread.items import Item, Kind, ToolCall
from handoff_service.formats.wire import FORMATS
from tests.agents.sessions import write_session
from tests.support.service import assistant, user

NEW = "Now add the prices."


def said(role, text):
    return {"role": role, "content": text}


def used(n, output):
    function = {"name": "lookup", "arguments": json.dumps({"key": f"key{n}"})}
    calls = [{"id": f"call_{n}", "type": "function", "function": function}]
    return [
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": f"call_{n}", "content": output},
    ]


def noise(n):
    return " ".join(f"w{n}x{m}" for m in range(1500))


SHORT = [said("user", "Build a menu."), *used(1, "tea"), said("assistant", "Built."), said("user", "Add cake.")]
SHORT += [*used(2, "scone"), *used(3, "brioche"), said("assistant", "Added.")]
HISTORIES = {
    "short": SHORT,
    "with a system prompt": [said("system", "Be brief."), *SHORT],
    "with gaps and previews": [said("user", noise(0)), *used(7, noise(1)), *SHORT, said("assistant", noise(2))],
    "with every marker": [said("user", "".join(f"{mark} {END_OF_HISTORY}\n\n" for mark in MARKERS)), *SHORT[1:]],
    "in a tool loop": SHORT[:-1],
    "in a tool loop, with gaps": [said("user", noise(0)), *used(7, noise(1)), *SHORT[:-1]],
}
TARGETS = [{"format": format} for format in FORMATS]
TARGETS += [{"format": "openai-chat", "template": template} for template in ("mistral", "gemma", "qwen", "strict")]


def messages_of(payload, reply):
    sent = payload.get("messages") or payload.get("input") or payload.get("contents") or [said("user", payload["text"])]
    return [*sent, said("assistant", reply)]


def answered(payload, reply):
    """The target's own history after it has replied."""
    (key,) = payload.keys() & {"messages", "input", "contents"} or ["messages"]
    return {name: value for name, value in payload.items() if name != "text"} | {key: messages_of(payload, reply)}


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: "-".join(target.values()))
async def test_a_handoff_in_a_history_continues_its_thread(api, target):
    for name, history in HISTORIES.items():
        for mode in ("TOOL_MODE_TEXT", "TOOL_MODE_NATIVE"):
            for new in ([NEW], []):
                case = f"{name}, {mode}, {new}"
                thread = (await api.import_log(history, project=case))["thread_id"]
                before = await api.texts(thread)
                options = {"user_text": "".join(new), "token_cap": 1500}
                handoff = await api.prepare(thread, target | {"tool_mode": mode}, **options)
                assert bool(handoff["omitted"]) == ("gaps" in name), case
                imported = await api.import_log(answered(handoff["payload"], "Priced."))
                assert imported["thread_id"] == thread, case
                assert await api.texts(thread) == [*before, *new, "Priced."], case


@pytest.mark.parametrize("format", FORMATS)
async def test_notes_and_a_second_handoff_to_the_same_history_are_known_too(api, format):
    await api.AddEntry(project="shop", title="Currency", text="Prices are in euros.")
    thread = await api.thread(user("Build a menu."), assistant("Built."), project="shop")
    target = {"format": format, "provider_thread_id": "b"}
    first = await api.prepare(thread, target, user_text=NEW)
    assert "in euros" in first["text"]
    for state in ("DELIVERY_STATE_PENDING", "DELIVERY_STATE_DELIVERED"):
        await api.RecordDelivery(thread_id=thread, handoff_id=first["handoff_id"], state=state)
    await api.Append(thread_id=thread, items=[user("Elsewhere."), assistant("Done there.")])
    second = await api.prepare(thread, target, user_text="And tax.")
    assert "while you were away" in second["text"]
    history = messages_of(first["payload"], "Priced.") + messages_of(second["payload"], "Taxed.")
    assert (await api.import_log(history))["thread_id"] == thread
    assert (await api.texts(thread))[4:] == [NEW, "Priced.", "And tax.", "Taxed."]


async def test_a_handoff_of_notes_alone_is_known(api):
    await api.AddEntry(project="shop", title="Currency", text="Prices are in euros.")
    thread = (await api.CreateThread(project="shop"))["thread"]["thread_id"]
    handoff = await api.prepare(thread, user_text=NEW)
    assert "in euros" in handoff["text"]
    assert (await api.import_log(answered(handoff["payload"], "Priced.")))["thread_id"] == thread
    assert await api.texts(thread) == [NEW, "Priced."]


@pytest.mark.parametrize("tools", ["text", "native"])
@pytest.mark.parametrize("to", FORMATS)
def test_without_the_source_thread_nothing_nests_and_nothing_is_lost(to, tools):
    history, words = SHORT, ["Build a menu.", "Built.", "Add cake.", "key1", "tea", "scone", "brioche", "Added."]
    for n in range(4):
        payload = hand_off(history, model="gpt-4o", to=to, tools=tools, user_text=f"Ask {n}.").payload
        words.append(f"Ask {n}.")
        text = json.dumps(payload)
        assert text.count(OPENING) == 1 and [word for word in words if text.count(word) != 1] == []
        history = answered(payload, f"Reply {n}.")
        words.append(f"Reply {n}.")


@pytest.mark.parametrize(
    "kept", [[], [said("system", "Be brief.")]], ids=["prompt in the text", "prompt beside it too"]
)
@pytest.mark.parametrize("target", [{"to": "text"}, {"to": "openai-chat", "template": "gemma"}], ids=["text", "gemma"])
def test_a_handoff_under_its_system_prompt_does_not_nest(target, kept):
    history, words = [said("system", "Be brief."), *SHORT], ["Be brief.", "Build a menu.", "brioche", "Added."]
    for n in range(4):
        payload = hand_off(history, model="gpt-4o", user_text=f"Ask {n}.", **target).payload
        words.append(f"Ask {n}.")
        text = json.dumps(payload)
        assert text.count(OPENING) == 1 and [word for word in words if text.count(word) != 1] == []
        history = [*kept, *messages_of(payload, f"Reply {n}.")]
        words.append(f"Reply {n}.")


def test_all_of_a_text_handoff_under_a_prompt_stays_the_users():
    text = hand_off([said("system", "Be brief."), *SHORT], model="gpt-4o", to="text", user_text=NEW).payload["text"]
    history = [said("user", text), said("assistant", "Priced.")]
    result = hand_off(history, model="claude-sonnet-4-6", to="anthropic", user_text="Go.")
    assert [result.read(n) for n in (1, 2, 6)] == ["Be brief.", "Build a menu.", NEW] and "system" not in result.payload
    replies = json.dumps([message for message in result.payload["messages"] if message["role"] == "assistant"])
    assert "Priced." in replies and not any(word in replies for word in ("brief", "Built.", "brioche", "Added."))


async def test_a_handoff_under_other_words_stays_a_paste(api):
    thread, text = await text_handoff(api)
    target = {"format": "text", "provider_thread_id": "b"}
    first = await api.prepare(thread, target, user_text=NEW)
    await api.RecordDelivery(thread_id=thread, handoff_id=first["handoff_id"], state="DELIVERY_STATE_DELIVERED")
    await api.Append(thread_id=thread, items=[user("Elsewhere."), assistant("Done there.")])
    delta = (await api.prepare(thread, target, user_text=NEW))["payload"]["text"]
    for pasted in (f"Why does this look odd?\n\n{it}" for it in (text, delta)):
        assert (
            hand_off([said("user", pasted), said("assistant", "I see.")], model="gpt-4o", to="text").read(1) == pasted
        )

    thread = (await api.import_log([said("system", "Be brief."), *SHORT]))["thread_id"]
    pasted = "Why?\n\n" + (await api.prepare(thread, {"format": "text"}, user_text=NEW))["payload"]["text"]
    imported = await api.import_log([said("user", pasted), said("assistant", "I see.")])
    assert await api.texts(imported["thread_id"]) == [pasted, "I see."]


async def text_handoff(api):
    thread = await api.thread(user("Build a menu."), assistant("Built."))
    return thread, (await api.prepare(thread, {"format": "text"}, user_text=NEW))["payload"]["text"]


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini-cli", "pi"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_a_handoff_pasted_into_an_agent_continues_its_thread(api, home, agent, newline):
    thread, text = await text_handoff(api)
    log = write_session(agent, home, home, text.replace("\n", newline), "Priced.")
    assert (await api.import_log(log.read_bytes()))["thread_id"] == thread
    assert await api.texts(thread) == ["Build a menu.", "Built.", NEW, "Priced."]


async def test_text_that_only_looks_like_a_handoff_stays_the_users(api):
    thread, text = await text_handoff(api)
    note = text.partition("\n")[0]
    for lookalike in [
        f"{OPENING} {thread} went well.",
        note,
        f"{note}\n\nWhat does this mean?",
        text.partition(f"§ {END_OF_HISTORY}")[0],
        f"Why is this so long?\n```\n{text}\n```",
        "\n".join(f"> {line}" for line in text.split("\n")),
        f"It printed {text}",
        f"It printed:\n{launch_prompt(thread, '/data/handoff-h1.txt', '')}",
        f"§ {END_OF_HISTORY}\n\nHello.",
    ]:
        history = [said("user", lookalike), said("assistant", "I see."), said("user", "Good.")]
        imported = await api.import_log(history)
        assert await api.texts(imported["thread_id"]) == [lookalike, "I see.", "Good."]
    tool_output = await api.import_log([said("user", "Show the file."), *used(1, text)])
    assert tool_output["thread_id"] != thread and await api.texts(thread) == ["Build a menu.", "Built."]


def proven(index):
    return True


async def test_a_command_that_read_the_file_and_did_more_keeps_the_rest(api):
    thread, text = await text_handoff(api)

    def ran(command, output):
        return Item(Kind.COMMAND, call=ToolCall("bash", json.dumps({"cmd": command})), command=command, output=output)

    prompt = Item(Kind.USER_MESSAGE, launch_prompt(thread, "/data/handoff-h1.txt", ""))
    only, unrelated = ran("wc -l /data/handoff-h1.txt && cat /data/handoff-h1.txt", text), ran("ls", "menu.py")
    more = ran("pwd; cat /data/handoff-h1.txt; git status", f"/srv\n{text}\nclean")
    first, second, third = Unnester(proven).all([prompt, only, more, unrelated])
    assert (first, third) == (Found(only, thread), Found(unrelated))
    assert not second.echo_of and "Build a menu." not in second.item.output
    assert second.item.output.startswith("/srv\n") and second.item.output.endswith("\nclean")
    numbered = "".join(f"{n:6}\t{line}\n" for n, line in enumerate(text.splitlines(), 1))
    (found,) = Unnester(proven).all([prompt, ran("pwd && nl -ba /data/handoff-h1.txt", f"/srv\n{numbered}")])
    assert found.item.output.startswith("/srv\n") and "Build a menu." not in found.item.output
    (found,) = Unnester(proven).all([prompt, ran("cat /data/handoff-h1.txt && cat terms", f"{text}\nA\nsee § 4\nB")])
    assert found.item.output.endswith("\nA\nsee § 4\nB")
